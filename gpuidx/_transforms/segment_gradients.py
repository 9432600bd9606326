"""The gradient of `segment_reduce`. A position's owner is the segment that reads it, or -1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuidx._ops.primitive import AnyBackend, Primitive
from gpuidx._ops.scatters import Scatter
from gpuidx._ops.segments import Group, SegmentReduce
from gpuidx._rules.dtypes import Writing
from gpuidx._rules.modes import CLIP, DROP
from gpuidx._rules.shapes import ALONG_AXIS
from gpuidx._rules.types import DType, Shape
from gpuidx._transforms import Held
from gpuidx._transforms.backward import Backward, Places


def of_segments(
    b: Backward,
    primitive: SegmentReduce,
    grad: Any,
    x: Held,
    offsets: Held | None,
    listed: Held | None,
    weighted: Held | None,
) -> Sequence[Any]:
    xp, reduction = b.xp, primitive.fold.reduction
    indices: Any = listed and listed.array
    weights: Any = weighted and weighted.array
    if offsets is None:
        (count, length), indices = indices.shape, indices.reshape(-1)
        cuts = b.algebra.arange(count + 1) * length
        if weights is not None:
            weights = weights.reshape((count * length, *weights.shape[2:]))
    else:
        cuts = offsets.array
    positions = x.shape[0] if indices is None else indices.shape[0]
    cuts = b.rows(b.algebra.arange(positions + 1), cuts, CLIP)  # whatever their dtype
    owners = _covering(b, cuts, b.algebra.arange(cuts.shape[0])[1:], positions) - 1
    if offsets is not None and not primitive.mode.raises:
        grad = _unless_segments_overlap(b, grad, cuts, positions)
    if indices is not None:
        owners = xp.where(b.rows(b.integers(x.shape[:1], 1), indices, b.mode) == 1, owners, -1)

    def rows_read() -> Any:
        return x.array if indices is None else b.rows(x.array, indices, b.mode)

    if reduction in ("min", "max"):
        ties = b.ties(b.rows(b.result, owners), rows_read()) & _by_row(owners >= 0, grad.ndim)
        shares = b.shared(grad, b.segment_sums(b.ones_where(ties), cuts))
        terms = xp.where(ties, b.rows(shares, owners), 0)
        if indices is not None:
            terms = Places(b, ALONG_AXIS, (0, 0), indices).add(b.zeros(x.shape, grad), terms)
        return terms, None, None, None
    if reduction == "mean":
        grad = b.shared(grad, _by_row(b.segment_sums(b.ones_where(owners >= 0), cuts), grad.ndim))
    for_x = _spread(b, grad, owners, indices, weights, x.shape[0]) if b.wanted[0] else None
    if weighted is None or not b.wanted[3]:
        return for_x, None, None, None
    rows = xp.where(_by_row(owners >= 0, grad.ndim), rows_read(), 0)
    products = b.widened(b.rows(grad, owners)) * b.widened(rows)
    sums = b.summed(products, _by_row(weights, grad.ndim).shape)
    return for_x, None, None, b.algebra.astype(sums, weights.dtype).reshape(weighted.shape)


def _spread(b: Backward, grad: Any, owners: Any, indices: Any, weights: Any, rows: int) -> Any:
    """Give each row of x the sum over its readers, which is a fold by segments again."""
    if indices is not None:
        order, cuts = b.algebra.results(Group(rows, b.mode), indices)
        weights = None if weights is None else b.rows(weights, order)
        return b.segment_sums(grad, cuts, b.rows(owners, order), weights)
    if weights is None:
        return b.rows(grad, owners)
    return b.segment_sums(grad, b.algebra.arange(rows + 1), owners, weights)


def _covering(b: Backward, cuts: Any, values: Any, positions: int) -> Any:
    """For each position, sum the values of the segments that hold it."""
    starts, stops = cuts[:-1], cuts[1:]
    values = b.xp.where(starts < stops, values, 0)
    add = Scatter(ALONG_AXIS, (0, 0), DROP, Writing(b.adding(values), include_self=True))
    steps = b.algebra.result(add, b.zeros((positions,), values), starts, values)
    return b.xp.cumsum(b.algebra.result(add, steps, stops, -values), 0)


def _unless_segments_overlap(b: Backward, grad: Any, cuts: Any, positions: int) -> Any:
    """Offsets that decrease and rise again can give a position several owners."""
    overlap = (_covering(b, cuts, b.integers((), 1), positions) > 1).any()
    return b.xp.where(b.algebra.result(OverlapCheck(), overlap), float("nan"), grad)


def _by_row(array: Any, rank: int) -> Any:
    return array.reshape((*array.shape, *[1] * (rank - array.ndim)))


@dataclass(eq=False, slots=True)
class OverlapCheck(Primitive):
    """Passes a flag on, and refuses one that is set if it can be read without a wait."""

    name = "check_overlap"
    mode = DROP  # it reads no indices

    def plan(self, *operands: Any) -> None:
        pass

    def results(self, plan: None, x: Any) -> list[tuple[Shape, DType]]:
        return [(x.shape, x.dtype)]

    def run(
        self, backend: AnyBackend, plan: None, out: Any, fresh: bool, *views: Any
    ) -> tuple[Any]:
        (flag,) = views
        if isinstance(flag, np.ndarray) and flag:
            raise ValueError("segments that overlap have no gradient, and offsets decrease here")
        out = backend.empty(flag.shape, flag.dtype) if out is None else out
        backend.copy(flag, out)
        return (out,)
