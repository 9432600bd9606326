"""The gradient of each primitive, in primitives. So it has a gradient too, and repeats its bits."""

from collections.abc import Callable, Sequence
from typing import Any

from gpuidx._ops.gathers import Gather
from gpuidx._ops.primitive import Primitive
from gpuidx._ops.scatters import Scatter
from gpuidx._ops.segments import SegmentReduce
from gpuidx._ops.slices import ReplaceSlice, Slice
from gpuidx._rules.dtypes import Fold
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import Shape
from gpuidx._transforms import Algebra, Held
from gpuidx._transforms.backward import Backward, Places
from gpuidx._transforms.segment_gradients import of_segments

Gradients = Sequence[Any]


def saved(primitive: Primitive, operands: Sequence[Held | None], result: Any) -> list[Any]:
    """Give the operands' arrays and then the result, with None for each that no gradient reads."""
    fold = _fold_of(primitive)
    ranks = fold is not None and fold.reduction in ("min", "max")
    is_weighted = isinstance(primitive, SegmentReduce) and operands[3] is not None

    def kept(operand: Held) -> Any:
        return operand.array if ranks or is_weighted or operand.dtype.kind in "biu" else None

    return [*(each and kept(each) for each in operands), result if ranks else None]


def gradients(
    algebra: Algebra,
    primitive: Primitive,
    described: Sequence[Held | None],
    kept: Sequence[Any],
    grad: Any,
    wanted: Sequence[bool],
) -> Gradients:
    """Give one for each operand that is `wanted`. `kept` is what `saved` gave."""
    *arrays, result = kept
    operands = [h and h._replace(array=a) for h, a in zip(described, arrays, strict=True)]
    fold = _fold_of(primitive)
    if type(primitive) not in _RULES or (fold and fold.reduction == "mul"):
        raise TypeError(
            f"{algebra.function}: a product has no gradient in gpuidx; add logarithms instead"
            if fold
            else f"{algebra.function}: it has no gradient"
        )
    backward = Backward(algebra, primitive.mode, bool(fold and fold.exact), result, wanted)
    return _RULES[type(primitive)](backward, primitive, grad, *operands)


def _fold_of(primitive: Primitive) -> Fold | None:
    if isinstance(primitive, Scatter):
        return primitive.writing.fold
    return primitive.fold if isinstance(primitive, SegmentReduce) else None


def _of_gather(b: Backward, gather: Gather, grad: Any, x: Held, indices: Held) -> Gradients:
    places = Places(b, gather.addressing, gather.axes, indices.array)
    return places.add(b.zeros(x.shape, grad), grad), None


def _of_scatter(
    b: Backward, scatter: Scatter, grad: Any, x: Held, indices: Held, updates: Held
) -> Gradients:
    xp, (fold, include_self) = b.xp, scatter.writing
    places = Places(b, scatter.addressing, scatter.axes, indices.array)
    plan = scatter.plan(x, indices, updates)
    for_x = counting = None
    if fold is None:
        counting = b.wanted[2] and _winners(b, places, plan, x.shape)
    elif fold.reduction == "mean":
        start = b.integers(_without_rows(plan, x.shape), int(include_self))
        grad = b.shared(grad, places.add(start, b.integers((), 1)))
    elif fold.reduction != "add":
        counting = b.ties(places.read(b.result), updates.array)
        own = b.ones_where(b.ties(b.result, x.array)) if include_self else b.integers(x.shape, 0)
        counts = places.add(own, b.ones_where(counting))
        grad = b.shared(grad, counts)
        for_x = xp.where(own == 1 if include_self else counts == 0, grad, 0)
    if for_x is None and b.wanted[0]:
        for_x = grad if include_self else places.write(grad, b.zeros((), grad))
    if not b.wanted[2]:
        return for_x, None, None
    terms = places.read(grad)
    if counting is not None:
        terms = xp.where(counting, terms, 0)
    return for_x, None, b.summed(terms, updates.shape)


def _winners(b: Backward, places: Places, plan: Indexing, x: Shape) -> Any:
    """Number the updates that might meet, write the numbers, and see which are still there."""
    listed = [n if axis is None else 1 for n, axis in zip(plan.shape, plan.x_axes, strict=True)]
    numbers = b.numbered(tuple(listed))
    return places.read(places.write(b.integers(_without_rows(plan, x), 0), numbers)) == numbers


def _without_rows(plan: Indexing, x: Shape) -> Shape:
    """All the elements of a row meet the same updates, so one of them can stand for it."""
    if plan.cut is not None:
        return x
    rows = [own for own, theirs in zip(plan.x_axes, plan.index_axes, strict=True) if theirs is None]
    return tuple(1 if axis in rows else extent for axis, extent in enumerate(x))


def _of_slice(b: Backward, read: Slice, grad: Any, x: Held) -> Gradients:
    return (b.algebra.result(ReplaceSlice(read.window), b.zeros(x.shape, grad), grad),)


def _of_replacement(
    b: Backward, write: ReplaceSlice, grad: Any, x: Held, updates: Held
) -> Gradients:
    apply, (wants_x, wants_updates) = b.algebra.result, b.wanted
    return (
        apply(write, grad, b.zeros((), grad)) if wants_x else None,
        b.summed(apply(Slice(write.window), grad), updates.shape) if wants_updates else None,
    )


_RULES: dict[type, Callable[..., Gradients]] = {
    Gather: _of_gather,
    Scatter: _of_scatter,
    SegmentReduce: of_segments,
    Slice: _of_slice,
    ReplaceSlice: _of_replacement,
}
