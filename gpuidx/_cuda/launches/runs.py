"""The general scatter: sort the slots by place, then fold each run of equal keys."""

import math
from typing import NamedTuple

from gpuidx import _plan
from gpuidx._cuda.launches.maps import Scatter
from gpuidx._cuda.launches.names import ceil_div, ceil_log2, word_name
from gpuidx._cuda.launches.sort import sort
from gpuidx._cuda.program import Builder
from gpuidx._cuda.structs import THREADS, WARP, Divisor, Nest, SortedScatter, Source, divisor, nest
from gpuidx._layout import contiguous_strides
from gpuidx._plan import Axis

_RUN_BYTES = _ROW_OFFSET_BYTES = 8
_ROWS_SPANS = range(8, 512 + 1)
_MOST_ROWS_IN_A_RUN = 4096  # their offsets must fit shared memory


class FoldFlatArgs(NamedTuple):
    scatter: SortedScatter


class FoldRowsArgs(NamedTuple):
    scatter: SortedScatter
    updates: Source
    row_words: int
    strip_count: Divisor
    strip_words: Divisor
    slots: Nest
    row: Nest


class FoldLongRunsArgs(NamedTuple):
    scatter: SortedScatter
    updates: Source
    carried: int
    span_count: int
    row_items: int
    strip_count: Divisor
    strip_shift: int
    slots: Nest
    row: Nest


def fold_flat(builder: Builder, job: Scatter) -> None:
    """Carry the updates through the sort, which spares reading them back at random."""
    span, longest_run = builder.tuning.flat_span, builder.tuning.flat_longest_run
    scatter = _sorted(builder, job, span, longest_run, carried=True)
    shared_bytes = (span + longest_run) * job.word if job.writing.fold else 0
    blocks = ceil_div(job.slot_count, span)
    builder.launch("fold_flat", (job.fold_name,), blocks, FoldFlatArgs(scatter), shared_bytes)
    _fold_long_runs(builder, job, scatter, carried=True)


def fold_rows(builder: Builder, job: Scatter) -> None:
    row, tuning = job.row(job.word), builder.tuning
    strip_count = ceil_div(_plan.size(row), THREADS)
    strip_words = ceil_div(_plan.size(row), strip_count)
    span = max(_ROWS_SPANS[0], min(tuning.rows_block_words // strip_words, _ROWS_SPANS[-1]))
    # A run may take as long as the rest of the call before it is worth a block to itself.
    affordable = job.slot_count * _plan.size(row) * job.word // tuning.rows_bytes_per_step
    longest_run = max(tuning.rows_longest_run, min(affordable, _MOST_ROWS_IN_A_RUN))
    scatter = _sorted(builder, job, span, longest_run, carried=False)
    args = FoldRowsArgs(
        scatter=scatter,
        updates=job.updates.source,
        row_words=_plan.size(row),
        strip_count=divisor(strip_count),
        strip_words=divisor(strip_words),
        slots=_update_rows(job),
        row=nest(row, 2),
    )
    blocks = ceil_div(job.slot_count, span) * strip_count
    shared_bytes = (span + longest_run) * _ROW_OFFSET_BYTES
    builder.launch("fold_rows", (job.fold_name, word_name(job.word)), blocks, args, shared_bytes)
    _fold_long_runs(builder, job, scatter, carried=False)


def _sorted(
    builder: Builder, job: Scatter, span: int, longest_run: int, carried: bool
) -> SortedScatter:
    # A key counts through the batch axes and the indexed axes, in the order of `out`'s memory.
    batch = [Axis(axis.extent, axis.strides[:1]) for is_batch, axis in job.slots if is_batch]
    components = job.reader.components[: job.reader.component_count]
    axes = batch + [Axis(size, (stride,)) for size, stride in components]
    order = sorted(range(len(axes)), key=lambda a: -abs(axes[a].strides[0]))
    extents = tuple(axes[a].extent for a in order)
    step_of = dict(zip(order, contiguous_strides(extents, 1), strict=True))
    steps = (step_of[a] for a in range(len(axes)))
    slots = [
        Axis(axis.extent, (next(steps) if is_batch else 0, axis.strides[1]))
        for is_batch, axis in job.slots
    ]
    updates = (job.updates.address, job.word) if carried else ()
    reader = job.reader.stepping(*steps)
    keys, payloads = sort(builder, _plan.merged(slots), reader, math.prod(extents), *updates)

    # An overwrite reads only the end of a run, however long.
    sets_aside = job.writing.fold is not None and job.list_length > longest_run
    return SortedScatter(
        out=job.out.address,
        include_self=job.writing.include_self,
        keys=keys,
        payloads=payloads,
        long_runs=builder.scratch(ceil_div(keys.count, span) * _RUN_BYTES) if sets_aside else 0,
        span=span,
        longest_run=longest_run if sets_aside else job.list_length,
        places=nest(_plan.merged(axes[a] for a in order), 1),
    )


def _fold_long_runs(builder: Builder, job: Scatter, scatter: SortedScatter, carried: bool) -> None:
    fold = job.writing.fold
    if fold is None or scatter.long_runs == 0:
        return
    row = job.row(fold.part_size)
    strip_items = min(WARP, max(1, builder.tuning.long_run_strip_bytes // fold.part_size))
    strip_shift = ceil_log2(min(_plan.size(row), strip_items))
    strip_count = ceil_div(_plan.size(row), 1 << strip_shift)
    span_count = ceil_div(job.slot_count, scatter.span)
    args = FoldLongRunsArgs(
        scatter=scatter,
        updates=job.updates.source,
        carried=carried,
        span_count=span_count,
        row_items=_plan.size(row),
        strip_count=divisor(strip_count),
        strip_shift=strip_shift,
        slots=_update_rows(job),
        row=nest(row, 2),
    )
    blocks = min(span_count, ceil_div(builder.enough_blocks, strip_count)) * strip_count
    builder.launch("fold_long_runs", (job.fold_name,), blocks, args, threads=WARP + THREADS)


def _update_rows(job: Scatter) -> Nest:
    return nest(_plan.only((axis for _, axis in job.slots), 2), 1)
