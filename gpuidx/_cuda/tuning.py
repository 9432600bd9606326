"""Every number that decides which kernel runs and how. None of them changes a result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace


@dataclass(frozen=True, eq=False)
class Hardware:
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for


@dataclass(frozen=True, eq=False)
class Tuning:
    # Moves
    narrow_offset_limit: int = 2**31 - 2**16  # below it, offsets and counts take 32 bits
    unaligned_row_bytes: int = 512  # gather_unaligned takes rows this long, 16 at least
    transpose_extent: int = 16  # transpose takes axes this long

    # scatter_few
    few_always: int = 256  # lists this short, however many
    few_longest: int = 1024  # and up to this long, 1024 at most,
    few_comparisons: int = 2**25  # while all their teams compare no more pairs than this
    few_scan_steps: int = 8  # a team grows until it scans its list in this many ballots
    few_bytes_per_index: int = 16  # a block of wide rows moves this much for each index it reads

    # scatter_tiles
    tiles_row_bytes: int = 32  # rows narrower than this
    tiles_many_lines: int = 512  # with this many lines,
    tiles_short_list: int = 4096  # or lists this short;
    tiles_places_per_update: int = 32  # in place, lines no more sparsely written than this
    tile_bytes: int = 32 * 1024  # shared memory that a tile aims for

    # The radix sort
    digit_bits: int = 9  # at most
    most_chunks: int = 1024

    # Folding sorted runs
    rows_block_words: int = 2048  # words of updates that a block of fold_rows aims for
    rows_longest_run: int = 256  # longer runs go to fold_long_runs,
    rows_bytes_per_step: int = 2**18  # unless the call moves this much for each of their slots
    flat_span: int = 2048  # slots for a block of fold_flat, 2048 at most
    flat_longest_run: int = 2048
    long_run_strip_bytes: int = 32  # a hot row is split among blocks in strips this wide

    # segment_reduce
    segment_strip_words: int = 32
    longest_segment: int = 64  # a longer one that dwarfs its neighbours is loaded by its block

    blocks_per_multiprocessor: int = 4  # what counts as enough blocks to fill the device


current = Tuning()


@contextmanager
def override(**numbers: int) -> Iterator[None]:
    """Change numbers for all threads for a while, to force a kernel or to sweep them."""
    global current
    previous, current = current, replace(current, **numbers) if numbers else current
    try:
        yield
    finally:
        current = previous
