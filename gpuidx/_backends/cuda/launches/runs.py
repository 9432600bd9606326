"""The general scatter: sort the slots by place, then fold each run of equal keys."""

from typing import NamedTuple

from gpuidx._backends import index_maps
from gpuidx._backends.cuda.launch_plan import Builder
from gpuidx._backends.cuda.launches import numbering
from gpuidx._backends.cuda.launches.long_folds import pieces_of, strips_of
from gpuidx._backends.cuda.launches.maps import ScatterMap
from gpuidx._backends.cuda.launches.numbering import Numbering
from gpuidx._backends.cuda.launches.sizes import ceil_div, ceil_log2, round_up
from gpuidx._backends.cuda.launches.sort import Sorting, sort
from gpuidx._backends.cuda.structs import (
    THREADS,
    WARP,
    Divisor,
    LongRuns,
    Pieces,
    SortedScatter,
    Strips,
    divisor,
    nest,
)
from gpuidx._backends.fold_names import word_name
from gpuidx._rules.dtypes import Fold

_RUN_BYTES = _ROW_OFFSET_BYTES = 8
_MARKS_PER_LOAD = 16
_MOST_ROWS_IN_A_RUN = 4096  # their offsets must fit shared memory


class FoldNarrowArgs(NamedTuple):
    scatter: SortedScatter
    row_items: Divisor
    pitch: int


class FoldRowsArgs(NamedTuple):
    scatter: SortedScatter
    row_words: int
    strip_count: Divisor
    strip_words: Divisor


class FoldLongRunsArgs(NamedTuple):
    scatter: SortedScatter
    strips: Strips
    pieces: Pieces
    folds_pieces: int
    divides: int


class SumRunsArgs(NamedTuple):
    scatter: SortedScatter
    row_items: int
    strip_count: Divisor
    strip_items: Divisor
    team_shift: int
    divides: int


def mean_run(job: ScatterMap) -> int:
    """The length of a run if the indices are spread evenly."""
    return ceil_div(job.list_length, max(1, numbering.places_per_list(job)))


