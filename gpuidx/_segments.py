"""Grouping indices once, and folding rows by segment many times."""

from typing import Any, Generic, NamedTuple

import numpy as np

from gpuidx import _options, _scalars, _shapes
from gpuidx._backend import OutOfRangeError
from gpuidx._call import Call, require_integers
from gpuidx._deferral import deferrable
from gpuidx._dispatch import library_of
from gpuidx._dtypes import check_weight_dtype, fold_of
from gpuidx._errors import bad_index, bad_segments
from gpuidx._types import REDUCTIONS, Array, Mode, Reduction, View

_INT64 = np.dtype(np.int64)


class Groups(NamedTuple, Generic[Array]):
    """What `group` returns: ``order[offsets[j]:offsets[j + 1]]`` are the positions naming j."""

    order: Array
    offsets: Array


@deferrable
def group(indices: Any, size: int, /, *, mode: Mode = "raise") -> Groups[Any]:
    """Sort the positions of the flattened indices, stably, by the place that each names.

    Parameters
    ----------
    indices : integer array or nested lists
        Picks the device and the array type of the results: NumPy for a list.
    size : int
        The number of places.
    mode : {"raise", "drop", "pad"}
        As in `gather`. **Only "pad" reads -1 as padding**; the others put it in the last group.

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
    with Call("group") as call:
        is_array = library_of(indices) is not None
        index = call.lead("indices", indices if is_array else _scalars.integers("indices", indices))
        require_integers("indices", index)
        size = _options.integer("size", size)
        _shapes.check_group_size(size)
        indexing = _shapes.along_axis((size,), index.shape, 0, 0)
        count = _shapes.check_index_count(indexing, index.shape)
        call.mode(mode)
        order = call.backend.empty((count,), _INT64)
        offsets = call.backend.empty((size + 1,), _INT64)
        try:
            call.backend.group(indexing, index, order, offsets, mode)
        except OutOfRangeError:
            raise bad_index(call.on_host("indices", indices, index), indexing, axis_of="") from None
        return Groups(call.result(order), call.result(offsets))


@deferrable
def segment_reduce(
    x: Array,
    offsets: Any,
    /,
    *,
    indices: Any = None,
    weights: Any = None,
    reduction: Reduction = "add",
    mode: Mode = "raise",
    fill_value: Any = 0,
    out: Any = None,
) -> Array:
    """Fold ``x[indices[p]] * weights[p]`` over ``offsets[s] <= p < offsets[s + 1]``, for each s.

    Each fold runs in order from its first row, with no array of gathered rows in between.

    Parameters
    ----------
    x : array
        Rows along axis 0. Picks the device, and the array type and dtype of the result.
    offsets : 1-D integer array or list
        **One entry more than there are segments**: the last is where the last segment ends.
        Offsets that hold only the starts, as torch's `embedding_bag` takes, lose that segment.
    indices : 1-D integer array or list, optional
        The row that each position reads. Without it, position ``p`` reads ``x[p]``.
    weights : float array or list, optional
        Of shape ``(P,)`` or ``(P, heads)``: the leading axes of the gathered rows. It has the
        dtype of `x`, or float32 if that is a 16-bit float, and needs ``reduction="add"``.
        **Weights go by position**: after `group`, pass ``gather(weights, order)``.
    reduction : {"add", "mul", "min", "max", "mean"}
    mode : {"raise", "drop", "pad"}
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
    with Call("segment_reduce") as call:
        source = call.lead("x", x)
        cuts = call.integers("offsets", offsets)
        index = None if indices is None else call.integers("indices", indices)
        _options.choice("reduction", reduction, REDUCTIONS)
        fold = fold_of(source.dtype, reduction)
        scales = None
        if weights is not None:
            scales = call.values("weights", weights, source.dtype)
            check_weight_dtype(source.dtype, scales.dtype, fold)
        shape = _shapes.segments(source.shape, cuts.shape, _shape(index), _shape(scales))
        call.mode(mode)
        fill = call.fill(fill_value, source.dtype)
        if out is None:
            written = target = call.backend.empty(shape, source.dtype)
        else:
            target = call.out(out, source, shape)
            written = call.detour(target, source, cuts, index, scales)
        try:
            call.backend.segment_reduce(source, cuts, index, scales, fill, written, fold, mode)
        except OutOfRangeError:
            count = (source if index is None else index).shape[0]
            listed = None if index is None else call.on_host("indices", indices, index)
            bounds = call.on_host("offsets", offsets, cuts)
            raise bad_segments(source.shape, bounds, listed, count) from None
        if written is not target:
            call.backend.copy(written, target)
        return call.result(target, out)


def _shape(view: View | None) -> tuple[int, ...] | None:
    return None if view is None else view.shape
