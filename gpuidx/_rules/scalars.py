"""Python scalars and lists, converted once on the host so that every device gets the same bits."""

import math
import numbers
from typing import Any

import numpy as np

from gpuidx._rules.dtypes import name_of, native, same_type, standing_in
from gpuidx._rules.shapes import check_rank
from gpuidx._rules.types import DType, HostArray
from gpuidx._rules.wording import show

LISTS = (list, tuple, range)

_INT64 = np.iinfo(np.int64)


def exact_integers(name: str, value: Any) -> HostArray:
    """Read an int or nested lists of them into an object array, which no size of int overflows."""
    values = _nested(name, value)
    for kind in set(map(type, values.flat)):
        if kind in (bool, np.timedelta64) or not issubclass(kind, (int, np.integer)):
            raise TypeError(f"{name} must hold integers, not {kind.__name__}")
    return values


def integers(name: str, value: Any) -> HostArray:
    """Convert to int64. A value beyond it is out of every range, and stays so when clamped."""
    if type(value) is int:
        return np.array(max(_INT64.min, min(value, _INT64.max)), np.int64)
    values = exact_integers(name, value)
    clamped = [max(_INT64.min, min(int(item), _INT64.max)) for item in values.flat]
    return np.array(clamped, np.int64).reshape(values.shape)


def values(name: str, value: Any, dtype: DType) -> HostArray:
    """Convert a scalar, or nested lists of them, to `dtype`."""
    if not isinstance(value, LISTS) or (dtype.names and isinstance(value, tuple)):
        return scalar(name, value, dtype)
    if dtype.names:
        return _records(name, value, dtype)
    items = _nested(name, value)
    converted = np.zeros(items.shape, dtype)
    for position, item in np.ndenumerate(items):
        converted[(*position, ...)] = scalar(name, item, dtype)
    return converted


def scalar(name: str, value: Any, dtype: DType) -> HostArray:
    """Convert a scalar to a 0-d array of `dtype`, or refuse to lose its value."""
    result = np.zeros((), dtype)
    if isinstance(value, np.generic) and same_type(value.dtype, dtype):
        result[...] = np.asarray(value).view(native(dtype))
    elif dtype.kind == "O":
        result[()] = value
    elif dtype.kind in "biufc" or _is_extension(dtype) or standing_in(dtype):
        result[...] = _convert_number(name, _number(name, value, dtype), native(dtype))
    elif dtype.names:
        _assign_fields(name, value, result)
    else:
        _assign_other(name, value, result)
    return result


def _records(name: str, listed: Any, dtype: DType) -> HostArray:
    """As in NumPy, a tuple is one record and not an axis."""
    parts = [values(name, item, dtype) for item in listed]
    if len({part.shape for part in parts}) > 1:
        raise _ragged(name)
    converted = np.zeros((len(parts), *(parts[0].shape if parts else ())), dtype)
    for position, part in enumerate(parts):
        converted[position] = part
    return converted


def _assign_fields(name: str, value: Any, result: HostArray) -> None:
    fields = result.dtype.names or ()
    items: Any = value if isinstance(value, tuple | np.void) else (value,) * len(fields)
    if len(items) != len(fields):
        raise _does_not_fit(name, value, result.dtype)
    for field, item in zip(fields, items, strict=True):
        given = item.tolist() if isinstance(item, np.ndarray) else item
        result[field] = values(name, given, result.dtype[field].base)


def _nested(name: str, value: Any) -> HostArray:
    try:
        items = np.array(value, dtype=object)
    except ValueError:
        items = None
    if items is not None:
        check_rank(name, items.shape)
    if items is None or any(issubclass(kind, (*LISTS, np.ndarray)) for kind in _kinds(items)):
        raise _ragged(name)
    return items


def _ragged(name: str) -> ValueError:
    return ValueError(f"{name} is ragged: its nested lists must have equal lengths")