def fold_narrow(builder: Builder, job: ScatterMap) -> None:
    tuning, word = builder.tuning, job.item_word
    row_items = index_maps.size(job.row(word))
    room = max(tuning.least_span, tuning.narrow_stage_bytes // (2 * row_items * word))
    span, longest_run = min(tuning.narrow_span, room), min(tuning.narrow_longest_run, room)
    scatter = _sorted(builder, job, word, span, longest_run)
    # What is added spreads neighbouring columns over the banks.
    pitch = round_up(span + longest_run, WARP) + round_up(ceil_div(WARP, row_items), 4)
    args = FoldNarrowArgs(scatter, divisor(row_items), pitch)
    shared_bytes = row_items * pitch * word if job.writing.fold else 0
    blocks = ceil_div(job.slot_count, span)
    builder.launch("fold_narrow", (job.fold_name,), blocks, args, shared_bytes)
    _fold_long_runs(builder, job, scatter)


def fold_rows(builder: Builder, job: ScatterMap) -> None:
    row_words, tuning = index_maps.size(job.row(job.word)), builder.tuning
    strip_count = ceil_div(row_words, THREADS)
    strip_words = ceil_div(row_words, strip_count)
    # A span holds a run for each thread, as far as the blocks stay many.
    busy = min(THREADS * mean_run(job), job.slot_count * row_words // builder.enough_blocks)
    span = max(tuning.rows_block_words, busy) // strip_words
    span = max(tuning.least_span, min(span, tuning.rows_span))
    # A run may take as long as the rest of the call before it is worth a block to itself.
    affordable = job.slot_count * row_words * job.word // tuning.rows_bytes_per_step
    longest_run = max(tuning.rows_longest_run, min(affordable, _MOST_ROWS_IN_A_RUN))
    scatter = _sorted(builder, job, job.word, span, longest_run)
    args = FoldRowsArgs(scatter, row_words, divisor(strip_count), divisor(strip_words))
    blocks = ceil_div(job.slot_count, span) * strip_count
    shared_bytes = (span + longest_run) * _ROW_OFFSET_BYTES
    builder.launch("fold_rows", (job.fold_name, word_name(job.word)), blocks, args, shared_bytes)
    _fold_long_runs(builder, job, scatter)


def sum_runs(builder: Builder, job: ScatterMap, fold: Fold) -> None:
    row_items, tuning = index_maps.size(job.row(fold.part_size)), builder.tuning
    strip_count = ceil_div(row_items, THREADS)
    strip_items = ceil_div(row_items, strip_count)
    # The lanes that a narrow row leaves idle share its terms.
    lanes = min(ceil_div(WARP, row_items), ceil_div(mean_run(job), tuning.sums_lane_terms))
    team_shift = ceil_log2(lanes)
    span = min(tuning.sums_span, job.slot_count // ceil_div(builder.enough_blocks, strip_count))
    span = max(tuning.least_span, min(tuning.sums_span, THREADS // strip_items), span)
    scatter = _sorted(builder, job, fold.part_size, span, tuning.rows_longest_run << team_shift)
    strips = divisor(strip_count), divisor(strip_items)
    args = SumRunsArgs(scatter, row_items, *strips, team_shift, fold.reduction == "mean")
    builder.launch("sum_runs", (job.fold_name,), ceil_div(job.slot_count, span) * strip_count, args)
    _fold_long_runs(builder, job, scatter)


def _sorted(builder: Builder, job: ScatterMap, word: int, span: int, longest: int) -> SortedScatter:
    numbers = _cheapest_numbering(builder, job)
    sorting = _sorting(numbers)
    # Carrying the updates through the sort spares reading them back at random.
    if job.has_dense_scalar_rows and not sorting.fits_a_block(builder.tuning):
        sorting = sorting._replace(carried=job.updates, carried_size=word)
    keys, payloads = sort(builder, sorting)
    # An overwrite reads only the end of a run, however long.
    if job.writing.fold and job.list_length > longest:
        probes = round_up(ceil_div(keys.count, longest), _MARKS_PER_LOAD)
        marks, runs = builder.scratch(probes), builder.scratch(probes * _RUN_BYTES)
        long_runs = LongRuns(marks, runs, probes, divisor(longest))
    else:
        long_runs = LongRuns(0, 0, 0, divisor(job.list_length))
    return SortedScatter(
        out=job.out.address,
        updates=job.updates.source,
        include_self=job.writing.include_self,
        keys=keys,
        payloads=payloads,
        carried=sorting.carried is not None,
        span=span,
        long_runs=long_runs,
        places=nest(numbers.places, 1),
        slots=nest(index_maps.only(numbers.loop, 2), 1),
        row=nest(job.row(word), 2),
    )


def _cheapest_numbering(builder: Builder, job: ScatterMap) -> Numbering:
    choices = [numbering.in_memory_order(job.slots, job.reader)]
    # Narrow rows are better written in the order of memory.
    if len(job.batch) == 1 and job.row_bytes >= builder.tuning.narrow_row_bytes:
        choices += [] if job.has_dense_scalar_rows else [numbering.with_batch_lowest(job)]
    return min(choices, key=lambda numbers: len(_sorting(numbers).digits(builder.tuning)))


def _sorting(numbers: Numbering) -> Sorting:
    slots = index_maps.only(numbers.loop, 0, 1)
    return Sorting(slots, numbers.reader, numbers.count, numbers.batch_bits)


def _fold_long_runs(builder: Builder, job: ScatterMap, scatter: SortedScatter) -> None:
    fold = job.writing.fold
    if fold is None or scatter.long_runs.marks == 0:
        return
    row = job.row(fold.part_size)
    strips = strips_of(fold, index_maps.size(row), builder.tuning.long_strip_bytes)
    pieces, piece_blocks = pieces_of(builder, fold, strips, job.slot_count)
    by_item, divides = scatter._replace(row=nest(row, 2)), fold.reduction == "mean"
    args = FoldLongRunsArgs(by_item, strips, pieces, folds_pieces=False, divides=divides)
    if piece_blocks:
        ahead = args._replace(folds_pieces=True)
        builder.launch("fold_long_runs", (job.fold_name,), piece_blocks, ahead)
    most_runs = job.slot_count // scatter.long_runs.longest.value
    groups = min(most_runs, ceil_div(builder.enough_blocks, strips.count.value))
    builder.launch("fold_long_runs", (job.fold_name,), groups * strips.count.value, args)
