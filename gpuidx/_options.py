"""Checks on the arguments that are not arrays."""

import operator
from typing import Any

import numpy as np

from gpuidx._dispatch import library_of


def choice(name: str, value: object, choices: tuple[str, ...], also: str = "") -> None:
    if not (isinstance(value, str) and value in choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {also}{listed}; got {value!r}")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise ValueError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def integer(name: str, value: Any) -> int:
    if type(value) is int:
        return value
    _require_host(name, value)
    if name == "axis" and getattr(value, "shape", None) == (1,):
        value = value[0]  # as models hold it
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} must be an integer, not {type(value).__name__}")


def bounds(name: str, values: Any) -> tuple[int | None, ...]:
    """Read a sequence of integers, any of which may be None."""
    if type(values) is list or type(values) is tuple:
        for value in values:
            if type(value) is not int and value is not None:
                break
        else:
            return tuple(values)
    elif not isinstance(values, (list, tuple)):
        _require_host(name, values)
        if not isinstance(values, range) and getattr(values, "ndim", None) != 1:
            raise TypeError(
                f"{name} must be a list with an entry for each sliced axis, "
                f"not {type(values).__name__}"
            )
    return tuple(v if v is None else integer(f"each entry of {name}", v) for v in values)


def _require_host(name: str, value: Any) -> None:
    """Refuse a GPU array, since reading it would wait."""
    library = library_of(value)
    if library is not None and isinstance(library.device(name, value), int):
        raise TypeError(f"{name} must be on the host, not in a GPU array")
