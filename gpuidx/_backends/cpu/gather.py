"""Reading through an index map."""

from collections.abc import Iterator

import numpy as np

from gpuidx._backends.cpu import settings, threads
from gpuidx._backends.cpu.blocks import copy, copy_here
from gpuidx._backends.cpu.engines import engine_for
from gpuidx._backends.cpu.indices import check_indices
from gpuidx._backends.cpu.jobs import Job, lines_of
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import HostArray

_PARTS_PER_THREAD = 4  # so that a thread that is held up leaves its share to the others


def gather(
    indexing: Indexing,
    x: HostArray,
    indices: HostArray,
    fill: HostArray | None,
    out: HostArray,
    mode: ParsedMode,
    fresh: bool,
) -> None:
    if mode.raises and not (fresh and x.nbytes and out.nbytes):
        check_indices(indexing, indices)
    if not out.nbytes:
        return
    filling = np.zeros((), x.dtype) if fill is None else fill
    if not x.size:
        copy(filling, out)
        return
    job, engine = Job(indexing, indices, x, out, mode), engine_for(out.size, indices, x)
    count = 1 if x.dtype.hasobject else threads.worth(job.work_bytes)

    def from_a_copy(strip: Job) -> None:
        compact = np.empty(strip.places.shape, x.dtype)
        copy_here(strip.places, compact)
        engine.gather(strip._replace(places=compact), filling)

    if strips := _column_strips(job):
        threads.each(from_a_copy, strips, count)
    elif count == 1:
        engine.gather(job, filling)
    else:
        parts = _equal_parts(job, _PARTS_PER_THREAD * count)
        threads.each(lambda part: engine.gather(part, filling), parts, count)


def _column_strips(job: Job) -> Iterator[Job] | None:
    """Each read of a column of a large x would miss the cache. A strip of them fits it."""
    is_large = job.places.nbytes > 2 * settings.current.part_bytes
    lines = lines_of(job) if job.is_dense and is_large else None
    if lines and lines.are_columns and lines.in_cache:
        return job.cut(lines.axis, lines.in_cache)
    return None


def _equal_parts(job: Job, count: int) -> Iterator[Job]:
    shape = job.values.shape
    axis = next((axis for axis, extent in enumerate(shape) if extent > 1), None)
    if axis is None or count <= 1:
        yield job
    elif shape[axis] >= count:
        yield from job.cut(axis, -(-shape[axis] // count))
    else:
        for part in job.cut(axis, 1):
            yield from _equal_parts(part, count // shape[axis])
