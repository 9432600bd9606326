"""Grouping indices once, and folding rows by segment many times."""

import math
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import numpy as np

from gpuidx._libraries.dispatch import library_of
from gpuidx._ops.arguments import Arguments
from gpuidx._ops.eager import perform
from gpuidx._ops.indexed import listed_indices, placed, read_indices
from gpuidx._ops.primitive import AnyBackend, Checked, Fetch, Primitive
from gpuidx._rules import shapes
from gpuidx._rules.dtypes import Fold, check_weight_dtype, fold_of, require_integers
from gpuidx._rules.errors import bad_index, bad_segments
from gpuidx._rules.modes import ParsedMode, parse_mode
from gpuidx._rules.options import choice, flag
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import REDUCTIONS, Array, DType, HostArray, Mode, Reduction, Shape

_INT64 = np.dtype(np.int64)


class Groups(NamedTuple, Generic[Array]):
    """What `group` returns: ``order[offsets[j]:offsets[j + 1]]`` are the positions naming j."""

    order: Array
    offsets: Array


@dataclass(eq=False, slots=True)
class Group(Primitive):
    size: int
    mode: ParsedMode

    name = "group"

    @classmethod
    def checked(cls, arguments: Arguments, indices: Any, size: Any, mode: Any) -> Checked:
        mode = parse_mode(mode)
        if library_of(indices) is None:
            indices = listed_indices(arguments, indices, mode, (arguments.extent("size", size),))
        indices = arguments.first("indices", indices)
        require_integers("indices", indices.dtype)
        return cls(arguments.extent("size", size), mode), (indices,)

    @property
    def options(self) -> dict[str, Any]:
        return {"size": self.size, "mode": self.mode}

    def plan(self, *operands: Any) -> Indexing:
        (indices,) = operands
        shapes.check_group_size(self.size)
        indexing = shapes.along_axis((self.size,), indices.shape, 0, 0)
        shapes.check_index_count(indexing, indices.shape)
        if self.mode.moves:
            shapes.check_entries((self.size,), (0,), indices.shape, of="")
        return indexing

    def results(self, plan: Indexing, x: Any) -> list[tuple[Shape, DType]]:
        return [((math.prod(x.shape),), _INT64), ((self.size + 1,), _INT64)]

    def run(
        self, backend: AnyBackend, plan: Indexing, out: None, fresh: bool, *views: Any
    ) -> tuple[Any, Any]:
        (indices,) = views
        for_order, for_offsets = self.results(plan, indices)
        order, offsets = backend.empty(*for_order), backend.empty(*for_offsets)
        backend.group(plan, indices, order, offsets, self.mode)
        return order, offsets

    def error(self, plan: Indexing, fetch: Fetch, *views: Any) -> Exception:
        return bad_index(fetch("indices", views[0]), plan, axis_of="")


class Segmented(Primitive):
    """Its operands are x, offsets, indices and maybe weights. Its plan is the result's shape."""

    __slots__ = ()

    def plan(self, *operands: Any) -> Shape:
        x, indices = operands[0], operands[2]
        shape = shapes.segments(*[None if each is None else each.shape for each in operands])
        if self.mode.moves and indices is not None:
            shapes.check_entries(x.shape, (0,), indices.shape)
        return shape

    def error(self, plan: Shape, fetch: Fetch, *views: Any) -> Exception:
        x, offsets, indices, *_ = views
        listed = None if indices is None else fetch("indices", indices)
        cuts = np.zeros(1, int) if offsets is None else fetch("offsets", offsets)
        return bad_segments(x.shape, cuts, listed, (x if indices is None else indices).shape[0])


def read_segments(
    arguments: Arguments, x: Any, offsets: Any, indices: Any, mode: ParsedMode
) -> tuple[Any, Any, Any]:
    x = arguments.first("x", x)
    if offsets is not None:
        offsets = arguments.integers("offsets", offsets)
    if indices is not None:
        indices = read_indices(arguments, indices, mode, x.shape)
    return x, offsets, indices


def as_lists(backend: AnyBackend, indices: Any, weights: Any) -> tuple[Any, Any, Any]:
    """Give segments of a fixed size as offsets, with 1-D indices and weights by position."""
    count, length = indices.shape
    listed_weights = None if weights is None else backend.flattened(weights)
    return backend.multiples(count + 1, length), backend.flattened(indices), listed_weights


