"""Exact sums and means of values that are hard to round, in shapes that take each path."""

import itertools

import numpy as np

from gpuidx._rules.types import HostArray, Shape
from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.registry import COMPLEX, FLOATS, INTEGERS, family
from gpuidx.conformance._hard_sums import KINDS, hard_sums
from gpuidx.conformance._layouts import WRITABLE
from gpuidx.conformance._random import Random

_FLOAT_FOLDS = list(itertools.product(FLOATS, ("add", "mean")))
_FOLDS = [
    *_FLOAT_FOLDS,
    *itertools.product(COMPLEX, ["add"]),
    *itertools.product(("int32", "int64", "uint32", "uint64"), ["mean"]),
]
_SOME_FOLDS = [("float32", "add"), ("float64", "mean")]
# Sends a small call to the sort, or to buckets.
_UNTILED = {"tiles_row_bytes": 0, "few_folded": 0, "table_cells": 0}

# How many values each place gets, how many places there are, and the shape of a row.
_SHAPES = {
    "rows": (8, 6, (37,)),
    "flat": (40, 104, ()),
    "long_runs": (530, 1, (19,)),
}


def _scatter(
    random: Random, dtype: str, reduction: str, kind: str, length: int, places: int, row: Shape
) -> HostCall:
    """The updates come shuffled, with some that are ignored, and the last place gets none."""
    values = hard_sums(random, dtype, kind, reduction, [length, places + 1, *row])
    include_self = random.choice((True, False))
    updates = values[int(include_self) :].reshape(-1, *row)
    indices = np.arange(len(updates)) % (places + 1)
    indices[indices == places] = -1
    order = np.argsort(random.bits(indices.shape, "uint32"), kind="stable")
    options = {"reduction": reduction, "include_self": include_self, "exact": True, "mode": "pad"}
    return call("scatter", values[0].copy(), indices[order], updates[order], **options)


def _segments(
    random: Random, dtype: str, reduction: str, lengths: list[int], row: Shape, kind: str = "mixed"
) -> HostCall:
    """Every segment ends with an index that is ignored, and one has nothing else."""
    drawn: dict[int, HostArray] = {
        n: hard_sums(random, dtype, kind, reduction, [n, lengths.count(n), *row])
        for n in sorted(set(lengths))
    }
    x = np.concatenate([drawn[n][:, lengths[:s].count(n)] for s, n in enumerate(lengths)])
    ends = np.cumsum([0, *lengths])
    indices, offsets = np.insert(np.arange(len(x)), ends, -1), ends + np.arange(len(ends)) + 1
    options = {"reduction": reduction, "exact": True, "mode": "pad", "fill_value": 7}
    return call("segment_reduce", x, np.append(0, offsets), indices=indices, **options)


@family("exact", _FOLDS, _SHAPES)
@family("exact", [("bool", "add"), *itertools.product(INTEGERS[:2], ("add", "mean"))], ["rows"])
def _paths(random: Random, dtype: str, reduction: str, path: str) -> HostCall:
    return _scatter(random, dtype, reduction, "mixed", *_SHAPES[path])


@family("exact", _FLOAT_FOLDS, KINDS)
def _kinds(random: Random, dtype: str, reduction: str, kind: str) -> HostCall:
    return _scatter(random, dtype, reduction, kind, 10, 30, (3,))


@family("exact", _FOLDS, ["segments"], (1, 5))
def _segment_paths(random: Random, dtype: str, reduction: str, _: str, width: int) -> HostCall:
    return _segments(random, dtype, reduction, [8] * 9 + [600] + [10] * 9, (width,))


@family("exact", _SOME_FOLDS, ["pooled"], [(600, 18), (8, 530)])
def _few_segments(
    random: Random, dtype: str, reduction: str, _: str, length: int, width: int
) -> HostCall:
    """Longer than the CPU takes at once, or wider."""
    x = hard_sums(random, dtype, "mixed", reduction, [length, width])
    return call("segment_reduce", x, [0, length], reduction=reduction, exact=True)


@family("exact/teams", _SOME_FOLDS, [(16, 1), (18, 1), (258, 1), (34, 15), (34, 16), (8, 530)])
def _teams(random: Random, dtype: str, reduction: str, length: int, width: int) -> HostCall:
    return _scatter(random, dtype, reduction, "mixed", length, 1 if width > 99 else 5, (width,))


