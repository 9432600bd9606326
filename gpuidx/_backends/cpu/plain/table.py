"""An array of any layout, read and written as a list of rows that are numbered by keys."""

from typing import Any

import numpy as np

from gpuidx._rules.types import HostArray


def raw(array: HostArray) -> HostArray:
    """View records and extension types as plain bytes: NumPy's copy may skip a record's padding."""
    dtype = array.dtype
    if dtype.kind != "V" or dtype.hasobject or not dtype.itemsize:
        return array
    return array.view(f"{'u' if dtype.itemsize in (1, 2, 4, 8) else 'V'}{dtype.itemsize}")


class Table:
    """The first `rank` axes number the rows. The array is never copied."""

    def __init__(self, array: HostArray, rank: int) -> None:
        self._dtype, self._places, self._rows = array.dtype, array.shape[:rank], raw(array)
        try:
            self._rows = self._rows.reshape((-1, *array.shape[rank:]), copy=False)
            self._is_flat = True
        except ValueError:
            self._is_flat = False

    def read(self, keys: HostArray, out: HostArray | None = None) -> HostArray:
        """Keys have an axis at least. `out`, if given, has the array's dtype."""
        flags, target = self._rows.flags, None if out is None else raw(out)
        # `take` would copy any other array whole, and in mode "raise" buffer its result.
        if self._is_flat and flags.c_contiguous and flags.aligned:
            rows = self._rows.take(keys, 0, target, "clip")
        else:
            rows = self._rows[self._locate(keys)]
            if target is not None:
                target[...] = rows
        return rows if rows.dtype == self._dtype else rows.view(self._dtype)

    def write(self, keys: HostArray, rows: HostArray) -> None:
        """Write in order. NumPy keeps to that only for flat, contiguous keys."""
        rows = raw(rows.astype(self._dtype, copy=False))
        self._rows[self._locate(np.ascontiguousarray(keys))] = rows

    def _locate(self, keys: HostArray) -> Any:
        return keys if self._is_flat else np.unravel_index(keys, self._places)
