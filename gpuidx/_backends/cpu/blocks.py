"""Going through arrays a box at a time, on as many threads as that deserves."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuidx._backends.cpu import settings, threads
from gpuidx._rules.types import HostArray, Shape

Block = tuple[Any, ...]  # a slice for each axis, and an ellipsis


def blocks(shape: Shape, limit: int) -> Iterator[Block]:
    """Cut a shape into boxes of at most `limit` elements, in row-major order."""
    cut, inner = len(shape), 1
    while cut and inner * shape[cut - 1] <= limit:
        cut -= 1
        inner *= shape[cut]
    whole = (*(slice(0, extent) for extent in shape[cut:]), ...)
    if not cut:
        yield whole
        return
    extent, step = shape[cut - 1], limit // inner
    for outer in itertools.product(*map(range, shape[: cut - 1])):
        leading = tuple(slice(i, i + 1) for i in outer)
        for start in range(0, extent, step):
            yield (*leading, slice(start, min(start + step, extent)), *whole)


def each_block(function: Callable[[Block], object], array: HostArray) -> None:
    """The blocks are small enough for a few temporaries of their size to stay in the cache."""
    limit = 4 * settings.current.block_items
    threads.each(function, blocks(array.shape, limit), threads.worth(array.nbytes))


def raw(array: HostArray) -> HostArray:
    """View records and extension types as plain bytes, which NumPy moves whole and faster."""
    dtype = array.dtype
    if dtype.kind != "V" or dtype.hasobject or not dtype.itemsize:
        return array
    return array.view(f"{'u' if dtype.itemsize in (1, 2, 4, 8) else 'V'}{dtype.itemsize}")


def copy_here(source: HostArray, target: HostArray) -> None:
    if source.dtype == target.dtype:
        source, target = raw(source), raw(target)
    target[...] = source


def copy(source: HostArray, target: HostArray) -> None:
    if target.nbytes < 2 * settings.current.thread_bytes or target.dtype.hasobject:
        copy_here(source, target)
        return
    # In the order of the target's memory, so that each thread writes a stretch of its own.
    order = sorted(range(target.ndim), key=lambda axis: -abs(target.strides[axis]))
    source, target = np.broadcast_to(source, target.shape).transpose(order), target.transpose(order)
    count = threads.worth(target.nbytes)
    limit = max(1, min(2 * settings.current.part_bytes // target.itemsize, target.size // count))
    threads.each(lambda b: copy_here(source[b], target[b]), blocks(target.shape, limit), count)
