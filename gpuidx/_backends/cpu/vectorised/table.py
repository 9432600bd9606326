"""An array of any layout, read and written as a list of rows that are numbered by keys."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpuidx._backends import index_maps
from gpuidx._backends.cpu.blocks import raw
from gpuidx._rules.layout import contiguous_strides
from gpuidx._rules.types import DType, HostArray, Shape


class Places(NamedTuple):
    """The first axes of an array hold its places, and the rest one place's row.

    Keys number the places in the order of memory, so any transposition of them is still flat.
    """

    order: Shape  # of all the axes
    shape: Shape  # in that order
    row_shape: Shape
    key_strides: Shape
    is_row_major: bool


@lru_cache(maxsize=1024)
def places_of(shape: Shape, strides: Shape, rank: int) -> Places:
    order = sorted(range(rank), key=lambda axis: -abs(strides[axis]))
    extents = tuple(shape[axis] for axis in order)
    steps = dict(zip(order, contiguous_strides(extents, 1), strict=True))
    key_strides = tuple(steps[axis] for axis in range(rank))
    moved = [axis for axis in order if shape[axis] > 1]
    order += range(rank, len(shape))
    return Places(tuple(order), extents, shape[rank:], key_strides, moved == sorted(moved))


class Table:
    __slots__ = ("_flat", "_places", "_rows", "dtype")

    def __init__(self, array: HostArray, places: Places) -> None:
        self.dtype, self._places = array.dtype, places
        rows = raw(
            array
            if places.is_row_major and array.flags.c_contiguous
            else array.transpose(places.order)
        )
        self._flat = rows.flags.c_contiguous or _is_flat(places.shape, rows.strides)
        self._rows = rows.reshape(-1, *places.row_shape) if self._flat else rows

    def read(self, keys: HostArray) -> HostArray:
        rows = np.empty(keys.shape + self._places.row_shape, self.dtype)
        self.read_into(keys, rows)
        return rows

    def read_into(self, keys: HostArray, target: HostArray) -> None:
        target, flags = raw(target), self._rows.flags
        # `take` would copy any other array whole.
        if not (self._flat and flags.c_contiguous and flags.aligned):
            target[...] = self._rows[self._locate(keys.reshape(-1))].reshape(target.shape)
        elif target.flags.c_contiguous:
            # The keys are checked, and any other mode would buffer the result.
            self._rows.take(keys, 0, target, "wrap")
        else:
            target[...] = self._rows.take(keys, 0)

    def write(self, keys: HostArray, rows: HostArray) -> None:
        """Write in order. NumPy keeps to that only for flat, contiguous keys."""
        table, rows, keys = self._rows, raw(rows), np.ascontiguousarray(keys)
        if not self._flat:
            table[self._locate(keys)] = rows
        elif table.ndim > 1 and (row := _whole_row(table, rows)) is not None:
            table.reshape(-1).view(row)[keys] = rows.reshape(-1).view(row)
        else:
            table[keys] = rows

    def _locate(self, keys: HostArray) -> Any:
        return keys if self._flat else np.unravel_index(keys, self._places.shape)


def _is_flat(place_shape: Shape, strides: Shape) -> bool:
    return len(index_maps.merged(index_maps.axes_of(place_shape, strides[: len(place_shape)]))) <= 1


def _whole_row(table: HostArray, rows: HostArray) -> DType | None:
    """A dtype of which each row is one item, which NumPy moves much faster."""
    if table.flags.c_contiguous and rows.flags.c_contiguous and not table.dtype.hasobject:
        return _bytes_dtype(table.nbytes // len(table))
    return None


@lru_cache(maxsize=256)
def _bytes_dtype(size: int) -> DType | None:
    return np.dtype(f"{'u' if size in (1, 2, 4, 8) else 'V'}{size}") if size <= 2**16 else None
