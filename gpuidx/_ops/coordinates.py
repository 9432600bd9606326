"""The two primitives that turn the arrays of a key into one array of coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuidx._ops.arguments import Arguments
from gpuidx._ops.indexed import read_indices
from gpuidx._ops.primitive import AnyBackend, Checked, Fetch, Primitive
from gpuidx._rules.errors import first_bad_index, indices_changed
from gpuidx._rules.modes import DROP, PAD, ParsedMode
from gpuidx._rules.shapes import Indexing, broadcast_shapes, check_entries, check_rank
from gpuidx._rules.types import WHOLE, DType, Shape

# The axis of x that an index array selects on, or those of a mask's coordinates.
Selected = int | tuple[int, ...]


@dataclass(eq=False, slots=True)
class Coordinates(Primitive):
    """Broadcasts index arrays together, and stacks the entries that they name, or -1.

    Its operands are x, for its shape alone, and the arrays. Its plan is the result's shape.
    """

    selected: tuple[Selected, ...]
    mode: ParsedMode
    dtype: str

    name = "coordinates"

    @classmethod
    def checked(
        cls, arguments: Arguments, x: Any, arrays: list[tuple[Selected, Any]], mode: ParsedMode
    ) -> Checked:
        x = arguments.first("x", x)
        operands = [
            read_indices(arguments, each, mode, x.shape, name_in_key(axes)) for axes, each in arrays
        ]
        selected = tuple(axes for axes, _ in arrays)
        sizes = [x.shape[axis] for axes in selected for axis in _each(axes)]
        return cls(selected, mode, _narrowest(sizes)), (x, *operands)

    @property
    def options(self) -> dict[str, Any]:
        return {"selected": self.selected, "mode": self.mode, "dtype": self.dtype}

    def plan(self, *operands: Any) -> Shape:
        x, *arrays = operands
        return stacked_shape(x.shape, self.selected, [array.shape for array in arrays], self.mode)

    def results(self, plan: Shape, x: Any) -> list[tuple[Shape, DType]]:
        return [(plan, np.dtype(self.dtype))]

    def run(
        self, backend: AnyBackend, plan: Shape, out: Any, fresh: bool, *views: Any
    ) -> tuple[Any]:
        x, *arrays = views
        out = backend.empty(plan, np.dtype(self.dtype))
        columns = (_column(out, c) for c in range(plan[-1]))
        for axes, array in zip(self.selected, arrays, strict=True):
            if isinstance(axes, int):
                backend.resolve(array, x.shape[axes], next(columns), self.mode)
                continue
            for c, axis in enumerate(axes):
                backend.resolve(_column(array, c), x.shape[axis], next(columns), PAD)
        return (out,)

    def error(self, plan: Shape, fetch: Fetch, *views: Any) -> Exception:
        x, *arrays = views
        for axes, array in zip(self.selected, arrays, strict=True):
            indexing = Indexing((), x.shape, (), (), _each(axes), tupled=not isinstance(axes, int))
            if error := first_bad_index(fetch(name_in_key(axes), array), indexing):
                return error
        return indices_changed()


@dataclass(eq=False, slots=True)
class Nonzero(Primitive):
    """Gives the coordinates of a mask's true items, in row-major order, one to a row."""

    name = "nonzero"
    mode = DROP  # it reads no indices

    @classmethod
    def checked(cls, arguments: Arguments, mask: Any) -> Checked:
        return cls(), (arguments.first("a mask", mask),)

    def plan(self, *operands: Any) -> None:
        pass

    def results(self, plan: None, x: Any) -> list[tuple[Shape, DType]]:
        raise TypeError(f"{COUNTS}, so it cannot be traced or lazy; {WITHOUT_COUNTING}")

    def run(
        self, backend: AnyBackend, plan: None, out: Any, fresh: bool, *views: Any
    ) -> tuple[Any]:
        (mask,) = views
        backend.forbid_capture(f"{COUNTS}, which a CUDA graph capture forbids; {WITHOUT_COUNTING}")
        return (backend.nonzero(mask, np.dtype(_narrowest(mask.shape))),)


COUNTS = "a mask must be counted to know the shape of what it selects"
WITHOUT_COUNTING = "write a scalar through it, or use indices of a fixed length with mode='pad'"


def stacked_shape(
    x: Shape, selected: Sequence[Selected], arrays: Sequence[Shape], mode: ParsedMode
) -> Shape:
    slots = []
    for axes, shape in zip(selected, arrays, strict=True):
        slots.append(shape if isinstance(axes, int) else shape[:-1])
        if mode.moves and isinstance(axes, int):
            check_entries(x, (axes,), shape)
    shape = (*broadcast_shapes(*slots), sum(len(_each(axes)) for axes in selected))
    check_rank("the stack of the key's arrays", shape)
    return shape


def _each(axes: Selected) -> tuple[int, ...]:
    return (axes,) if isinstance(axes, int) else axes


def name_in_key(axes: Selected) -> str:
    return f"the key for axis {axes}" if isinstance(axes, int) else "a mask"


def _column(array: Any, number: int) -> Any:
    slots = array.shape[:-1]
    return array[(*[WHOLE] * len(slots), slice(number, number + 1), ...)].reshape(slots)


def _narrowest(sizes: Any) -> str:
    """Coordinates are written once and read once, so their width is most of their cost."""
    largest = max((size if type(size) is int else 2**63 for size in sizes), default=0)
    return "int16" if largest <= 2**15 else "int32" if largest <= 2**31 else "int64"
