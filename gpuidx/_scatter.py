"""The scatters. Each writes the places that the gather of the same name reads."""

from typing import Any

from numpy import ndarray

from gpuidx import _options, _shapes
from gpuidx._backend import OutOfRangeError, Writing
from gpuidx._call import Call
from gpuidx._cpu import shortcuts
from gpuidx._deferral import deferrable
from gpuidx._dtypes import fold_of
from gpuidx._errors import bad_index
from gpuidx._options import integer
from gpuidx._shapes import Indexing
from gpuidx._types import REDUCTIONS, Array, DType, Mode, Reduction, View

_OVERWRITE = Writing(None, include_self=False)


@deferrable
def scatter(
    x: Array,
    indices: Any,
    updates: Any,
    /,
    *,
    axis: int = 0,
    batch_dims: int = 0,
    reduction: Reduction | None = None,
    include_self: bool = True,
    mode: Mode = "raise",
    out: Any = None,
) -> Array:
    """Write or fold whole slices into a copy of `x`, along an axis.

    Updates are applied in row-major order, so duplicates give the same bits on every device.

    Parameters
    ----------
    x : array
        Picks the device, and the array type and dtype of the result.
    indices : integer array, int or nested lists
        Of any rank.
    updates : array, scalar or nested lists
        Broadcasts to the shape that `gather` would return. An array has the dtype of `x`.
    axis, batch_dims : int
        As in `gather`.
    reduction : {None, "add", "mul", "min", "max", "mean"}
        With None the last update of a place wins. The others fold from left to right.
    include_self : bool
        Whether a fold starts from the value in `x`. **A mean counts that value too**, so pass
        False for the mean of the updates alone. Places that no update reaches keep their value.
    mode : {"raise", "drop", "pad"}
        ``"raise"`` gives an `IndexError` for an index outside ``[-n, n)``, and waits for the GPU.
        ``"drop"`` ignores such an index. ``"pad"`` ignores negative indices too.
        **Only "pad" reads -1 as padding**; the others write to the last entry.
    out : array, optional
        Receives the result. With ``out=x`` the cost follows the updates, not the size of `x`.

    Returns
    -------
    array
        Of the shape of `x`.

    Examples
    --------
    >>> gpuidx.scatter(np.zeros(3, int), [2, 0, 2], np.array([1, 2, 3]))
    array([2, 0, 3])
    >>> gpuidx.scatter(np.zeros(3, int), [2, 0, 2], np.array([1, 2, 3]), reduction="add")
    array([2, 0, 4])
    """
    is_plain = out is x and type(x) is ndarray and reduction is None and include_self is True
    if is_plain and shortcuts.overwrite(x, indices, updates, axis, batch_dims, mode):
        return x
    with Call("scatter") as call:
        source = call.lead("x", x)
        index = call.integers("indices", indices)
        indexing = _shapes.along_axis(
            source.shape, index.shape, integer("axis", axis), integer("batch_dims", batch_dims)
        )
        writing = writing_of(source.dtype, reduction, include_self)
        return _run(call, indexing, source, index, indices, updates, writing, mode, out)


@deferrable
def scatter_elements(
    x: Array,
    indices: Any,
    updates: Any,
    /,
    *,
    axis: int = 0,
    reduction: Reduction | None = None,
    include_self: bool = True,
    mode: Mode = "raise",
    out: Any = None,
) -> Array:
    """Write or fold one element for each index: ``result[indices[i, j], j]`` on axis 0.

    Parameters
    ----------
    x, axis, reduction, include_self, mode, out
        As in `scatter`.
    indices : integer array or nested lists
        With as many axes as `x`. Off the axis it may be shorter than `x`, and then reaches only
        that part. **An extent of 1 is not broadcast**: to write whole rows, use `scatter`.
    updates : array, scalar or nested lists
        Broadcasts to the shape of `indices`.

    Examples
    --------
    >>> gpuidx.scatter_elements(np.zeros((2, 3), int), [[2], [0]], 1, axis=1)
    array([[0, 0, 1],
           [1, 0, 0]])
    """
    with Call("scatter_elements") as call:
        source = call.lead("x", x)
        index = call.integers("indices", indices)
        indexing = _shapes.elements(source.shape, index.shape, integer("axis", axis))
        writing = writing_of(source.dtype, reduction, include_self)
        return _run(call, indexing, source, index, indices, updates, writing, mode, out)


@deferrable
def scatter_nd(
    x: Array,
    indices: Any,
    updates: Any,
    /,
    *,
    batch_dims: int = 0,
    reduction: Reduction | None = None,
    include_self: bool = True,
    mode: Mode = "raise",
    out: Any = None,
) -> Array:
    """Write or fold elements or slices into a copy of `x`, by tuples of coordinates.

    Parameters
    ----------
    x, batch_dims, reduction, include_self, mode, out
        As in `scatter`.
    indices : integer array or nested lists
        Its last axis holds the ``k`` components of each index.
    updates : array, scalar or nested lists
        Broadcasts to ``indices.shape[:-1] + x.shape[batch_dims + k:]``.

    Examples
    --------
    >>> gpuidx.scatter_nd(np.array([[1, 2], [3, 4]]), (1, 0), 9, reduction="max")
    array([[1, 2],
           [9, 4]])
    """
    with Call("scatter_nd") as call:
        source = call.lead("x", x)
        index = call.integers("indices", indices)
        indexing = _shapes.tuples(source.shape, index.shape, integer("batch_dims", batch_dims))
        writing = writing_of(source.dtype, reduction, include_self)
        return _run(call, indexing, source, index, indices, updates, writing, mode, out)


def writing_of(dtype: DType, reduction: Reduction | None, include_self: bool) -> Writing:
    if type(include_self) is not bool:
        include_self = _options.flag("include_self", include_self)
    if reduction is None:
        return _OVERWRITE
    _options.choice("reduction", reduction, REDUCTIONS, also="None, ")
    return Writing(fold_of(dtype, reduction), include_self)


def _run(
    call: Call,
    indexing: Indexing,
    x: View,
    index: View,
    given_indices: Any,
    updates: Any,
    writing: Writing,
    mode: Mode,
    out: Any,
) -> Any:
    _shapes.check_index_count(indexing, index.shape)
    call.mode(mode)
    backend = call.backend
    values = call.updates(updates, x.dtype, indexing.shape)
    if out is None:
        target = backend.empty(x.shape, x.dtype)
    else:
        target = call.out(out, x, x.shape)
        if target is not x:
            x = call.apart_from(target, x)
        index = call.apart_from(target, index)
        values = call.apart_from(target, values)
    try:
        backend.scatter(indexing, x, index, values, target, writing, mode, out is None)
    except OutOfRangeError:
        raise bad_index(call.on_host("indices", given_indices, index), indexing) from None
    return call.result(target, out)
