"""Writing through an index map. Threads divide the places, so each keeps its order of updates."""

from collections.abc import Iterator

import numpy as np

from gpuidx._backends.cpu import settings, threads
from gpuidx._backends.cpu.blocks import copy, copy_here
from gpuidx._backends.cpu.engines import Engine, engine_for
from gpuidx._backends.cpu.folding import fold
from gpuidx._backends.cpu.folds import folder_of
from gpuidx._backends.cpu.indices import check_indices
from gpuidx._backends.cpu.jobs import Job, Lines, along, lines_of
from gpuidx._backends.cpu.vectorised.engine import overwrite_at_once
from gpuidx._rules.dtypes import Writing
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import HostArray


def scatter(
    indexing: Indexing,
    x: HostArray,
    indices: HostArray,
    updates: HostArray,
    out: HostArray,
    writing: Writing,
    mode: ParsedMode,
    fresh: bool,
) -> None:
    if updates.shape != indexing.shape:
        updates = np.broadcast_to(updates, indexing.shape)
    has_work, is_small = x.nbytes and updates.size, updates.size <= settings.current.block_items
    if has_work and is_small and x is out and not writing.fold:
        overwrite_at_once(indexing, indices, out, updates, mode)
        return
    if mode.raises and not (has_work and fresh):
        check_indices(indexing, indices)
    if not has_work:
        if x is not out:
            copy(x, out)
        return
    job = Job(indexing, indices, out, updates, mode)
    engine = engine_for(updates.size, indices, x, updates, out)
    count = 1 if x.dtype.hasobject else threads.worth(job.work_bytes)
    lines = None if is_small else lines_of(job)
    if lines and lines.in_cache and job.is_dense:
        parts = _cached_parts(job, x, lines, count)
        write = _write_on_a_copy if lines.are_columns else _write
        threads.each(lambda part: write(engine, *part, writing), parts, count)
    elif lines and count > 1 and _is_in_place(engine, writing, out):
        if x is not out:
            copy(x, out)
        shares = job.cut(lines.axis, -(-indexing.shape[lines.axis] // count))
        threads.each(lambda part: _write(engine, part, None, writing), shares, count)
    else:
        _write(engine, job, None if x is out else x, writing, count)


def _is_in_place(engine: Engine, writing: Writing, out: HostArray) -> bool:
    """Whether no part needs large scratch, which might run out when others have been written."""
    if not writing.fold:
        return True
    return folder_of(writing.fold, out.itemsize).is_direct and engine.can_fold_into(out)


def _cached_parts(
    job: Job, x: HostArray, lines: Lines, threads: int
) -> Iterator[tuple[Job, HostArray | None]]:
    """Give each part with what its places start as, so that they are copied while in the cache."""
    extent, x_axis = job.values.shape[lines.axis], job.indexing.x_axes[lines.axis]
    is_cropped = x_axis is not None and extent < x.shape[x_axis]
    if is_cropped and x is not job.places:
        copy(x, job.places)
    length = min(lines.in_cache, -(-extent // threads))
    for start, part in zip(range(0, extent, length), job.cut(lines.axis, length), strict=True):
        is_copied = is_cropped or x is job.places
        yield part, None if is_copied else along(x, x_axis, slice(start, start + length))


def _write_on_a_copy(engine: Engine, job: Job, x: HostArray | None, writing: Writing) -> None:
    """A strip of columns is too far flung for the cache until it is packed."""
    packed = np.empty(job.places.shape, job.places.dtype)
    _write(engine, job._replace(places=packed), job.places if x is None else x, writing)
    copy_here(packed, job.places)


def _write(
    engine: Engine, job: Job, x: HostArray | None, writing: Writing, threads: int = 1
) -> None:
    """`x` is what the places start as, or None if they hold that already."""
    if writing.fold:
        folder = folder_of(writing.fold, job.places.itemsize)
        with np.errstate(all="ignore"):
            fold(engine, job, x, folder, writing.include_self, threads)
        return
    if x is not None:
        copy(x, job.places)
    engine.overwrite(job, threads)
