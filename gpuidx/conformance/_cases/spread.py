"""Calls whose work is spread over the GPU in tables, strips, pieces or parts, at each threshold."""

import numpy as np

from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.builders import elements, rows, tuples
from gpuidx.conformance._cases.registry import FLOATS, FOLDS, INTEGERS, family
from gpuidx.conformance._cases.sizes import WORDS, around
from gpuidx.conformance._random import Random

_ORDER_FREE = [(d, r) for d, r in FOLDS if d in ("bool", *INTEGERS) or r in ("min", "max")]
_SOME_ORDER_FREE = [("int8", "mean"), ("int64", "add"), ("float16", "min"), ("bool", "mul")]
_SOME_ORDERED = [("float32", "add"), ("float16", "mean"), ("float64", "mul")]


def _scatter(random: Random, geometry: builders.Geometry, dtype: str, reduction: str) -> HostCall:
    fold = None if reduction == "overwrite" else reduction
    base = builders.in_place(builders.scattering(random, geometry, dtype, fold, "drop"))
    return builders.with_options(base, include_self=random.choice((True, False)))


@family("spread/sorted", _ORDER_FREE, (1, 3, 8), [1030], narrow_longest_run=256)
@family("spread/sorted", [(dtype, "overwrite") for dtype in WORDS], (1, 3), [8193], last_mean_run=0)
def _too_many_places_for_tables(
    random: Random, dtype: str, reduction: str, width: int, count: int
) -> HostCall:
    base = _scatter(random, tuples((90, 92, width), (count, 2)), dtype, reduction)
    base.args[1][::2] = 89, 91
    return base


@family("spread/sorted/rows", [fold for fold in FOLDS if fold[0] in FLOATS])
def _rows_too_wide_to_stage(random: Random, dtype: str, reduction: str) -> HostCall:
    return _scatter(random, tuples((15, 20, 17), (1030, 2)), dtype, reduction)


@family("spread/tables/cells", [("uint8", "max")], [1, 2, *around(32, 8192)], [1])
@family("spread/tables/cells", [("int32", "add")], around(5811), [1])  # what fits an H100
@family("spread/tables/row", _SOME_ORDER_FREE, [7], (2, 32, 33))
def _table_size(random: Random, dtype: str, reduction: str, places: int, width: int) -> HostCall:
    return _scatter(random, tuples((1, places, width), (4500, 2)), dtype, reduction)


@family("spread/tables/count", ("add", "mean"), [*around(2048), 70_000])
def _table_count(random: Random, reduction: str, count: int) -> HostCall:
    base = _scatter(random, tuples((2, 5), (count, 2)), "int32", reduction)
    return builders.with_argument(base, 2, 3) if reduction == "add" else base


@family("spread/tables/batches", ("max", "overwrite"), ("rows", "columns"))
def _batched_tables(random: Random, reduction: str, kind: str) -> HostCall:
    if kind == "rows":
        return _scatter(random, elements((3, 9), (3, 8200), axis=1), "float32", reduction)
    return _scatter(random, elements((9, 3), (8200, 3)), "float32", reduction)


@family("spread/overwrite/tables", WORDS, [(40, 8193)])
@family("spread/overwrite/last", WORDS, [(900, 700)])
@family("spread/overwrite/last", ["uint32"], [(40, 8192), (513, 8208), (513, 8209)])
@family("spread/overwrite/last", ["uint8"], [(40_000, 32_768), (40_000, 32_769)])
def _overwrite(random: Random, dtype: str, places: int, count: int) -> HostCall:
    return _scatter(random, tuples((1, places), (count, 2)), dtype, "overwrite")


@family("spread/overwrite/batches", [(2, 257, 40), (150, 300, 1)])
def _batched_overwrite(random: Random, batches: int, count: int, width: int) -> HostCall:
    geometry = tuples((batches, 20, 10, width), (batches, count, 2), batch_dims=1)
    return _scatter(random, geometry, "float32", "overwrite")


@family("spread/overwrite/all", WORDS, ("scalar", "row", "by_batch"), [500])
@family("spread/overwrite/all", ["uint8"], ["scalar"], around(1024))
def _overwrite_with_the_same_row(random: Random, dtype: str, kind: str, count: int) -> HostCall:
    width = 3 if count == 500 else 1
    base = _scatter(random, rows((2, 900, width), (count,), axis=1), dtype, "overwrite")
    updates = base.args[2]
    same = {"scalar": 7, "row": updates[0, 0], "by_batch": updates[:, :1]}
    return builders.with_argument(base, 2, same[kind])


@family("spread/narrow", _SOME_ORDERED, (2, 3, 4, 5, 8, 9), (700, 701))
def _narrow_rows(
    random: Random, dtype: str, reduction: str, width: int, per_hundred: int
) -> HostCall:
    return _scatter(random, tuples((10, 20, width), (2 * per_hundred, 2)), dtype, reduction)


@family("spread/long_runs", _SOME_ORDERED, (1, 9), (447, 448, 449, 3584, 3585, 7200))
def _stages(random: Random, dtype: str, reduction: str, width: int, length: int) -> HostCall:
    base = _scatter(random, tuples((90, 92, width), (length + 1100, 2)), dtype, reduction)
    base.args[1][100 : 100 + length] = 89, 91
    return base


@family("spread/long_runs/many", (9, 5000), rows_longest_run=2, rows_block_words=8)
def _many_long_runs(random: Random, places: int) -> HostCall:
    """More of them than there are blocks, and more marks than a block reads at once."""
    return _scatter(random, rows((places, 9), (9000,)), "float32", "add")


