"""The rows that hold each segment's extremes, and segments of a fixed size."""

import numpy as np

from gpuidx._rules.types import HostArray, Shape
from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.registry import ALL_MODES, FLOATS, INTEGERS, family
from gpuidx.conformance._layouts import LAYOUTS
from gpuidx.conformance._random import Random

_EXTREMES = ("segment_argmax", "segment_argmin")


def _finding(
    random: Random, function: str, x: Shape, lengths: HostArray, dtype: str, mode: str = "drop"
) -> HostCall:
    flavor = "special" if dtype in FLOATS else None
    base = builders.reducing(random, x, lengths, dtype, "max", mode, flavor=flavor)
    return call(function, *base.args, indices=base.kwargs["indices"], mode=mode)


@family("extreme", _EXTREMES, ("bool", *INTEGERS, *FLOATS), ["drop"])
@family("extreme", _EXTREMES[:1], ["int8"], ("raise", *ALL_MODES[2:]))
def _dtype(random: Random, function: str, dtype: str, mode: str) -> HostCall:
    return _finding(random, function, (30, 2, 5), random.below(7, (20,)), dtype, mode)


@family("extreme/identity", _EXTREMES, ("int8", "uint64", "bool"))
def _identity(random: Random, function: str, dtype: str) -> HostCall:
    """The worst value that there is still wins a segment that holds nothing else."""
    limits = (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return call(function, np.array(limits, dtype).repeat(2), [0, 2, 2, 4])


@family("extreme/long", ("among_short", "pooled"), (1, 40), ("indexed", "plain"))
@family("extreme/pieces", ["among_short"], (1, 3), ["plain"], pieces_items=0, least_piece_items=64)
def _long(random: Random, shape: str, width: int, reading: str) -> HostCall:
    lengths = np.array([700, 900] if shape == "pooled" else [2] * 150 + [1500] + [0, 3] * 30)
    base = _finding(random, "segment_argmax", (int(lengths.sum()), width), lengths, "int8")
    return base if reading == "indexed" else base._replace(kwargs={})


@family("extreme/shape", ("wide", "no_columns", "no_segments", "clamped"))
def _shape(random: Random, name: str) -> HostCall:
    x = random.bits((6, {"wide": 600, "no_columns": 0}.get(name, 2)), "int16")
    offsets = {"no_segments": [0], "clamped": [-3, 4, 1, 99]}.get(name, [0, 1, 6])
    return call("segment_argmin", x, offsets, mode="drop")


@family("extreme/layout", LAYOUTS)
def _layout(random: Random, layout: str) -> HostCall:
    return _dtype(random, "segment_argmin", "float32", "drop").map_arrays(LAYOUTS[layout])


_FIXED = {"bags": (9, 5), "one": (1, 6), "of_one": (6, 1), "none": (0, 3), "empty": (4, 0)}


@family("fixed", ("segment_reduce", *_EXTREMES), _FIXED, ("raise", "pad"))
@family("fixed", ["weighted"], _FIXED, ["wrap"])
def _fixed(random: Random, function: str, name: str, mode: str) -> HostCall:
    x, indices = random.numbers((8, 2, 3), "float32"), random.indices(8, _FIXED[name], mode)
    if function != "weighted":
        return call(function, x, None, indices=indices, mode=mode)
    weights = random.numbers((*indices.shape, 2), "float32")
    return call("segment_reduce", x, None, indices=indices, weights=weights, mode=mode)


@family("fixed/layout", LAYOUTS)
def _fixed_layout(random: Random, layout: str) -> HostCall:
    return _fixed(random, "weighted", "bags", "drop").map_arrays(LAYOUTS[layout])


@family("error/segments", ("segment_reduce", "segment_argmax"), ("none", "1d", "index", "offset"))
def _refused(random: Random, function: str, name: str) -> HostCall:
    x = random.numbers((4, 2), "float32")
    if name == "offset":
        return call(function, x, np.array([0, 3, 2])).raising(ValueError, "offsets[2] is 2")
    if name == "index":
        base = call(function, x, None, indices=np.array([[0, 1], [4, 2]]))
        return base.raising(IndexError, "indices[1, 0] is 4")
    indices = None if name == "none" else np.zeros(2, int)
    return call(function, x, None, indices=indices).raising(ValueError, "offsets may be None only")
