"""Small gathers and in-place writes on plain NumPy arrays, where checking outweighs the work.

These raise nothing. At anything out of the ordinary they decline, and the general path takes over.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from gpuidx._backends.cpu import settings
from gpuidx._rules import shapes
from gpuidx._rules.modes import MODES
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import DType, HostArray, Shape

_FEW_INDICES, _FEW_LINES, _FEW_BYTES = 64, 4096, 2**19


def gather(
    x: Any, indices: Any, axis: Any, batch: Any = 0, mode: Any = "raise", fill: Any = 0
) -> Any:
    """Give the result, or None."""
    if not (type(indices) is ndarray and type(axis) is type(batch) is type(fill) is int):
        return None
    if batch or fill or type(mode) is not str:
        return None
    size = _result_size(x.shape, x.dtype, indices.shape, indices.dtype, axis, mode)
    # `take` would copy any other array whole.
    if not (0 < size <= settings.current.block_items and (f := x.flags).c_contiguous and f.aligned):
        return None
    try:
        return x.take(indices, axis)
    except IndexError:
        return None


@lru_cache(maxsize=1024)
def _result_size(
    x: Shape, dtype: DType, indices: Shape, index_dtype: DType, axis: int, mode: str
) -> int:
    indexing = _indexing(x, dtype, indices, index_dtype, axis, 0)
    is_numpys = mode in MODES and MODES[mode].counts_from_end
    return math.prod(indexing.shape) if indexing and indices and is_numpys else 0


class _Write(NamedTuple):
    shape: Shape  # of the updates
    size: int
    index_shape: Shape  # to broadcast with the lines
    lines: HostArray  # the first row of each line along the axis
    row: DType


def overwrite(x: Any, indices: Any, updates: Any, axis: Any, batch: Any, mode: Any) -> bool:
    """Scatter in place, and say whether that was done."""
    if not (type(indices) is type(updates) is ndarray and type(axis) is type(batch) is int):
        return False
    plan = _write(x.shape, x.dtype, indices.shape, indices.dtype, axis, batch)
    if not (plan and type(mode) is str and mode in MODES):
        return False
    shape, size, index_shape, lines, row = plan
    if (
        updates.shape != shape
        or updates.dtype != x.dtype
        or not (x.flags.carray and updates.flags.c_contiguous)
        or np.may_share_memory(x, updates)
    ):
        return False
    listed = indices.ravel().tolist()
    if min(listed) < 0 or max(listed) >= size:
        return False
    keys = (lines + indices.reshape(index_shape)).ravel()
    np.frombuffer(x, row)[keys] = np.frombuffer(updates, row)
    return True


@lru_cache(maxsize=256)
def _write(
    x: Shape, dtype: DType, indices: Shape, index_dtype: DType, axis: int, batch: int
) -> _Write | None:
    indexing = _indexing(x, dtype, indices, index_dtype, axis, batch)
    if not indexing or math.prod(indices) > _FEW_INDICES:
        return None
    (axis,) = indexing.indexed
    batches, row_bytes = math.prod(x[:batch]), math.prod(x[axis + 1 :]) * dtype.itemsize
    line_count = math.prod(x[:axis])
    if line_count > _FEW_LINES or math.prod(indexing.shape) * dtype.itemsize > _FEW_BYTES:
        return None
    lines = np.arange(0, line_count * x[axis], x[axis]).reshape(batches, -1, 1)
    return _Write(indexing.shape, x[axis], (batches, 1, -1), lines, np.dtype(f"V{row_bytes}"))


def _indexing(
    x: Shape, dtype: DType, indices: Shape, index_dtype: DType, axis: int, batch: int
) -> Indexing | None:
    if dtype.kind not in "biufc" or index_dtype.kind != "i" or 0 in x + indices:
        return None
    try:
        shapes.check_rank("x", x)
        shapes.check_rank("indices", indices)
        return shapes.along_axis(x, indices, axis, batch)
    except (IndexError, ValueError):
        return None
