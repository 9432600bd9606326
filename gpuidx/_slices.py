"""Strided slices, read and written."""

from collections.abc import Sequence
from typing import Any

from gpuidx import _shapes
from gpuidx._call import Call
from gpuidx._deferral import deferrable
from gpuidx._options import bounds
from gpuidx._types import Array, Region, Shape

Bounds = Sequence[int | None]


@deferrable
def strided_slice(
    x: Array,
    /,
    starts: Bounds,
    stops: Bounds,
    steps: Bounds | None = None,
    *,
    axes: Sequence[int] | None = None,
    out: Any = None,
) -> Array:
    """Copy ``x[start:stop:step, ...]`` into a contiguous array.

    Parameters
    ----------
    x : array
        Picks the device, and the array type and dtype of the result.
    starts, stops, steps : lists of int or None
        One entry for each sliced axis, read as Python reads a slice. Steps default to 1.
    axes : list of int, optional
        The sliced axes. The default is the first ``len(starts)``.
    out : array, optional
        Receives the result. It may be strided, and may overlap `x`.

    Examples
    --------
    >>> gpuidx.strided_slice(np.arange(6).reshape(2, 3), [None], [None], [-2], axes=[1])
    array([[2, 0],
           [5, 3]])
    """
    with Call("strided_slice") as call:
        whole = call.lead("x", x)
        part = whole[_region(whole.shape, starts, stops, steps, axes)]
        if out is None:
            target = call.backend.empty(part.shape, part.dtype)
        else:
            target = call.out(out, whole, part.shape)
            part = call.apart_from(target, part)
        call.backend.copy(part, target)
        return call.result(target, out)


@deferrable
def replace_slice(
    x: Array,
    updates: Any,
    /,
    starts: Bounds,
    stops: Bounds,
    steps: Bounds | None = None,
    *,
    axes: Sequence[int] | None = None,
    out: Any = None,
) -> Array:
    """Write `updates` to ``[start:stop:step, ...]`` of a copy of `x`.

    Bounds are clamped as in Python. **A slice past the end is empty**, and an extent of 1
    broadcasts to it: appending one token to a full cache writes nothing and raises nothing.
    `scatter` raises an `IndexError` there.

    Parameters
    ----------
    x, starts, stops, steps, axes
        As in `strided_slice`.
    updates : array, scalar or nested lists
        Broadcasts to the shape of the slice. An array has the dtype of `x`.
    out : array, optional
        Receives the result. With ``out=x`` the cost follows the slice, not the size of `x`.

    Examples
    --------
    >>> gpuidx.replace_slice(np.zeros(5, int), 7, [1], [None], [2])
    array([0, 7, 0, 7, 0])
    """
    with Call("replace_slice") as call:
        whole = call.lead("x", x)
        region = _region(whole.shape, starts, stops, steps, axes)
        part = whole[region]
        values = call.updates(updates, whole.dtype, part.shape)
        if out is None:
            target = call.backend.empty(whole.shape, whole.dtype)
        else:
            target = call.out(out, whole, whole.shape)
            if target is not whole:
                whole = call.apart_from(target, whole)
            values = call.apart_from(part if target is whole else target, values)
        if target is not whole:
            call.backend.copy(whole, target)
            part = target[region]
        call.backend.copy(values, part)
        return call.result(target, out)


def _region(
    shape: Shape, starts: Bounds, stops: Bounds, steps: Bounds | None, axes: Sequence[int] | None
) -> Region:
    return _shapes.region(
        shape,
        bounds("starts", starts),
        bounds("stops", stops),
        None if steps is None else bounds("steps", steps),
        None if axes is None else bounds("axes", axes),
    )
