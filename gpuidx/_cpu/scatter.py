"""Writing and folding through an index map."""

import math
from collections.abc import Iterator

import numpy as np

from gpuidx._backend import Writing
from gpuidx._cpu.folds import folder_of
from gpuidx._cpu.table import Table, copy, raw
from gpuidx._cpu.walk import check_indices, slots_per_block, walk_of
from gpuidx._dtypes import Fold
from gpuidx._shapes import Indexing
from gpuidx._types import HostArray, Mode


def scatter(
    indexing: Indexing,
    x: HostArray,
    indices: HostArray,
    updates: HostArray,
    out: HostArray,
    writing: Writing,
    mode: Mode,
    fresh: bool,
) -> None:
    is_empty = not x.size or 0 in indexing.shape
    if mode == "raise" and (is_empty or not fresh):
        check_indices(indexing, indices)
    if is_empty:
        if x is not out:
            copy(x, out)
        return
    slots = _Slots(indexing, indices, updates, out, mode)
    if writing.fold is None:
        _overwrite(slots, x, out)
    else:
        with np.errstate(all="ignore"):
            _fold(slots, x, out, writing.fold, writing.include_self)


class _Slots:
    """The updates that are not ignored, in order, with the keys of their places in `out`."""

    def __init__(
        self, indexing: Indexing, indices: HostArray, updates: HostArray, out: HostArray, mode: Mode
    ) -> None:
        self._walk = walk_of(indexing, indices.shape, indices.strides)
        self.table = Table(out, self._walk.place_rank)
        self.count = math.prod(self._walk.slot_shape)
        self.limit = slots_per_block(self.table.row_shape)
        self._indices, self._mode = indices, mode
        is_whole = updates.shape == indexing.shape
        self._updates = updates if is_whole else np.broadcast_to(updates, indexing.shape)

    def keys(self) -> HostArray:
        blocks = self._walk.keys(self._indices, self.table.key_strides, self._mode, self.count)
        _, keys, found = next(blocks)
        return keys.reshape(-1) if found is None else keys[found]

    def __iter__(self) -> Iterator[tuple[HostArray, HostArray]]:
        blocks = self._walk.keys(self._indices, self.table.key_strides, self._mode, self.limit)
        for block, keys, found in blocks:
            # As bytes, because NumPy's copy of a record may skip its padding.
            rows = raw(self._updates[(*block, ...)])
            if found is None:
                keys, rows = keys.reshape(-1), rows.reshape(-1, *self.table.row_shape)
            else:
                keys, rows = keys[found], rows[found]
            if len(keys):
                yield keys, rows.view(self._updates.dtype) if rows.dtype.kind in "uV" else rows


def _overwrite(slots: _Slots, x: HostArray, out: HostArray) -> None:
    if x is not out:
        copy(x, out)
    for keys, rows in slots:
        slots.table.write(keys, rows.astype(out.dtype, copy=False))


def _fold(slots: _Slots, x: HostArray, out: HostArray, fold: Fold, include_self: bool) -> None:
    """Fold into states of our own, and write back the places that were reached."""
    folder, table = folder_of(fold), slots.table
    # Time and memory must follow the updates: a table with more places gets states for a few.
    if table.place_count <= 2 * slots.count:
        places, numbers = np.arange(table.place_count), None
    else:
        places, numbers = np.unique(slots.keys(), return_inverse=True)
    width = math.prod(table.row_shape) * out.itemsize // fold.part_size
    states = folder.start(len(places), width)
    counts = np.zeros(len(places), np.int64 if folder.counts else np.uint8)

    if x is not out:
        copy(x, out)
    if include_self:
        for first in range(0, len(places), slots.limit):
            part = slice(first, first + slots.limit)
            states[part] = folder.lift(table.read(places[part]))
    for keys, rows in slots:
        if numbers is not None:
            keys, numbers = numbers[: len(keys)], numbers[len(keys) :]
        folder.step(states, keys, folder.lift(rows))
        if folder.counts:
            np.add.at(counts, keys, 1)
        else:
            counts[keys] = 1
    for first in range(0, len(places), slots.limit):
        reached = first + np.flatnonzero(counts[first : first + slots.limit])
        rows = folder.finish(states[reached], counts[reached] + include_self, out.dtype)
        table.write(places[reached], rows.reshape(-1, *table.row_shape))