@family(
    "spread/pieces",
    _SOME_ORDER_FREE,
    ("run", "segment", "segments", "decreasing"),
    (1, 11),
    pieces_items=2**12,
    least_piece_items=2**8,
)
def _pieces(random: Random, dtype: str, reduction: str, kind: str, width: int) -> HostCall:
    if kind == "run":
        base = _scatter(random, tuples((90, 92, width), (4500, 2)), dtype, reduction)
        base.args[1][100:2900], base.args[1][3000:] = (3, 3), (89, 91)
        return base
    lengths = np.array([300, 0, 4000, 77]) if kind == "segments" else random.below(3, (99,))
    lengths[2] = 4200
    base = builders.reducing(random, (50, width), lengths, dtype, reduction, "drop")
    if kind == "decreasing":
        base.args[1][40:60:3] = 0, 4000, 1, 2000, 5000, 700, 3000
    return base


@family("spread/segments", _SOME_ORDERED + _SOME_ORDER_FREE[:2], ("among", "pooled"), [128, 129])
@family("spread/segments", _SOME_ORDERED[:1], ("among", "pooled", "decreasing"), [448, 449, 900])
def _long_segments(random: Random, dtype: str, reduction: str, kind: str, length: int) -> HostCall:
    lengths = np.array([length, 0, 2 * length]) if kind == "pooled" else random.below(3, (70,))
    lengths[0 if kind == "pooled" else slice(20, 40, 9)] = length
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    if kind == "decreasing":
        offsets[::7] = offsets[::7][::-1]
    x = random.numbers((int(offsets.max()), 11), dtype, reduction)
    return call("segment_reduce", x, offsets, reduction=reduction, mode="drop", fill_value=5)


@family("spread/segments/strips", (70, 140, 270))
def _strip_width(random: Random, count: int) -> HostCall:
    """One long segment lifts the mean length, so that all have blocks of their own."""
    lengths = random.below(3, (count,))
    x = random.numbers((130 * count, 32), "float32", "add")
    return call("segment_reduce", x, np.concatenate([[0], np.cumsum(lengths)]), mode="drop")


@family("spread/tiles", ("add", "max", "overwrite"), [(30, 1025), (20_000, 2049), (40_000, 4096)])
def _parted_stages(random: Random, reduction: str, places: int, count: int) -> HostCall:
    base = _scatter(random, elements((2, places), (2, count), axis=1), "float32", reduction)
    base.args[1][0, ::3] = places - 1
    return base


@family("spread/exact/few", [(9, 16)], [31, 32, 33, 34, *around(1024)])
@family("spread/exact/tables", [(1709, 1), (1710, 1)], [4097])  # what fits an H100
@family("spread/exact/buckets", [(2048, 1)], (32_768, 32_769))
@family("spread/exact/buckets", [(8200, 1), (8201, 1)], [32_800])
@family("spread/exact/ranges", [(512, 4), (513, 4), (16_384, 1), (16_385, 1)], [4097])
@family("spread/exact/ranges", [(9000, 1)], (32_768, 32_769))
def _exact_thresholds(random: Random, places: int, width: int, count: int) -> HostCall:
    """Half of the updates go to one place, or all where they are very few."""
    base = _scatter(random, rows((places, width), (count,)), "float32", "add")
    base.args[1][:: 1 if count < 99 else 2] = places - 1
    return builders.with_options(base, exact=True)


@family("spread/buckets", [*_SOME_ORDER_FREE, ("uint16", "overwrite")], (8200, 8224))
def _buckets(random: Random, dtype: str, reduction: str, places: int) -> HostCall:
    base = _scatter(random, rows((places,), (33_000,)), dtype, reduction)
    base.args[1][::2] = 4000
    return base


@family("spread/tiles/parts", [1], (True, False), (13_000, 40_000, 60_000), tiles_least_part=2**30)
@family("spread/tiles/parts", [0], (True, False), (13_000, 20_000), tiles_least_part=2**30)
def _lines_in_parts(random: Random, axis: int, copies: bool, places: int) -> HostCall:
    """They are cut only to fit, and the longest would need too many parts."""
    shapes = [shape[:: 1 if axis else -1] for shape in ((3, places), (3, 2000))]
    base = builders.scattering(
        random, elements(shapes[0], shapes[1], axis=axis), "float32", "add", "drop"
    )
    return builders.with_options(base if copies else builders.in_place(base), exact=True)


@family("spread/sort/ranges", (513, 16_384, 16_385), (1, 4097, 32_768, 32_769))
def _key_ranges(random: Random, size: int, count: int) -> HostCall:
    return call("group", random.indices(size, (count,), "pad", "int16"), size, mode="pad")


@family("spread/sort/batches", (3, 4), (512, 513))
def _batch_bits(random: Random, batches: int, places: int) -> HostCall:
    geometry = rows((batches, places, 8), (batches, 1500), axis=1, batch_dims=1)
    return _scatter(random, geometry, "float32", "add")


@family("spread/sort/group", (256, 513), (131_072, 131_073))
def _scanned_chunks(random: Random, size: int, count: int) -> HostCall:
    return call("group", random.indices(size, (count,), "pad", "int16"), size, mode="pad")


@family("spread/sort/wide_keys", ["float64"], narrow_offset_limit=0)
def _wide_keys_and_values(random: Random, dtype: str) -> HostCall:
    return _scatter(random, tuples((30, 30), (5000, 2)), dtype, "add")
