"""Folding rows by segment. Threads divide the segments."""

import math
from collections.abc import Iterator

import numpy as np

from gpuidx._backends import OutOfRangeError
from gpuidx._backends.cpu import settings, threads
from gpuidx._backends.cpu.blocks import raw
from gpuidx._backends.cpu.engines import engine_for
from gpuidx._backends.cpu.folds import folder_of
from gpuidx._backends.cpu.indices import check_component, resolve
from gpuidx._rules.dtypes import Fold, fold_of
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.types import HostArray


def segment_reduce(
    x: HostArray,
    offsets: HostArray,
    indices: HostArray | None,
    weights: HostArray | None,
    fill: HostArray | None,
    out: HostArray,
    fold: Fold,
    mode: ParsedMode,
) -> None:
    position_count = len(x if indices is None else indices)
    if mode.raises:
        _check_offsets(offsets, position_count)
        if indices is not None:
            check_component(indices, len(x))
    if not out.size:
        return
    folder, width = folder_of(fold, x.itemsize), math.prod(x.shape[1:])
    engine = engine_for(position_count * width, offsets, x)

    def fold_positions(states: HostArray, cuts: HostArray) -> HostArray:
        """Give how many rows each segment folded."""
        counts = np.maximum(np.diff(cuts), 0)
        for segments, positions in _positions(cuts, counts.copy()):
            if indices is None:
                rows, found = _listed(positions), None
            else:
                rows, found = resolve(indices[positions], len(x), mode)
            if found is not None:
                counts -= np.bincount(segments[~found], minlength=len(counts))
                segments, rows, positions = segments[found], rows[found], _listed(positions)[found]
            if len(rows):
                scales = None if weights is None else _lifted(weights[positions])
                engine.fold_segments(states, segments, x, rows, scales, folder)
        return counts

    @np.errstate(all="ignore")
    def fold_part(first: int) -> None:
        target = out[first : first + length]
        is_direct = folder.is_direct and engine.can_fold_into(target)
        states = target if is_direct else np.empty(target.shape, folder.state)
        states[...] = folder.identity
        counts = fold_positions(
            states, _clamped(offsets[first : first + length + 1], position_count)
        )
        if folder.is_mean:
            folder.divide(states, counts.reshape(-1, *[1] * (x.ndim - 1)))
        if not is_direct:
            engine.lower(folder, states, target)
        if not counts.all():
            raw(target)[counts == 0] = 0 if fill is None else raw(fill)

    count = threads.worth((position_count + len(out)) * width * x.itemsize)
    in_cache = settings.current.part_bytes // (width * folder.state.itemsize + 8)
    length = max(1, min(in_cache, -(-len(out) // count)))
    threads.each(fold_part, range(0, len(out), length), count)


def _check_offsets(offsets: HostArray, position_count: int) -> None:
    if int(offsets[0]) < 0 or int(offsets[-1]) > position_count:
        raise OutOfRangeError
    if (offsets[1:] < offsets[:-1]).any():
        raise OutOfRangeError


def _clamped(offsets: HostArray, position_count: int) -> HostArray:
    wide = offsets.astype(f"{offsets.dtype.kind}8")
    return np.minimum(np.maximum(wide, 0), position_count).astype(np.int64)


def _positions(
    cuts: HostArray, lengths: HostArray
) -> Iterator[tuple[HostArray, HostArray | slice]]:
    """List positions with their segments, a block at a time."""
    ends = np.cumsum(lengths)
    starts, total, limit = ends - lengths, int(ends[-1]), 4 * settings.current.block_items
    for first in range(0, total, limit):
        last = min(first + limit, total)
        low, high = np.searchsorted(ends, first, "right"), np.searchsorted(starts, last)
        inside = np.minimum(ends[low:high], last) - np.maximum(starts[low:high], first)
        segments = np.arange(low, high).repeat(inside)
        if total == cuts[-1] - cuts[0]:
            yield segments, slice(cuts[0] + first, cuts[0] + last)
        else:
            # Offsets that decrease make some positions recur.
            yield segments, np.arange(first, last) + (cuts[segments] - starts[segments])


def _listed(positions: HostArray | slice) -> HostArray:
    return np.arange(positions.start, positions.stop) if isinstance(positions, slice) else positions


def _lifted(weights: HostArray) -> HostArray:
    return folder_of(fold_of(weights.dtype, "add"), weights.itemsize).lift(weights)
