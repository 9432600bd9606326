"""Index maps: an operator and its operands' strides, as a loop nest of few axes."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuidx._rules.layout import alignment
from gpuidx._rules.types import Shape


class Axis(NamedTuple):
    extent: int
    strides: Shape  # one for each operand


Axes = list[Axis]  # outermost first


def axes_of(shape: Shape, *strides: Shape) -> Axes:
    return [Axis(extent, tuple(each)) for extent, *each in zip(shape, *strides, strict=True)]


def strides_along(axes: Sequence[int | None], shape: Shape, strides: Shape) -> Shape:
    """An operand's stride on each loop axis, given which of its own axes that one walks."""
    return tuple(0 if axis is None or shape[axis] == 1 else strides[axis] for axis in axes)


def size(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def only(axes: Iterable[Axis], *operands: int) -> Axes:
    """The same loop over some of the operands."""
    return merged(Axis(extent, tuple(strides[o] for o in operands)) for extent, strides in axes)


def densest_last(axes: Iterable[Axis], operand: int) -> Axes:
    """Order the axes so that the loop walks an operand's memory as it lies."""
    return sorted(axes, key=lambda axis: -abs(axis.strides[operand]))


def merged(axes: Iterable[Axis]) -> Axes:
    """Join neighbours that every operand walks as one, and drop extents of 1. Order is kept."""
    result: Axes = []
    for axis in axes:
        if axis.extent == 1:
            continue
        if result and _continues(result[-1], axis):
            axis = Axis(result.pop().extent * axis.extent, axis.strides)
        result.append(axis)
    return result


class Runs(NamedTuple):
    """A loop over runs of bytes that are contiguous in every operand that moves."""

    outer: Axes
    length: int
    moves: Shape  # 1 for each operand that moves, 0 for one that only steers, such as indices

    def widest_word(self, limit: int, *offsets: int) -> int:
        """The largest divisor of `limit` that keeps every access aligned."""
        strides = (s * m for a in self.outer for s, m in zip(a.strides, self.moves, strict=True))
        return alignment(limit, self.length, *offsets, *strides)

    def in_words(self, word: int) -> Axes:
        return merged([*self.outer, Axis(self.length // word, tuple(m * word for m in self.moves))])


def runs(axes: Iterable[Axis], item_size: int, moves: Shape) -> Runs:
    outer = merged(axes)
    if outer and _continues(outer[-1], Axis(item_size, moves)):
        return Runs(outer[:-1], outer[-1].extent * item_size, moves)
    return Runs(outer, item_size, moves)


def _continues(outer: Axis, inner: Axis) -> bool:
    return outer.strides == tuple(stride * inner.extent for stride in inner.strides)
