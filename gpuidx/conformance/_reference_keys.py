"""Which elements a key names. NumPy decides that, by indexing an array of their numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
# Gives the entry that an index names on an axis of some size, or None if it is ignored.
Judge = Callable[[int, int], int | None]


def numbers_named(shape: tuple[int, ...], key: tuple[Any, ...], judge: Judge) -> Array:
    """Give row-major numbers, or -1. An ignored index is sent to one more entry, which holds -1."""
    numbers = np.arange(math.prod(shape)).reshape(shape)
    parts, axis = [], 0
    for part in key:
        if _is_integer(part):
            size, indices = shape[axis], np.array(part, object)
            entries = (judge(int(index), size) for index in indices.flat)
            listed = np.array([size if entry is None else entry for entry in entries], np.int64)
            parts.append(listed.reshape(indices.shape))
            numbers = np.insert(numbers, size, -1, axis)
        else:
            parts.append(part)
        axis += len(shape) - sum(map(_axes_taken, key)) if part is ... else _axes_taken(part)
    return np.asarray(numbers[tuple(parts)])


def _is_integer(part: Any) -> bool:
    is_basic = part is None or part is ... or isinstance(part, slice)
    return not is_basic and np.asarray(part).dtype != bool


def _axes_taken(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return 1 if isinstance(part, slice) or _is_integer(part) else np.ndim(part)
