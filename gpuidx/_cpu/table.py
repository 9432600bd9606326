"""An array of any layout, read and written as a list of rows that are numbered by keys."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from gpuidx import _plan
from gpuidx._layout import contiguous_strides
from gpuidx._types import HostArray, Shape


def raw(array: HostArray) -> HostArray:
    """View records and extension types as plain bytes, which NumPy moves whole and faster."""
    dtype = array.dtype
    if dtype.kind != "V" or dtype.hasobject or not dtype.itemsize:
        return array
    return array.view(f"{'u' if dtype.itemsize in (1, 2, 4, 8) else 'V'}{dtype.itemsize}")


def copy(source: HostArray, target: HostArray) -> None:
    if source.dtype == target.dtype:
        source, target = raw(source), raw(target)
    np.copyto(target, source)


class Table:
    """The first `place_rank` axes of an array hold its places, and the rest one place's row.

    Keys number the places in the order of memory, so any transposition of them is still flat.
    """

    def __init__(self, array: HostArray, place_rank: int) -> None:
        self.dtype = array.dtype
        self.row_shape = array.shape[place_rank:]
        self.place_count = math.prod(array.shape[:place_rank])
        order, self.key_strides, is_flat = _number_places(array.shape, array.strides, place_rank)
        rows = raw(array).transpose(order)
        self._rows = rows.reshape(self.place_count, *self.row_shape) if is_flat else rows
        self._place_shape = None if is_flat else rows.shape[:place_rank]
        # `take` would copy any other array whole.
        self._takes = is_flat and self._rows.flags.c_contiguous and self._rows.flags.aligned

    def read(self, keys: HostArray) -> HostArray:
        rows = np.empty(keys.shape + self.row_shape, self.dtype)
        self.read_into(keys, rows)
        return rows

    def read_into(self, keys: HostArray, target: HostArray) -> None:
        target = raw(target)
        if self._takes and target.flags.c_contiguous:
            # The keys are checked, and any other mode would buffer the result.
            self._rows.take(keys, axis=0, out=target, mode="wrap")
        else:
            target[...] = self._rows[self._locate(keys.reshape(-1))].reshape(target.shape)

    def write(self, keys: HostArray, rows: HostArray) -> None:
        """Write in order. NumPy keeps to that only for flat, contiguous keys."""
        self._rows[self._locate(np.ascontiguousarray(keys))] = raw(rows)

    def _locate(self, keys: HostArray) -> Any:
        return keys if self._place_shape is None else np.unravel_index(keys, self._place_shape)


@lru_cache(maxsize=1024)
def _number_places(shape: Shape, strides: Shape, place_rank: int) -> tuple[Shape, Shape, bool]:
    order = sorted(range(place_rank), key=lambda axis: -abs(strides[axis]))
    steps = dict(zip(order, contiguous_strides(tuple(shape[a] for a in order), 1), strict=True))
    axes = _plan.merged(_plan.Axis(shape[axis], (strides[axis],)) for axis in order)
    key_strides = tuple(steps[axis] for axis in range(place_rank))
    return (*order, *range(place_rank, len(shape))), key_strides, len(axes) <= 1
