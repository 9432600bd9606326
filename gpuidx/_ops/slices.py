"""Strided slices, read and written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from gpuidx._ops.arguments import Arguments
from gpuidx._ops.eager import perform
from gpuidx._ops.primitive import AnyBackend, Checked, Viewing, Write, apart_from
from gpuidx._rules import shapes
from gpuidx._rules.dtypes import with_dtype
from gpuidx._rules.modes import DROP
from gpuidx._rules.shapes import Part
from gpuidx._rules.types import Array, Shape

Limits = Sequence[int | None]


class Window(Protocol):
    def within(self, shape: Shape) -> Part: ...


class SliceBounds:
    """The window that a call gives. A compiled program has another kind, for slices of slices."""

    __slots__ = ("lists",)

    def __init__(
        self, arguments: Arguments, starts: Any, stops: Any, steps: Any, axes: Any
    ) -> None:
        self.lists = (
            arguments.bounds("starts", starts, True),
            arguments.bounds("stops", stops, True),
            None if steps is None else arguments.bounds("steps", steps, False),
            None if axes is None else arguments.bounds("axes", axes, False),
        )

    def within(self, shape: Shape) -> Part:
        return shapes.part(shape, *self.lists)


@dataclass(eq=False, slots=True)
class Slice(Viewing):
    window: Window

    name = "strided_slice"

    @classmethod
    def checked(cls, arguments: Arguments, x: Any, *bounds: Any) -> Checked:
        operands = (arguments.first("x", x),)
        return cls(SliceBounds(arguments, *bounds)), operands

    def plan(self, *operands: Any) -> Part:
        return self.window.within(operands[0].shape)

    def view(self, plan: Part, x: Any) -> Any:
        return x[plan.region]


@dataclass(eq=False, slots=True)
class ReplaceSlice(Write):
    window: Window

    name = "replace_slice"
    mode = DROP  # it reads no indices

    @classmethod
    def checked(cls, arguments: Arguments, x: Any, updates: Any, *bounds: Any) -> Checked:
        x = arguments.first("x", x)
        return cls(SliceBounds(arguments, *bounds)), (x, arguments.updates(updates, x.dtype))

    def plan(self, *operands: Any) -> Part:
        x, updates = operands
        part = self.window.within(x.shape)
        if updates.shape != part.shape:
            shapes.check_broadcast(updates.shape, part.shape)
        return part

    def run(
        self, backend: AnyBackend, plan: Part, out: Any, fresh: bool, *views: Any
    ) -> tuple[Any]:
        x, updates = views
        if out is None:
            out = backend.empty(x.shape, x.dtype)
        if out is not x:
            backend.copy(x, out)
        backend.copy(with_dtype("updates", updates, x.dtype), out[plan.region])
        return (out,)

    def run_into(self, backend: AnyBackend, plan: Part, out: Any, *views: Any) -> None:
        x, updates = views
        if out is x:
            part = x[plan.region]
            backend.copy(apart_from(backend, part, updates), part)
        else:
            self.run(backend, plan, out, False, *(apart_from(backend, out, view) for view in views))


def strided_slice(
    x: Array,
    /,
    starts: Limits,
    stops: Limits,
    steps: Limits | None = None,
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
    return perform("strided_slice", Slice.checked, out, x, starts, stops, steps, axes)


def replace_slice(
    x: Array,
    updates: Any,
    /,
    starts: Limits,
    stops: Limits,
    steps: Limits | None = None,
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
    return perform(
        "replace_slice", ReplaceSlice.checked, out, x, updates, starts, stops, steps, axes
    )
