"""The gathers."""

from typing import Any

from numpy import ndarray

from gpuidx import _shapes
from gpuidx._backend import OutOfRangeError
from gpuidx._call import Call
from gpuidx._cpu import shortcuts
from gpuidx._deferral import deferrable
from gpuidx._errors import bad_index
from gpuidx._options import integer
from gpuidx._shapes import Indexing
from gpuidx._types import Array, Mode, View


@deferrable
def gather(
    x: Array,
    indices: Any,
    /,
    *,
    axis: int = 0,
    batch_dims: int = 0,
    mode: Mode = "raise",
    fill_value: Any = 0,
    out: Any = None,
) -> Array:
    """Select whole slices of `x` along an axis.

    Parameters
    ----------
    x : array
        Picks the device, and the array type and dtype of the result.
    indices : integer array, int or nested lists
        Of any rank. An int drops the axis; shape ``(1,)`` keeps it.
    axis : int
        The axis of `x` that the indices select on.
    batch_dims : int
        How many leading axes `x` and `indices` share: each batch entry has its own indices.
    mode : {"raise", "drop", "pad"}
        ``"raise"`` gives an `IndexError` for an index outside ``[-n, n)``, and waits for the GPU.
        ``"drop"`` ignores such an index. ``"pad"`` ignores negative indices too.
        **Only "pad" reads -1 as padding**; the others read it as the last entry.
    fill_value : scalar
        What an ignored index gives.
    out : array, optional
        Receives the result. It may be strided, and may overlap the inputs.

    Returns
    -------
    array
        Of shape ``x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1:]``.

    Examples
    --------
    >>> table = np.array([[1, 2], [3, 4], [5, 6]])
    >>> gpuidx.gather(table, [2, 0, -1], mode="pad")
    array([[5, 6],
           [1, 2],
           [0, 0]])
    """
    if type(x) is ndarray and out is None:
        result = shortcuts.gather(x, indices, axis, batch_dims, mode, fill_value)
        if result is not None:
            return result
    with Call("gather") as call:
        source = call.lead("x", x)
        index = call.integers("indices", indices)
        indexing = _shapes.along_axis(
            source.shape, index.shape, integer("axis", axis), integer("batch_dims", batch_dims)
        )
        return _run(call, indexing, source, index, indices, mode, fill_value, out)


@deferrable
def gather_elements(
    x: Array,
    indices: Any,
    /,
    *,
    axis: int = 0,
    mode: Mode = "raise",
    fill_value: Any = 0,
    out: Any = None,
) -> Array:
    """Select one element of `x` for each index: ``result[i, j] = x[indices[i, j], j]`` on axis 0.

    Parameters
    ----------
    x, axis, mode, fill_value, out
        As in `gather`.
    indices : integer array or nested lists
        With as many axes as `x`. Off the axis it may be shorter than `x`, which is then cropped.
        **An extent of 1 crops too**; `take_along_axis` broadcasts it.

    Returns
    -------
    array
        Of the shape of `indices`.

    Examples
    --------
    >>> gpuidx.gather_elements(np.array([[1, 2, 3], [4, 5, 6]]), [[2, 0]], axis=1)
    array([[3, 1]])
    """
    with Call("gather_elements") as call:
        source = call.lead("x", x)
        index = call.integers("indices", indices)
        indexing = _shapes.elements(source.shape, index.shape, integer("axis", axis))
        return _run(call, indexing, source, index, indices, mode, fill_value, out)


@deferrable
def gather_nd(
    x: Array,
    indices: Any,
    /,
    *,
    batch_dims: int = 0,
    mode: Mode = "raise",
    fill_value: Any = 0,
    out: Any = None,
) -> Array:
    """Select elements or slices of `x` by tuples of coordinates.

    Parameters
    ----------
    x, batch_dims, mode, fill_value, out
        As in `gather`.
    indices : integer array or nested lists
        Its last axis holds the ``k`` components of each index. Each is checked against its own
        axis of `x`, and one that is ignored makes the whole index ignored.

    Returns
    -------
    array
        Of shape ``indices.shape[:-1] + x.shape[batch_dims + k:]``.

    Examples
    --------
    >>> gpuidx.gather_nd(np.array([[1, 2], [3, 4]]), [[1, 0], [0, 1]])
    array([3, 2])
    """
    with Call("gather_nd") as call:
        source = call.lead("x", x)
        index = call.integers("indices", indices)
        indexing = _shapes.tuples(source.shape, index.shape, integer("batch_dims", batch_dims))
        return _run(call, indexing, source, index, indices, mode, fill_value, out)


@deferrable
def take(x: Array, indices: Any, /, *, axis: int | None = None) -> Array:
    """The array API standard's `take`, for indices of any rank: `gather` under ``"raise"``.

    `axis` may be None only if `x` is 1-D.

    Examples
    --------
    >>> gpuidx.take(np.array([10, 20, 30]), [2, -3])
    array([30, 10])
    """
    if type(x) is ndarray and (result := shortcuts.gather(x, indices, axis)) is not None:
        return result
    with Call("take") as call:
        source = call.lead("x", x)
        index = call.integers("indices", indices)
        along = _shapes.only_axis(source.shape) if axis is None else integer("axis", axis)
        indexing = _shapes.along_axis(source.shape, index.shape, along, 0)
        return _run(call, indexing, source, index, indices, "raise", 0, None)


@deferrable
def take_along_axis(x: Array, indices: Any, /, *, axis: int = -1) -> Array:
    """The array API standard's `take_along_axis`.

    It is `gather_elements` under ``"raise"``, but off the axis `x` and `indices` broadcast.

    Examples
    --------
    >>> gpuidx.take_along_axis(np.array([[1, 2, 3], [4, 5, 6]]), [[2, 0]])
    array([[3, 1],
           [6, 4]])
    """
    with Call("take_along_axis") as call:
        source = call.lead("x", x)
        index = call.integers("indices", indices)
        indexing = _shapes.broadcast_elements(source.shape, index.shape, integer("axis", axis))
        return _run(call, indexing, source, index, indices, "raise", 0, None)


def _run(
    call: Call,
    indexing: Indexing,
    x: View,
    index: View,
    given_indices: Any,
    mode: Mode,
    fill_value: Any,
    out: Any,
) -> Any:
    call.mode(mode)
    backend = call.backend
    fill = call.fill(fill_value, x.dtype)
    if out is None:
        written = target = backend.empty(indexing.shape, x.dtype)
    else:
        target = call.out(out, x, indexing.shape)
        written = call.detour(target, x, index)
    try:
        backend.gather(
            indexing, x, index, fill, written, mode, out is None or written is not target
        )
    except OutOfRangeError:
        raise bad_index(call.on_host("indices", given_indices, index), indexing) from None
    if written is not target:
        backend.copy(written, target)
    return call.result(target, out)