@dataclass(eq=False, slots=True)
class SegmentReduce(Segmented):
    fold: Fold
    mode: ParsedMode
    fill: HostArray | None

    name = "segment_reduce"

    @classmethod
    def checked(
        cls,
        arguments: Arguments,
        x: Any,
        offsets: Any,
        indices: Any,
        weights: Any,
        reduction: Any,
        mode: Any,
        fill_value: Any,
        exact: Any,
    ) -> Checked:
        mode = parse_mode(mode)
        x, offsets, indices = read_segments(arguments, x, offsets, indices, mode)
        reduction = choice("reduction", reduction, REDUCTIONS)
        fold = fold_of(x.dtype, reduction, flag("exact", exact))
        if weights is not None:
            weights = arguments.values("weights", weights, x.dtype)
            check_weight_dtype(x.dtype, weights.dtype, fold)
        primitive = cls(fold, mode, arguments.fill(fill_value, x.dtype))
        return primitive, (x, offsets, indices, weights)

    @property
    def options(self) -> dict[str, Any]:
        return {"mode": self.mode, **self.fold.options, "fill_value": self.fill}

    def results(self, plan: Shape, x: Any) -> list[tuple[Shape, DType]]:
        return [(plan, x.dtype)]

    def run(
        self, backend: AnyBackend, plan: Shape, out: Any, fresh: bool, *views: Any
    ) -> tuple[Any]:
        x, offsets, indices, weights = views
        if offsets is None:
            offsets, indices, weights = as_lists(backend, indices, weights)
        if out is None:
            out = backend.empty(plan, x.dtype)
        fill = None if self.fill is None else placed(backend, self.fill, x.dtype)
        backend.segment_reduce(x, offsets, indices, weights, fill, out, self.fold, self.mode, fresh)
        return (out,)


def group(indices: Any, size: int, /, *, mode: Mode = "raise") -> Groups[Any]:
    """Sort the positions of the flattened indices, stably, by the place that each names.

    Parameters
    ----------
    indices : integer array or nested lists
        Picks the device and the array type of the results: NumPy for a list.
    size : int
        The number of places.
    mode : {"raise", "drop", "pad", "clip", "wrap"}
        As in `gather`. **Only "pad" reads -1 as padding.**

    Returns
    -------
    Groups
        `order` is a permutation of all positions, those of ignored indices last, and `offsets`
        has ``size + 1`` entries. Both are int64, or int32 in JAX without 64-bit types.
        **Whatever goes with the positions, such as edge weights, must be gathered by `order`**
        before `segment_reduce` can use it.

    Examples
    --------
    >>> gpuidx.group([2, 0, -1, 2], 3, mode="pad")
    Groups(order=array([1, 0, 3, 2]), offsets=array([0, 1, 1, 3]))
    """
    return Groups(*perform("group", Group.checked, None, indices, size, mode))


def segment_reduce(
    x: Array,
    offsets: Any,
    /,
    *,
    indices: Any = None,
    weights: Any = None,
    reduction: Reduction = "add",
    exact: bool = True,
    mode: Mode = "raise",
    fill_value: Any = 0,
    out: Any = None,
) -> Array:
    """Fold ``x[indices[p]] * weights[p]`` over ``offsets[s] <= p < offsets[s + 1]``, for each s.

    No array of gathered rows is made on the way.

    Parameters
    ----------
    x : array
        Rows along axis 0. Picks the device, and the array type and dtype of the result.
    offsets : 1-D integer array, list or None
        **One entry more than there are segments**: the last is where the last segment ends.
        Offsets that hold only the starts, as torch's `embedding_bag` takes, lose that segment.
        None, with `indices` of shape ``(S, K)``, means ``S`` segments of ``K`` positions.
    indices : integer array or list, optional
        The row that each position reads. Without it, position ``p`` reads ``x[p]``.
    weights : float array or list, optional
        With the shape of `indices`, and maybe leading axes of a row, as ``(P, heads)``. It has the
        dtype of `x`, or float32 if that is a 16-bit float, and needs ``reduction="add"``.
        **Weights go by position**: after `group`, pass ``gather(weights, order)``.
    reduction : {"add", "mul", "min", "max", "mean"}
    exact : bool
        As in `scatter`. Each product with a weight is rounded first, either way.
    mode : {"raise", "drop", "pad", "clip", "wrap"}
        As in `gather`; ignored indices are skipped. **Only "pad" reads -1 as padding.**
        ``"raise"`` also refuses offsets that decrease or leave ``[0, P]``; the others clamp them.
    fill_value : scalar
        What a segment with nothing to fold gives.
    out : array, optional
        Receives the result. It may be strided, and may overlap the inputs.

    Returns
    -------
    array
        Of shape ``(len(offsets) - 1,) + x.shape[1:]``.

    Examples
    --------
    >>> gpuidx.segment_reduce(np.array([1, 10, 100]), [0, 2, 2, 3], indices=[2, 0, 1])
    array([101,   0,  10])
    """
    return perform(
        "segment_reduce",
        SegmentReduce.checked,
        out,
        x,
        offsets,
        indices,
        weights,
        reduction,
        mode,
        fill_value,
        exact,
    )
