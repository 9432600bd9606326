"""A scatter's fold: in place where items are their own states, and otherwise through scratch.

Large scratch is allocated before anything is written.
"""

import numpy as np

from gpuidx._backends.cpu import settings
from gpuidx._backends.cpu.blocks import Block, copy, copy_here, each_block, raw
from gpuidx._backends.cpu.engines import Engine
from gpuidx._backends.cpu.folds import Folder, folder_of
from gpuidx._backends.cpu.jobs import Job, along, resized
from gpuidx._backends.cpu.vectorised.table import Table
from gpuidx._backends.cpu.vectorised.walk import walk_of
from gpuidx._rules import shapes
from gpuidx._rules.dtypes import Fold
from gpuidx._rules.layout import without_repeats
from gpuidx._rules.modes import PAD
from gpuidx._rules.types import HostArray

_COUNTER = folder_of(Fold("add", "int", 8), 8)


def fold(
    engine: Engine, job: Job, x: HostArray | None, folder: Folder, include_self: bool, threads: int
) -> None:
    """`x` is what the places start as, or None if they hold that already."""
    out = job.places
    if folder.is_direct and engine.can_fold_into(out):
        if x is not None:
            copy(x, out)
        _fold_states(engine, job, folder, include_self, threads)
    # Time and memory must follow the updates, so a larger x gets states only where it is reached.
    elif out.size <= 2 * job.values.size or (
        job.is_dense and out.nbytes <= settings.current.part_bytes
    ):
        _through_states(engine, job, x, folder, include_self, threads)
    else:
        _through_reached_rows(engine, job, x, folder, include_self, threads)


def _fold_states(
    engine: Engine, job: Job, folder: Folder, include_self: bool, threads: int
) -> None:
    if not include_self:
        engine.overwrite(job._replace(values=_spread(folder.identity, job.values.shape)), threads)
    engine.fold(job, folder, threads)


def _through_states(
    engine: Engine, job: Job, x: HostArray | None, folder: Folder, include_self: bool, threads: int
) -> None:
    out = job.places
    counts = np.broadcast_to(_counts(engine, job, folder.is_mean), out.shape)
    states, initial = np.empty(out.shape, folder.state), out if x is None else x

    @np.errstate(all="ignore")
    def lift(block: Block) -> None:
        engine.lift(folder, initial[block], states[block])

    @np.errstate(all="ignore")
    def lower(block: Block) -> None:
        target, reached = out[block], counts[block]
        if folder.is_mean:
            folder.divide(states[block], reached + include_self)
        if reached[without_repeats(reached.strides)].all():
            engine.lower(folder, states[block], target)
            return
        lowered = np.empty(target.shape, out.dtype)
        engine.lower(folder, states[block], lowered)
        if x is not None:
            copy_here(x[block], target)
        np.copyto(raw(target), raw(lowered), where=reached != 0)

    each_block(lift, states)
    _fold_states(engine, job._replace(places=states), folder, include_self, threads)
    each_block(lower, states)


def _counts(engine: Engine, job: Job, is_exact: bool) -> HostArray:
    """How many updates reach each row of places; or unless `is_exact`, whether any does."""
    slot_rank = len(walk_of(job.indexing, job.indices, job.places).slot_shape)
    row_axes = tuple(range(slot_rank, job.values.ndim))
    indexing = resized(job.indexing, row_axes, 1)
    counts = np.zeros(indexing.x_shape, np.int64 if is_exact else np.uint8)
    ones = np.broadcast_to(np.ones((), counts.dtype), indexing.shape)
    indices = job.indices
    for axis in row_axes:
        indices = along(indices, indexing.index_axes[axis], slice(1))
    counting = Job(indexing, indices, counts, ones, job.mode)
    if is_exact:
        engine.fold(counting, _COUNTER, 1)
    else:
        engine.overwrite(counting, 1)
    return counts


def _through_reached_rows(
    engine: Engine, job: Job, x: HostArray | None, folder: Folder, include_self: bool, threads: int
) -> None:
    walk = walk_of(job.indexing, job.indices, job.places)
    keys, found = walk.keys(job.indices, job.mode)
    numbers = np.full(keys.shape, -1)
    kept = ... if found is None else found
    reached, inverse = np.unique(keys[kept], return_inverse=True)
    numbers[kept] = inverse.reshape(keys[kept].shape)
    rows = Table(job.places if x is None else x, walk.places).read(reached)
    if len(reached):
        indexing = shapes.along_axis(rows.shape, numbers.shape, 0, 0)
        among_rows = Job(indexing, numbers, rows, job.values, PAD)
        if folder.is_direct and engine.can_fold_into(rows):
            _fold_states(engine, among_rows, folder, include_self, threads)
        else:
            _through_states(engine, among_rows, None, folder, include_self, threads)
    rows = rows.astype(job.places.dtype, copy=False)
    if x is not None:
        copy(x, job.places)
    Table(job.places, walk.places).write(reached, rows)


def _spread(scalar: HostArray, shape: tuple[int, ...]) -> HostArray:
    """A short last axis is spelled out, so that it can move as a whole row."""
    is_short = shape and shape[-1] <= settings.current.block_items
    return np.broadcast_to(np.full(shape[-1], scalar) if is_short else scalar, shape)
