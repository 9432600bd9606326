"""The commonest reads of plain NumPy arrays, where the general path costs more than the work.

This raises nothing. At anything out of the ordinary it declines, and the general path takes over.
"""

import math
from functools import lru_cache
from typing import Any

from numpy import ndarray

from gpuidx._backends.cpu import settings
from gpuidx._backends.cpu.compiled import loops, tuning_of
from gpuidx._rules import shapes
from gpuidx._rules.modes import MODES
from gpuidx._rules.types import DType, Shape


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
    if not (0 < size <= settings.current.take_items and (f := x.flags).c_contiguous and f.aligned):
        return None
    try:
        return x.take(indices, axis)
    except IndexError:
        return None


def compress(x: Any, mask: Any) -> Any:
    """Give ``x[mask]``, or None. A dense mask's coordinates would be larger than the result."""
    if not (type(x) is type(mask) is ndarray and mask.dtype == bool and x.dtype.kind in "biufc"):
        return None
    fits = x.size and 0 < mask.ndim <= x.ndim <= shapes.MAX_RANK
    if not (
        fits and x.shape[: mask.ndim] == mask.shape and (tuning := tuning_of(settings.current))
    ):
        return None
    is_contiguous = x.flags.c_contiguous and mask.flags.c_contiguous
    return loops.compress(tuning, x, mask) if is_contiguous else None


@lru_cache(maxsize=1024)
def _result_size(
    x: Shape, dtype: DType, indices: Shape, index_dtype: DType, axis: int, mode: str
) -> int:
    if dtype.kind not in "biufc" or index_dtype.kind != "i" or not indices or 0 in x:
        return 0
    if not (mode in MODES and MODES[mode].counts_from_end):
        return 0
    try:
        shapes.check_rank("x", x)
        shapes.check_rank("indices", indices)
        return math.prod(shapes.along_axis(x, indices, axis, 0).shape)
    except (IndexError, ValueError):
        return 0
