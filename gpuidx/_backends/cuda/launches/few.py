"""scatter_few: one launch for short lists of indices."""

from typing import NamedTuple

from gpuidx._backends import index_maps
from gpuidx._backends.cuda.launch_plan import Builder
from gpuidx._backends.cuda.launches.maps import ScatterMap
from gpuidx._backends.cuda.launches.sizes import ceil_div, ceil_log2
from gpuidx._backends.cuda.structs import (
    THREADS,
    WARP,
    Divisor,
    Indices,
    Nest,
    Pointer,
    Source,
    divisor,
    nest,
)
from gpuidx._backends.cuda.tuning import Tuning
from gpuidx._backends.fold_names import word_name

_RESOLVED_SLOT_BYTES = 16


class ScatterFewArgs(NamedTuple):
    out: Pointer
    updates: Source
    include_self: int
    slot_count: int
    list_length: Divisor
    row_words: int
    slots_per_block: int
    blocks_per_row: Divisor
    teams_per_slot: Divisor
    team_shift: int
    indices: Indices
    slots: Nest
    row: Nest


def comparisons(tuning: Tuning, job: ScatterMap) -> int:
    """Every team compares its slot's place with the whole list."""
    teams_per_row = ceil_div(index_maps.size(job.row(job.word)), 1 << _team_shift(tuning, job))
    return job.slot_count * teams_per_row * job.list_length


def scatter_few(builder: Builder, job: ScatterMap) -> None:
    row, length = job.row(job.word), job.list_length
    team_shift = _team_shift(builder.tuning, job)
    teams_per_row = ceil_div(index_maps.size(row), 1 << team_shift)
    teams_per_slot = min(teams_per_row, THREADS >> team_shift)
    blocks_per_row = ceil_div(teams_per_row, teams_per_slot)
    slots_per_block = (THREADS >> team_shift) // teams_per_slot
    if index_maps.size(row) >= WARP:
        # Each block reads the whole list, which must not outweigh its rows.
        strip_bytes = (teams_per_slot << team_shift) * job.word
        enough = ceil_div(length * builder.tuning.few_bytes_per_index, strip_bytes)
        slots_per_block = max(slots_per_block, min(enough, WARP))
    args = ScatterFewArgs(
        out=job.out.address,
        updates=job.updates.source,
        include_self=job.writing.include_self,
        slot_count=job.slot_count,
        list_length=divisor(length),
        row_words=index_maps.size(row),
        slots_per_block=slots_per_block,
        blocks_per_row=divisor(blocks_per_row),
        teams_per_slot=divisor(teams_per_slot),
        team_shift=team_shift,
        indices=job.reader,
        slots=nest(index_maps.merged(job.batch + job.listed), 3),
        row=nest(row, 2),
    )
    lists_per_block = ceil_div(slots_per_block - 1, length) + 1
    shared_bytes = min(job.slot_count, lists_per_block * length) * _RESOLVED_SLOT_BYTES
    blocks = ceil_div(job.slot_count, slots_per_block) * blocks_per_row
    builder.launch("scatter_few", (job.fold_name, word_name(job.word)), blocks, args, shared_bytes)


def _team_shift(tuning: Tuning, job: ScatterMap) -> int:
    scanners = ceil_div(job.list_length, tuning.few_scan_steps)
    return ceil_log2(min(WARP, max(index_maps.size(job.row(job.word)), scanners)))
