"""Orders the axes of an index map for `walk`."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuidx import _plan
from gpuidx._cpu.compiled.walk import LIST_LENGTH
from gpuidx._plan import Axes, Axis
from gpuidx._types import HostArray, Shape

_SHORT_AXIS = 16


class Nest(NamedTuple):
    table: HostArray
    width: int  # of a row, in numbers


@lru_cache(maxsize=1024)
def nest_of(
    shape: Shape, strides: tuple[Shape, ...], sizes: Shape, parts: int, is_scatter: bool
) -> Nest:
    """`strides` are those of the target, the source, the weights and each index component.

    An item is `parts` numbers, whose `sizes` are those in the target and in the source.
    """
    row_strides = (*sizes, *[0] * (len(strides) - 2))
    axes = _streaming(_plan.merged(_plan.axes_of(shape, *strides)), is_scatter)
    axes, width = _plan.merged([*axes, Axis(parts, row_strides)]), 1
    if axes and axes[-1].strides == row_strides:
        width = axes.pop().extent
    *outer, slots = axes or [Axis(1, row_strides)]
    inner = []
    if outer and slots.extent < min(_SHORT_AXIS, outer[-1].extent):
        if not (_is_list(slots) and _is_list(outer[-1])):
            inner, slots = [slots], outer.pop()
    strips = [
        -(-slots.extent // LIST_LENGTH),
        LIST_LENGTH,
        *(s * LIST_LENGTH for s in slots.strides),
    ]
    rows = [[extent, 0, *steps] for extent, steps in (*outer, *inner, slots)]
    rows.insert(len(outer), strips)
    # A stride wraps only on an axis of one strip, where it is never taken.
    return Nest((np.array(rows, object) % 2**64).astype(np.uint64).view(np.int64), width)


def _is_list(axis: Axis) -> bool:
    """Whether two entries along the axis may have one target."""
    return not axis.strides[0]


def _streaming(axes: Axes, is_scatter: bool) -> Axes:
    """Walk the values as they lie in memory, but keep the order in which they reach a place."""
    operand = 1 if is_scatter else 0
    if not all(axis.strides[operand] for axis in axes):
        return axes
    lists = filter(_is_list, axes)
    return [next(lists) if _is_list(axis) else axis for axis in _plan.densest_last(axes, operand)]
