"""Advice for calls that are written as NumPy, torch or JAX would take them."""

import sys
import warnings
from types import EllipsisType, FrameType, NoneType
from typing import Any

from gpuidx._rules import containers

_AT = "gpuidx.at(x)[{}] with .get(), .set(v) or .add(v)"


def not_an_array(name: str, value: Any) -> TypeError:
    is_convertible = isinstance(value, containers.LISTS) or hasattr(value, "__array__")
    advice = f". Use np.asarray({name})" if is_convertible else ""
    return TypeError(f"{name} must be an array, not {type(value).__name__}{advice}")


def for_bounds(value: Any) -> str:
    return f". For slices, use {_AT.format('key')}" if isinstance(value, slice) else ""


def advise_on_indices(name: str, value: Any, error: Exception) -> None:
    """Add to the error, if the indices were a mask or another of NumPy's keys."""
    if name != "indices":
        return
    if _is_mask(value):
        error.args = (f"{error}. For a mask, use {_AT.format('mask')}",)
    elif _is_key(value):
        error.args = (f"{error}. For NumPy's indexing, use {_AT.format('key')}",)


def warn_of_arrays_in_tuple(name: str, value: tuple[Any, ...]) -> None:
    if name == "indices" and value and type(value[0]) is not int and any(map(_has_axes, value)):
        warnings.warn(
            "a tuple of arrays as indices is read as a nested list, and not as one array for each "
            f"axis. For NumPy's meaning, use {_AT.format('key')}; for this one, pass a list",
            stacklevel=_depth_of_caller(),
        )


def _is_mask(value: Any) -> bool:
    for _ in range(len(containers.outline("indices", value) or ())):
        value = value[0] if isinstance(value, containers.LISTS) and value else value
    return type(value) is bool or str(getattr(value, "dtype", "")).endswith(("bool", "boolean"))


def _is_key(value: Any) -> bool:
    if not isinstance(value, tuple):
        return isinstance(value, (slice, EllipsisType))
    is_mixed = len({isinstance(part, containers.LISTS) for part in value}) > 1
    others = (slice, EllipsisType, NoneType)
    return is_mixed or any(isinstance(part, others) or _has_axes(part) for part in value)


def _has_axes(value: Any) -> bool:
    return getattr(value, "ndim", 0) > 0


def _depth_of_caller() -> int:
    """The `stacklevel` of the first frame outside gpuidx."""
    frame: FrameType | None = sys._getframe(1)
    depth = 1
    while frame and frame.f_globals.get("__name__", "").startswith("gpuidx."):
        frame, depth = frame.f_back, depth + 1
    return depth
