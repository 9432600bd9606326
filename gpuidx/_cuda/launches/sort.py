"""The stable radix sort of slots by the place that each names, and `group` on top of it."""

from typing import NamedTuple

from gpuidx import _plan
from gpuidx._cuda.launches.names import ceil_div, word_name
from gpuidx._cuda.program import OFFSETS, OUT, Builder, Operand
from gpuidx._cuda.structs import THREADS, Indices, Nest, Pointer, RadixPass, SortedKeys, nest
from gpuidx._plan import Axes

TILE_KEYS = 16 * THREADS
SCAN_DIGITS = 8
_POSITION_BYTES = _COUNT_BYTES = 4


class MakeKeysArgs(NamedTuple):
    keys: Pointer
    radix: RadixPass
    ignored_key: int
    indices: Indices
    slots: Nest


class RadixCountArgs(NamedTuple):
    keys: Pointer
    radix: RadixPass


class RadixScanArgs(NamedTuple):
    totals: Pointer
    chunk_count: int
    radix: RadixPass


class RadixMoveArgs(NamedTuple):
    keys: Pointer
    payloads: Pointer
    sorted_keys: Pointer
    sorted_payloads: Pointer
    totals: Pointer
    radix: RadixPass


class FinishGroupsArgs(NamedTuple):
    keys: Pointer
    positions: Pointer
    key_count: int
    group_count: int
    order: Pointer
    offsets: Pointer


def sort(
    builder: Builder,
    slots: Axes,
    reader: Indices,
    place_count: int,
    payloads: Pointer = 0,
    payload_size: int = _POSITION_BYTES,
) -> tuple[SortedKeys, Pointer]:
    """Give the sorted keys, and the payloads that went with them: by default, their positions.

    `slots` has the strides of the keys and of the indices, and `reader` steps through keys.
    """
    count = _plan.size(slots)
    key_bits = max(1, place_count.bit_length())  # `place_count` is the key of ignored slots
    wide = place_count >= builder.tuning.narrow_offset_limit
    key_size = 8 if wide else 4
    key_type = word_name(key_size)
    pass_count = ceil_div(key_bits, builder.tuning.digit_bits)
    widths = [(key_bits + number) // pass_count for number in range(pass_count)]
    chunk_keys = ceil_div(count, TILE_KEYS * builder.tuning.most_chunks) * TILE_KEYS
    chunks = ceil_div(count, chunk_keys)

    keys, sorted_keys = (builder.scratch(count * key_size) for _ in range(2))
    payload_buffers = [builder.scratch(count * payload_size) for _ in range(min(2, pass_count))]
    counts = builder.scratch(chunks * _COUNT_BYTES << max(widths))
    totals = builder.scratch(_COUNT_BYTES << max(widths))
    for number, bits in enumerate(widths):
        radix = RadixPass(count, chunk_keys, sum(widths[:number]), bits, counts)
        if number:
            builder.launch("radix_count", (key_type,), chunks, RadixCountArgs(keys, radix))
        else:
            making = MakeKeysArgs(keys, radix, place_count, reader, nest(slots, 2))
            builder.launch("make_keys", (key_type,), chunks, making, file="radix_count")
        scanning = RadixScanArgs(totals, chunks, radix)
        builder.launch("radix_scan", (SCAN_DIGITS,), ceil_div(1 << bits, SCAN_DIGITS), scanning)
        sorted_payloads = payload_buffers[number % 2]
        moving = RadixMoveArgs(keys, payloads, sorted_keys, sorted_payloads, totals, radix)
        builder.launch("radix_move", (key_type, word_name(payload_size)), chunks, moving)
        keys, sorted_keys, payloads = sorted_keys, keys, sorted_payloads
    return SortedKeys(keys, wide, count, place_count), payloads


def group(builder: Builder, index: Operand, reader: Indices, size: int) -> None:
    keys = SortedKeys(0, False, 0, size)
    positions: Pointer = 0
    if index.size:
        slots = _plan.merged(_plan.axes_of(index.shape, (0,) * len(index.shape), index.strides))
        keys, positions = sort(builder, slots, reader.stepping(1), size)
    args = FinishGroupsArgs(keys.data, positions, index.size, size, OUT, OFFSETS)
    blocks = ceil_div(max(index.size, size + 1), THREADS)
    builder.launch("finish_groups", ("u64" if keys.wide else "u32",), blocks, args)
