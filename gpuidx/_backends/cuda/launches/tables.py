"""fold_tables and merge_tables: two launches for an order-free fold into few places."""

from typing import NamedTuple

from gpuidx._backends import index_maps
from gpuidx._backends.cuda.arrays import WIDEST_WORD
from gpuidx._backends.cuda.launch_plan import Builder
from gpuidx._backends.cuda.launches import numbering
from gpuidx._backends.cuda.launches.maps import ScatterMap
from gpuidx._backends.cuda.launches.sizes import (
    ceil_div,
    ceil_log2,
    is_order_free,
    mark_size,
    round_up,
    state_size,
)
from gpuidx._backends.cuda.structs import (
    THREADS,
    WARP,
    Indices,
    Nest,
    Pointer,
    Source,
    Tables,
    nest,
)
from gpuidx._backends.fold_names import word_name

_WARPS = THREADS // WARP
_ROUND_ITEMS = 8 * THREADS
_COUNT_BYTES = 4
_MOST_ITEMS = 2**31 - 1


class FoldTablesArgs(NamedTuple):
    updates: Source
    item_count: int
    cell_bits: int
    marks_at: int
    tables: Tables
    indices: Indices
    items: Nest


class MergeTablesArgs(NamedTuple):
    out: Pointer
    include_self: int
    tables: Tables
    cells: Nest


class WarpTable(NamedTuple):
    fold_name: str
    word: int
    cell_count: int
    state_size: int
    marks_at: int
    shared_bytes: int  # for those of all a block's warps


def table_of(builder: Builder, job: ScatterMap) -> WarpTable | None:
    """Give None for a scatter that the kernels cannot run, or that has too many places."""
    fold, tuning = job.writing.fold, builder.tuning
    word = min(job.item_word, 8)
    row_items = index_maps.size(job.row(word))
    cells = index_maps.size(job.batch) * numbering.places_per_list(job) * row_items
    if (
        (fold and not is_order_free(fold))
        or not 0 < cells <= tuning.table_cells
        or row_items > tuning.table_row_items
        or job.slot_count * row_items > _MOST_ITEMS
    ):
        return None
    name = job.fold_name if fold else f"Latest<{word_name(word)}>"
    size = state_size(fold) if fold else 2 * max(4, word)
    marks_at = round_up(_WARPS * cells * size, WIDEST_WORD)
    table = WarpTable(
        name, word, cells, size, marks_at, marks_at + _WARPS * cells * mark_size(fold)
    )
    return table if table.shared_bytes <= builder.hardware.shared_bytes else None


def fold_tables(builder: Builder, job: ScatterMap, table: WarpTable) -> None:
    row = [(True, axis) for axis in job.window.in_words(table.word)]
    numbers = numbering.in_memory_order(job.slots + row, job.reader)
    items, cells, hardware = index_maps.size(numbers.loop), table.cell_count, builder.hardware
    resident = min(
        builder.tuning.table_blocks_per_multiprocessor, hardware.shared_bytes // table.shared_bytes
    )
    blocks = min(
        resident * hardware.multiprocessors,
        ceil_div(items, _ROUND_ITEMS),
        builder.tuning.table_scratch_bytes // (cells * (table.state_size + _COUNT_BYTES)),
    )
    states, counts = (builder.scratch(blocks * cells * n) for n in (table.state_size, _COUNT_BYTES))
    tables = Tables(states, counts, blocks, cells)
    folding = FoldTablesArgs(
        updates=job.updates.source,
        item_count=items,
        cell_bits=ceil_log2(cells),
        marks_at=table.marks_at,
        tables=tables,
        indices=numbers.reader,
        items=nest(index_maps.merged(numbers.loop), 3),
    )
    builder.launch("fold_tables", (table.fold_name,), blocks, folding, table.shared_bytes)
    places = nest(numbers.places, 1)
    merging = MergeTablesArgs(job.out.address, job.writing.include_self, tables, places)
    builder.launch("merge_tables", (table.fold_name,), ceil_div(cells, _WARPS), merging)
