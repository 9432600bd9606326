"""Facts about where an array's elements lie, from its shape and strides alone."""

import operator
from functools import lru_cache, reduce

import numpy as np

from gpuidx._rules.types import Region, Shape


def contiguous_strides(shape: Shape, item_size: int) -> Shape:
    strides = []
    for extent in reversed(shape):
        strides.append(item_size)
        item_size *= extent
    return tuple(reversed(strides))


def broadcast_strides(shape: Shape, strides: Shape, rank: int) -> Shape:
    own = (0 if extent == 1 else stride for extent, stride in zip(shape, strides, strict=True))
    return (0,) * (rank - len(shape)) + tuple(own)


def byte_range(shape: Shape, strides: Shape, item_size: int) -> tuple[int, int]:
    """The bytes that the elements lie within, counted from the first element."""
    if 0 in shape:
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + item_size


def alignment(limit: int, *numbers: int) -> int:
    """The largest power of two that divides them all, up to a limit that is one."""
    bits = reduce(operator.or_, numbers, limit)
    return operator.index(bits & -bits)


def without_repeats(strides: Shape) -> Region:
    """The region that keeps one element of each broadcast axis."""
    return (*(slice(None) if stride else slice(1) for stride in strides), ...)


@lru_cache(maxsize=1024)
def overlaps_itself(shape: Shape, strides: Shape, item_size: int) -> bool:
    if 0 in shape or not item_size:
        return False
    axes = sorted((abs(s), n) for n, s in zip(shape, strides, strict=True) if n > 1)
    reach = item_size
    for count, (stride, extent) in enumerate(axes, 1):
        # Only an axis that steps within the reach of the finer ones can land on them.
        if stride < reach and _outermost_collides(axes[:count], item_size):
            return True
        reach += stride * (extent - 1)
    return False


def _outermost_collides(axes: list[tuple[int, int]], item_size: int) -> bool:
    """Whether the first slab along the last axis meets a later one. No memory is read."""
    strides, shape = zip(*axes, strict=True)
    phantom = np.lib.stride_tricks.as_strided(np.empty(1, f"V{item_size}"), shape, strides)
    return bool(np.shares_memory(phantom[..., :1], phantom[..., 1:]))
