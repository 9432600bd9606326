"""The `Engine` made of NumPy calls. NumPy folds under the GIL, so it uses no more threads."""

from collections.abc import Iterator

import numpy as np

from gpuidx._backends import OutOfRangeError
from gpuidx._backends.cpu import settings
from gpuidx._backends.cpu.blocks import Block, blocks, raw
from gpuidx._backends.cpu.folds import Folder, has_nan, quiet_nans
from gpuidx._backends.cpu.indices import resolve
from gpuidx._backends.cpu.jobs import Job
from gpuidx._backends.cpu.vectorised import steps
from gpuidx._backends.cpu.vectorised.table import Table, places_of
from gpuidx._backends.cpu.vectorised.walk import Walk, walk_of
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import HostArray


def gather(job: Job, fill: HostArray) -> None:
    if _take(job):
        return
    walk = walk_of(job.indexing, job.indices, job.places)
    table = Table(job.places, walk.places)
    # Between contiguous arrays the keys are the only temporaries.
    is_direct = (
        job.places.flags.c_contiguous and job.places.flags.aligned and job.values.flags.c_contiguous
    )
    for block in _blocks(walk, 1 if is_direct else walk.width):
        keys, found = walk.keys(job.indices, job.mode, block)
        target = job.values if block is None else job.values[block]
        table.read_into(keys, target)
        if found is not None:
            raw(target)[~found] = raw(fill)


def _take(job: Job) -> bool:
    """A short list of valid indices on an inner axis needs no keys: it serves every line."""
    indexing, indices, x, out, mode = job
    if len(indexing.indexed) != 1 or indexing.tupled or indices.size > settings.current.block_items:
        return False
    (axis,) = indexing.indexed
    listed = range(axis, axis + indices.ndim)
    is_take = tuple(a for a, own in enumerate(indexing.index_axes) if own is not None) == (*listed,)
    if not (is_take and out.shape == x.shape[:axis] + indices.shape + x.shape[axis + 1 :]):
        return False
    if any(indexing.x_axes[a] is not None for a in listed):
        return False
    if not (x.flags.c_contiguous and x.flags.aligned and out.flags.c_contiguous):
        return False
    places, found = resolve(indices, x.shape[axis], mode)
    if found is None:
        raw(x).take(places, axis, raw(out), "wrap")
    return found is None


def overwrite(job: Job, threads: int) -> None:
    walk = walk_of(job.indexing, job.indices, job.places)
    table = Table(job.places, walk.places)
    for keys, rows in _slots(job, walk):
        table.write(keys, rows.astype(table.dtype, copy=False))


def overwrite_at_once(
    indexing: Indexing, indices: HostArray, places: HostArray, values: HostArray, mode: ParsedMode
) -> None:
    """For few values. It has checked every index before it writes."""
    walk = walk_of(indexing, indices, places)
    keys, rows = _kept(walk, *walk.keys(indices, mode), values)
    Table(places, walk.places).write(keys, rows.astype(places.dtype, copy=False))


def can_fold_into(states: HostArray) -> bool:
    return states.flags.c_contiguous and states.flags.aligned and states.dtype.isnative


def fold(job: Job, folder: Folder, threads: int) -> None:
    walk = walk_of(job.indexing, job.indices, job.places)
    states = job.places.reshape(-1, walk.width)
    # On one axis NumPy reads indices as "raise" does, so they need no pass of our own.
    are_keys = job.mode.raises and job.indices.dtype == np.int64 and walk.is_flat_list
    try:
        for keys, rows in _listed(job) if are_keys else _slots(job, walk):
            lifted = folder.lift(rows).reshape(len(keys), -1)
            steps.fold_rows(folder.operation, states, keys, lifted)
    except IndexError:
        raise OutOfRangeError from None
    if states.dtype.kind in "fc" and (not job.is_dense or has_nan(states)):
        for keys, _ in _slots(job, walk):
            if has_nan(reached := states[keys]):
                quiet_nans(reached)
                states[keys] = reached


def fold_segments(
    states: HostArray,
    segments: HostArray,
    x: HostArray,
    rows: HostArray,
    weights: HostArray | None,
    folder: Folder,
) -> None:
    table, flat = Table(x, places_of(x.shape, x.strides, 1)), states.reshape(len(states), -1)
    width = flat.shape[1]

    def terms(positions: HostArray) -> HostArray:
        lifted = folder.lift(table.read(rows[positions]))
        if weights is not None:
            lifted *= weights[positions].reshape(
                -1, *weights.shape[1:], *[1] * (x.ndim - weights.ndim)
            )
        return lifted.reshape(-1, width)

    # Round r folds row r of every segment that has one. The longest come first.
    starts = np.flatnonzero(np.diff(segments, prepend=-1))
    lengths = np.diff(starts, append=len(segments))
    fewest = -(-settings.current.vector_items // width)
    rounds = 0 if len(starts) < fewest else np.partition(lengths, -fewest)[-fewest]
    rest = np.arange(len(segments))
    if rounds:
        order = np.argsort(-lengths, kind="stable")
        firsts = starts[order]
        folded = flat[segments[firsts]]
        for r, active in enumerate(np.searchsorted(-lengths[order], -np.arange(rounds))):
            steps.combine(folder.operation, folded[:active], terms(firsts[:active] + r))
        flat[segments[firsts]] = folded
        rest = rest[rest - starts.repeat(lengths) >= rounds] if lengths.max() > rounds else rest[:0]
    limit = max(1, settings.current.block_items // width)
    for first in range(0, len(rest), limit):
        positions = rest[first : first + limit]
        steps.fold_rows(folder.operation, flat, segments[positions], terms(positions))
    quiet_nans(flat[segments[0] : segments[-1] + 1])


def lift(folder: Folder, items: HostArray, states: HostArray) -> None:
    states[...] = folder.lift(items)


def lower(folder: Folder, states: HostArray, items: HostArray) -> None:
    folder.as_numbers(items)[...] = folder.lower(states)


def _blocks(walk: Walk, width: int) -> Iterator[Block | None]:
    """None stands for all the slots."""
    limit = max(1, settings.current.block_items * (1 if width == 1 else 2) // width)
    if walk.slot_count <= limit:
        yield None
    else:
        yield from blocks(walk.slot_shape, limit)


def _slots(job: Job, walk: Walk) -> Iterator[tuple[HostArray, HostArray]]:
    """The values that are not ignored, in order, with their keys."""
    for block in _blocks(walk, walk.width):
        values = job.values if block is None else job.values[block]
        keys, rows = _kept(walk, *walk.keys(job.indices, job.mode, block), values)
        if len(keys):
            yield keys, rows


def _listed(job: Job) -> Iterator[tuple[HostArray, HostArray]]:
    for block in blocks(job.indices.shape, 4 * settings.current.block_items):
        yield job.indices[block], job.values[block]


def _kept(
    walk: Walk, keys: HostArray, found: HostArray | None, values: HostArray
) -> tuple[HostArray, HostArray]:
    # As bytes, because NumPy's copy of a record may skip its padding.
    bits = raw(values)
    if found is None:
        keys, rows = keys.reshape(-1), bits.reshape(-1, *walk.places.row_shape)
    else:
        keys, rows = keys[found], bits[found]
    return keys, rows if bits is values else rows.view(values.dtype)
