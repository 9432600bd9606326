"""Grouping indices, and folding rows by segment."""

import math
from collections.abc import Iterator

import numpy as np

from gpuidx._backend import OutOfRangeError
from gpuidx._cpu.folds import Folder, folder_of
from gpuidx._cpu.table import Table, raw
from gpuidx._cpu.walk import check_component, resolve, slots_per_block
from gpuidx._dtypes import Fold, fold_of
from gpuidx._types import HostArray, Mode


def group(indices: HostArray, order: HostArray, offsets: HostArray, mode: Mode) -> None:
    size = len(offsets) - 1
    keys, found = resolve(indices.reshape(-1), size, mode)
    if found is not None:
        keys = np.where(found, keys, size)
    offsets[0] = 0
    np.cumsum(np.bincount(keys, minlength=size + 1)[:size], out=offsets[1:])
    position_bits = len(keys).bit_length()
    if size.bit_length() + position_bits < 64:
        # With its position below it no key ties, and an unstable sort is several times faster.
        np.bitwise_or(keys << position_bits, np.arange(len(keys)), out=order)
        order.sort()
        order &= (1 << position_bits) - 1
    else:
        order[...] = np.argsort(keys, kind="stable")


def segment_reduce(
    x: HostArray,
    offsets: HostArray,
    indices: HostArray | None,
    weights: HostArray | None,
    fill: HostArray | None,
    out: HostArray,
    fold: Fold,
    mode: Mode,
) -> None:
    position_count = len(x if indices is None else indices)
    if mode == "raise":
        _check_offsets(offsets, position_count)
        if indices is not None:
            check_component(indices, len(x))
    if not out.size:
        return
    folder, table = folder_of(fold), Table(x, 1)
    limit = slots_per_block(table.row_shape)
    width = math.prod(table.row_shape) * x.itemsize // fold.part_size
    for first in range(0, len(out), limit):
        target = out[first : first + limit]
        states, counts = folder.start(len(target), width), np.zeros(len(target), np.int64)
        cuts = _clamped(offsets[first : first + limit + 1], position_count)
        with np.errstate(all="ignore"):
            for segments, positions in _positions(cuts, limit):
                keys, found = positions, None
                if indices is not None:
                    keys, found = resolve(indices[positions], len(x), mode)
                if found is not None:
                    segments, positions, keys = segments[found], positions[found], keys[found]
                if len(keys):
                    terms = _terms(folder, table.read(keys), weights, positions)
                    folder.step(states, segments, terms)
                    np.add.at(counts, segments, 1)
            raw(target)[...] = raw(folder.finish(states, counts, x.dtype)).reshape(target.shape)
        raw(target)[counts == 0] = 0 if fill is None else raw(fill)


def _check_offsets(offsets: HostArray, position_count: int) -> None:
    if int(offsets[0]) < 0 or int(offsets[-1]) > position_count:
        raise OutOfRangeError
    if (offsets[1:] < offsets[:-1]).any():
        raise OutOfRangeError


def _clamped(offsets: HostArray, position_count: int) -> HostArray:
    wide = offsets.astype(f"{offsets.dtype.kind}8")
    return np.minimum(np.maximum(wide, 0), position_count).astype(np.int64)


def _positions(cuts: HostArray, limit: int) -> Iterator[tuple[HostArray, HostArray]]:
    """List each segment's positions, `limit` at a time. Offsets that decrease make some recur."""
    lengths = np.maximum(np.diff(cuts), 0)
    ends = np.cumsum(lengths)
    shifts = cuts[:-1] - (ends - lengths)
    for first in range(0, ends[-1], limit):
        serials = np.arange(first, min(first + limit, ends[-1]))
        segments = np.searchsorted(ends, serials, side="right")
        yield segments, serials + shifts[segments]


def _terms(
    folder: Folder, rows: HostArray, weights: HostArray | None, positions: HostArray
) -> HostArray:
    lifted = folder.lift(rows)
    if weights is None:
        return lifted
    scales = folder_of(fold_of(weights.dtype, "add")).lift(weights[positions])
    return (lifted.reshape(*scales.shape, -1) * scales[..., None]).reshape(lifted.shape)