def _kinds(items: HostArray) -> set[type]:
    """The types of the items, once any 0-d NumPy arrays among them are unwrapped."""
    kinds = set(map(type, items.flat))
    if np.ndarray in kinds:
        for position, item in np.ndenumerate(items):
            if isinstance(item, np.ndarray) and not item.ndim:
                items[position] = item[()]
        kinds = set(map(type, items.flat))
    return kinds


def _is_extension(dtype: DType) -> bool:
    """Whether this is a number from ml_dtypes or the like, which NumPy files under "V"."""
    return dtype.kind == "V" and dtype.type is not np.void and dtype.names is None


def _number(name: str, value: Any, dtype: DType) -> Any:
    if isinstance(value, np.generic) and (value.dtype.kind == "b" or value.dtype.isbuiltin == 2):
        value = value.item()
    if not isinstance(value, numbers.Number) or isinstance(value, np.timedelta64):
        raise TypeError(
            f"{name} must be a number for x of dtype {name_of(dtype)}, not {type(value).__name__}"
        )
    return value


def _convert_number(name: str, value: Any, dtype: DType) -> HostArray:
    try:
        if isinstance(value, (complex, np.complexfloating)) and dtype.kind != "c":
            if value.imag:
                raise OverflowError
            value = value.real
        if dtype.kind in "biu" or name_of(dtype).startswith(("int", "uint")):
            return _to_integer(value, dtype)
        return _to_float(name, value, dtype)
    except (OverflowError, ValueError):
        raise _does_not_fit(name, value, dtype) from None


def _to_integer(value: Any, dtype: DType) -> HostArray:
    whole = int(value)
    result = np.array(whole, dtype)
    if whole != value or int(result) != whole:
        raise OverflowError
    return result


def _to_float(name: str, value: Any, dtype: DType) -> HostArray:
    if foreign := standing_in(dtype):
        if foreign.encode is None:
            raise TypeError(f"{name} cannot be a scalar for x of dtype {foreign.name}")
        return np.frombuffer(foreign.encode(float(value)), dtype).reshape(())
    if dtype.isbuiltin == 2 or not isinstance(value, (int, complex, np.generic)):
        exact, value = value, float(value)
        if math.isinf(value) and value != exact:
            raise OverflowError
    with np.errstate(all="ignore"):
        result = np.array(value).astype(dtype) if _is_numpy(value) else np.array(value, dtype)
        for given, held in (value.real, result.real), (value.imag, result.imag):
            is_finite = isinstance(given, int) or np.isfinite(given)
            if (is_finite and np.isinf(held)) or (given == given and np.isnan(held)):
                raise OverflowError
    return result


def _is_numpy(value: object) -> bool:
    return isinstance(value, np.generic)


def _assign_other(name: str, value: Any, result: HostArray) -> None:
    """Convert to a string, a date or raw bytes."""
    dtype = result.dtype
    text_types = {"U": str, "T": str, "S": bytes}.get(dtype.kind)
    try:
        if text_types and not isinstance(value, text_types) and not hasattr(dtype, "na_object"):
            raise TypeError
        result[()] = value
    except TypeError:
        raise TypeError(
            f"{name} must be a scalar of x's dtype, {name_of(dtype)}, not {type(value).__name__}"
        ) from None
    except (ValueError, OverflowError):
        raise _does_not_fit(name, value, dtype) from None
    if _was_changed(value, result):
        raise _does_not_fit(name, value, dtype)


def _was_changed(value: Any, result: HostArray) -> bool:
    kind = result.dtype.kind
    if kind in "Mm" and np.isnat(result):
        return isinstance(value, result.dtype.type) and not np.isnat(value)
    if kind in "Mm" and np.asarray(value).dtype.kind not in "biu":  # a count has no unit
        given = result.dtype.type(value)
        return bool(result.astype(given.dtype) != given)
    if kind == "V":
        return memoryview(value).nbytes > result.itemsize
    return kind in "US" and bool(result != value)


def _does_not_fit(name: str, value: object, dtype: DType) -> ValueError:
    return ValueError(f"{name} is {show(value)}, which x's dtype {name_of(dtype)} cannot hold")