@family("exact/unsorted/vectors", _FOLDS, [(8, 6, 16), (40, 3, 16)])
@family("exact/unsorted/tile", _FOLDS, [(8, 40, 1)])
@family("exact/unsorted/parts", _SOME_FOLDS, [(8, 254, 1), (8, 255, 1), (8, 140, 3), (8, 300, 3)])
@family("exact/unsorted/tables", _SOME_FOLDS, [(4200, 1, 1), (130, 33, 3)])
@family(
    "exact/unsorted/buckets",
    _FOLDS,
    [(20, 70, 1)],
    **_UNTILED,
    buckets_least_slots=0,
    least_piece_items=256,
)
@family("exact/sorted/vectors", _FOLDS, [(8, 9, 16)], **_UNTILED)
@family("exact/sorted/long", _FOLDS, [(300, 1, 3)], **_UNTILED, narrow_longest_run=64)
@family("exact/sorted/narrow", _SOME_FOLDS, [(8, 300, 1), (70, 5, 3)], **_UNTILED)
@family(
    "exact/sorted/carried",
    _SOME_FOLDS,
    [(8, 530, 1)],
    **_UNTILED,
    ranges_slots=0,
    block_sort_keys=0,
)
def _read_again(
    random: Random, dtype: str, reduction: str, length: int, places: int, width: int
) -> HostCall:
    return _scatter(random, dtype, reduction, "mixed", length, places, (width,))


@family("exact/segments/vectors", _FLOAT_FOLDS)
def _vector_segments(random: Random, dtype: str, reduction: str) -> HostCall:
    return _segments(random, dtype, reduction, [8] * 5 + [10] * 5, (16,))


@family(
    "exact/pieces",
    [*_SOME_FOLDS, ("int64", "mean")],
    ("run", "segment"),
    ("ordinary", "cancelling", "ties"),
    pieces_items=2**10,
    least_piece_items=2**8,
    narrow_longest_run=8,
    **_UNTILED,
)
def _pieces(random: Random, dtype: str, reduction: str, path: str, kind: str) -> HostCall:
    if path == "run":
        return _scatter(random, dtype, reduction, kind, 700, 1, (3,))
    return _segments(random, dtype, reduction, [8, 700], (3,), kind)


@family(
    "exact/weighted",
    [*zip(FLOATS, FLOATS, strict=True), *itertools.product(FLOATS[:2], ["float32"])],
    (1, 4, 8),
    ("ones", "mul", "special"),
)
def _weighted(random: Random, dtype: str, weight: str, width: int, flavor: str) -> HostCall:
    base = _segments(random, dtype, "add", [8] * 9 + [140], (2, width))
    indices = base.kwargs["indices"]
    weights = random.numbers((len(indices), 2), weight, "special" if flavor == "special" else "mul")
    if flavor == "ones":
        weights[...] = 1  # which leaves the sums as hard as they were
    weights[indices < 0] = np.nan
    return builders.with_options(base, weights=weights)


@family("exact/layout", _SOME_FOLDS, WRITABLE, ("scatter", "segment_reduce"))
def _layouts(random: Random, dtype: str, reduction: str, layout: str, function: str) -> HostCall:
    if function == "scatter":
        base = builders.in_place(_scatter(random, dtype, reduction, "mixed", 8, 4, (2, 9)))
    else:
        base = builders.with_out(random, _segments(random, dtype, reduction, [8] * 4, (2, 9)))
    return base.map_arrays(WRITABLE[layout])


@family("exact/operator", builders.SCATTERS, _SOME_FOLDS, ("array", "scalar"))
def _operators(random: Random, function: str, dtype: str, reduction: str, updates: str) -> HostCall:
    base = builders.typical(random, function, dtype, "drop", reduction=reduction)
    base = builders.with_argument(base, 2, 0.1) if updates == "scalar" else base
    return builders.with_options(base, exact=True)


@family("exact/ignored", ("scatter", "segment_reduce"), ("mul", "min", "max"), (True, False))
@family("exact/ignored", builders.SCATTERS, [None], (True, False))
def _other_reduction(random: Random, function: str, reduction: str | None, exact: bool) -> HostCall:
    base = builders.typical(random, function, reduction=reduction)
    return builders.with_options(base, exact=exact)


@family("error/exact/mean", ("scatter", "segment_reduce"), ("bool", "complex64"))
def _no_mean(random: Random, function: str, dtype: str) -> HostCall:
    base = builders.typical(random, function, dtype, reduction="mean")
    return builders.with_options(base, exact=True).raising(TypeError, "'mean' is not defined")


@family("error/exact/flag", ("scatter", "segment_reduce"), (1, None, "no"))
def _no_flag(random: Random, function: str, value: object) -> HostCall:
    base = builders.with_options(builders.typical(random, function, reduction="add"), exact=value)
    return base.raising(ValueError, "exact must be True or False")


@family("error/exact/index", ("fresh", "in_place"))
def _bad_index(random: Random, target: str) -> HostCall:
    base = builders.with_options(builders.typical(random, "scatter", reduction="add"), exact=True)
    base.args[1][1, 4] = 6
    base = builders.in_place(base) if target == "in_place" else base
    return base.raising(IndexError, "indices[1, 4] is 6")
