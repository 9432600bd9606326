"""The steps that gradients are made of."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuidx._ops.gathers import Gather
from gpuidx._ops.scatters import Scatter
from gpuidx._ops.segments import SegmentReduce
from gpuidx._rules.dtypes import Fold, Writing, fold_of
from gpuidx._rules.modes import PAD, ParsedMode
from gpuidx._rules.shapes import ALONG_AXIS, Addressing
from gpuidx._rules.types import Shape
from gpuidx._transforms import Algebra


class Backward:
    """The backward pass of one call."""

    def __init__(
        self, algebra: Algebra, mode: ParsedMode, exact: bool, result: Any, wanted: Sequence[bool]
    ) -> None:
        self.algebra, self.xp, self.mode = algebra, algebra.xp, algebra.backward_mode(mode)
        self.result, self.wanted, self._exact = result, wanted, exact

    def zeros(self, shape: Shape, like: Any) -> Any:
        return self.algebra.full(shape, 0, like.dtype)

    def integers(self, shape: Shape, value: int) -> Any:
        return self.algebra.full(shape, value, self.xp.int32)

    def numbered(self, shape: Shape) -> Any:
        return self.algebra.arange(math.prod(shape), self.xp.int32).reshape(shape)

    def ones_where(self, condition: Any) -> Any:
        return self.algebra.astype(condition, self.xp.int32)

    def widened(self, array: Any) -> Any:
        return self.algebra.astype(array, self.xp.float32) if array.dtype.itemsize < 4 else array

    def shared(self, grad: Any, counts: Any) -> Any:
        """Divide evenly. A count of 0 leaves the gradient whole."""
        wide, astype = self.widened(grad), self.algebra.astype
        return astype(wide / astype(counts.clip(min=1), wide.dtype), grad.dtype)

    def ties(self, first: Any, second: Any) -> Any:
        """As min and max rank them: NaNs tie, and -0 and +0 do not."""
        are_nan = self.xp.isnan(first) & self.xp.isnan(second)
        return self.algebra.identical(first, second) | are_nan

    def adding(self, array: Any) -> Fold:
        return fold_of(self.algebra.held(array).dtype, "add", self._exact)

    def rows(self, x: Any, indices: Any, mode: ParsedMode = PAD) -> Any:
        return self.algebra.result(Gather(ALONG_AXIS, (0, 0), mode, None), x, indices)

    def segment_sums(self, x: Any, offsets: Any, indices: Any = None, weights: Any = None) -> Any:
        primitive = SegmentReduce(self.adding(x), PAD, None)
        return self.algebra.result(primitive, x, offsets, indices, weights)

    def summed(self, terms: Any, shape: Shape) -> Any:
        """Undo a broadcast from `shape`. The library's own sum might take any order."""
        padded = (1,) * (terms.ndim - len(shape)) + tuple(shape)
        axes = [axis for axis, extent in enumerate(padded) if extent == 1 != terms.shape[axis]]
        if axes:
            length = math.prod(terms.shape[axis] for axis in axes)
            listed = self.algebra.moved(terms, axes, list(range(-len(axes), 0))).reshape(-1)
            terms = self.segment_sums(listed, self.algebra.arange(math.prod(shape) + 1) * length)
        return terms.reshape(shape)


class Places(NamedTuple):
    """The entries of x that a call's indices name. An ignored index reads 0."""

    backward: Backward
    addressing: Addressing
    axes: tuple[Any, ...]
    indices: Any

    def read(self, x: Any) -> Any:
        gather = Gather(self.addressing, self.axes, self.backward.mode, None)
        return self.backward.algebra.result(gather, x, self.indices)

    def write(self, x: Any, updates: Any, fold: Fold | None = None) -> Any:
        writing = Writing(fold, include_self=fold is not None)
        scatter = Scatter(self.addressing, self.axes, self.backward.mode, writing)
        return self.backward.algebra.result(scatter, x, self.indices, updates)

    def add(self, x: Any, updates: Any) -> Any:
        return self.write(x, updates, self.backward.adding(x))
