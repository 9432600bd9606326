"""Segments whose result is wider than x: integers by default, and floats on request."""

import itertools

import numpy as np

from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.options import without_options
from gpuidx.conformance._cases.registry import DEFAULT, INTEGERS, family
from gpuidx.conformance._layouts import LAYOUTS
from gpuidx.conformance._random import Random

_WIDER = (
    *itertools.product(("float16", "bfloat16"), ("float32", "float64")),
    ("float32", "float64"),
)
_FOLDS = (*itertools.product(("add", "mean"), ("exact", "ordered")), ("mul", "ordered"))
_ROWS = {"flat": (), "rows": (2, 5), "wide": (530,)}


def _segments(
    random: Random, dtype: str, reduction: str, row: str, flavor: str | None = None
) -> HostCall:
    lengths = random.below(5, (3 if row == "wide" else 25,))
    lengths[1] = 12 if row == "wide" else 600
    x = (int(lengths.sum()), *_ROWS[row])
    base = builders.reducing(random, x, lengths, dtype, reduction, "drop", flavor=flavor)
    return builders.with_options(without_options(base), fill_value=2**40)


@family(DEFAULT + "total", ("bool", *INTEGERS), ("add", "mean"), ["flat"], ("indexed", "direct"))
@family(DEFAULT + "total", ("bool", "int8", "uint32"), ("add", "mul", "mean"), ["wide"], ["direct"])
@family(DEFAULT + "total", ("bool", "int16", "uint8"), ["mul"], ["flat"], ["indexed"])
def _integers(random: Random, dtype: str, reduction: str, row: str, reading: str) -> HostCall:
    base = _segments(random, dtype, reduction, row)
    return base if reading == "indexed" else builders.with_options(base, indices=None)


@family(DEFAULT + "total/ties", ("int64", "uint64"))
def _ties(random: Random, dtype: str) -> HostCall:
    """Means that lie halfway between two floats, or as near to that as they can."""
    halfway = (random.below(2**30, (40, 1)) * 2**23 + 2**53 + 1) * 2**8
    terms = (halfway + (np.arange(40) % 3 - 1)[:, None] * (np.arange(7) == 0)).astype(dtype)
    if dtype == "int64":
        terms[::2] *= -1
    return call("segment_reduce", terms.reshape(-1), np.arange(41) * 7, reduction="mean")


@family(DEFAULT + "total/pieces", ("add", "mean"), pieces_items=0, least_piece_items=64)
def _pieces(random: Random, reduction: str) -> HostCall:
    return _integers(random, "int32", reduction, "flat", "direct")


@family(DEFAULT + "total/layout", LAYOUTS, ("flat", "rows"))
def _layout(random: Random, layout: str, row: str) -> HostCall:
    return _segments(random, "int16", "mean", row).map_arrays(LAYOUTS[layout])


@family(DEFAULT + "total/out", ("add", "mean"))
def _out(random: Random, reduction: str) -> HostCall:
    base = _segments(random, "uint8", reduction, "rows")
    shape, dtype = (len(base.args[1]) - 1, *_ROWS["rows"]), {"add": "uint64", "mean": "float64"}
    return builders.with_options(base, out=random.bits(shape, dtype[reduction]))


@family("wider", _WIDER, _FOLDS, ["rows"], ["add"])
@family("wider", _WIDER, [("min", "ordered"), ("max", "ordered")], ["rows"], ["special"])
@family("wider", _WIDER, _FOLDS[:1], ["flat"], ("special", "subnormal"))
@family("wider", _WIDER[:1], _FOLDS[:2], ["wide"], ["add"])
def _floats(
    random: Random, dtype: str, wider: str, reduction: str, way: str, row: str, flavor: str
) -> HostCall:
    base = _segments(random, dtype, reduction, row, reduction if flavor == "add" else flavor)
    return builders.with_options(base, dtype=wider, exact=way == "exact", fill_value=0.1)


@family("wider/weighted", _WIDER, ("exact", "ordered"), ("narrow", "wide"))
def _weighted(random: Random, dtype: str, wider: str, way: str, kind: str) -> HostCall:
    base = _floats(random, dtype, wider, "add", way, "rows", "add")
    weights = random.numbers((len(base.args[0]), 2), dtype if kind == "narrow" else wider, "mul")
    return builders.with_options(base, weights=weights)


_REFUSED = {
    "narrower": ("float32", "add", "float16", "dtype must be float32 or float64"),
    "between": ("int8", "add", "int16", "dtype must be int64 or int8"),
    "float_sum": ("int32", "add", "float64", "dtype must be int64 or int32"),
    "integer_max": ("int8", "max", "int64", "dtype must be int8 for"),
    "unknown": ("int8", "add", "large", "dtype must be a dtype"),
}


@family("error/dtype", _REFUSED)
def _refused(random: Random, name: str) -> HostCall:
    dtype, reduction, asked, message = _REFUSED[name]
    base = call(
        "segment_reduce", random.bits((2,), dtype), [0, 2], reduction=reduction, dtype=asked
    )
    return base.raising(TypeError, message)
