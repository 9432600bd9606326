"""Runs the ordinary front end, with all its checks, on a back end that only builds graphs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

import gpuidx
from gpuidx._call import Call
from gpuidx._dask import slices
from gpuidx._dask.blocks import Block, shape_of
from gpuidx._dask.indexing import Planner
from gpuidx._deferral import Deferring
from gpuidx._dispatch import library_of, register
from gpuidx._layout import without_repeats
from gpuidx._libraries import CPU, Library
from gpuidx._libraries.numpy import NUMPY, NUMPY_RELATIVES
from gpuidx._shapes import Indexing
from gpuidx._types import DType, HostArray, Region, Shape

_OPERANDS = ("x", "indices", "updates")


@dataclass(eq=False)
class Lazy:
    """A view for the front end: a Dask array, a NumPy array or a result that is still to come."""

    shape: Shape
    dtype: DType
    array: Any = None
    call: Any = None  # on x, the function with its options, for the tasks to call
    part_of: "tuple[Lazy, Block] | None" = None

    def __getitem__(self, region: Region) -> "Lazy":
        picks = tuple(range(n)[cut] for n, cut in zip(self.shape, region, strict=False))  # type: ignore[index]
        return Lazy(shape_of(picks), self.dtype, part_of=(self, picks))

    def chunked(self) -> da.Array:
        if isinstance(self.array, da.Array):
            return self.array
        # Dask copies what it is given, and hashes ["a-b", "c"] and ["a", "b-c"] alike.
        distinct = self.array[without_repeats(self.array.strides)]
        held = da.from_array(distinct, -1, name=False if self.dtype.hasobject else None)
        return da.broadcast_to(held, self.shape)


class Graphs(Library):
    """The library of `Lazy`, and its back end. There is no `out`, so nothing can overlap."""

    noun = "a Dask array"

    def device(self, name: str, array: Lazy) -> str:
        return CPU

    def open(self, device: str) -> Any:
        return self

    def view(self, name: str, array: Lazy, backend: Any) -> Any:
        return array

    def wrap(self, view: Lazy, like: Lazy) -> da.Array:
        return view.array

    def close(self) -> None:
        pass

    def forbid_capture(self, why: str) -> None:
        pass

    def empty(self, shape: Shape, dtype: DType) -> Lazy:
        return Lazy(shape, dtype)

    def from_host(self, array: HostArray) -> Lazy:
        return Lazy(array.shape, array.dtype, array)

    def copy(self, source: Lazy, target: Lazy) -> None:
        if source.part_of:
            whole, picks = source.part_of
            target.array = slices.sliced(whole.chunked(), picks)
        elif target.part_of:
            whole, picks = target.part_of
            whole.array = slices.replaced(whole.chunked(), picks, source.chunked())
        else:
            target.array = source.array

    def gather(
        self, indexing: Indexing, x: Lazy, indices: Lazy, fill: Lazy | None, out: Lazy, *_: Any
    ) -> None:
        scalar = np.zeros((), x.dtype) if fill is None else fill.array
        out.array = _planner(indexing, x, indices).gather(scalar)

    def scatter(
        self, indexing: Indexing, x: Lazy, indices: Lazy, updates: Lazy, out: Lazy, *_: Any
    ) -> None:
        out.array = _planner(indexing, x, indices).scatter(updates.chunked())


def _planner(indexing: Indexing, x: Lazy, indices: Lazy) -> Planner:
    known = indices.array if isinstance(indices.array, np.ndarray) else None
    return Planner(x.call, indexing, x.chunked(), indices.chunked(), known)


def _build(function: Callable[..., Any], given: dict[str, Any]) -> da.Array:
    with Call(function.__name__):
        if function.__name__ in ("group", "segment_reduce"):
            raise TypeError("Dask arrays are not supported; `scatter` with a reduction takes them")
        if given.pop("out", None) is not None:
            raise TypeError("out cannot be used with Dask arrays, which are lazy; keep the result")
        operands = [_lazy(name, given.pop(name)) for name in _OPERANDS if name in given]
        for name, value in given.items():
            listed = value if isinstance(value, list | tuple) else [value]
            if any(isinstance(item, da.Array) for item in listed):
                raise TypeError(f"{name} must be known at the call, not a Dask array; compute it")
    if isinstance(operands[0], Lazy):
        operands[0].call = partial(getattr(gpuidx, function.__name__), **given)
    return function(*operands, **given)


def _lazy(name: str, value: Any) -> Any:
    library = library_of(value)
    if library is None or (isinstance(value, np.generic) and name != "x"):
        return value
    if library in (NUMPY, NUMPY_RELATIVES):
        value = NUMPY_RELATIVES.view(name, value, None)
    elif library is not DASK:
        raise TypeError(f"{name} is a {_kind(value)}; Dask arrays mix only with NumPy arrays")
    elif type(value._meta) not in (np.ndarray, np.memmap):
        raise TypeError(f"{name} has chunks of {_kind(value._meta)}; they must be NumPy arrays")
    elif np.isnan(value.shape).any():
        raise ValueError(
            f"{name} has unknown chunk sizes; call `compute_chunk_sizes()` on it first"
        )
    return Lazy(tuple(map(int, value.shape)), value.dtype, value)


def _kind(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"


DASK = Deferring(_build)
register(Lazy, Graphs())
