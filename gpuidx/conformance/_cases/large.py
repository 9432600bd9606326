"""Offsets and keys past 2**31 and 2**32. A case reserves over 4 GiB, and touches little."""

import numpy as np

from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.builders import elements, rows, tuples
from gpuidx.conformance._cases.registry import family
from gpuidx.conformance._cases.sizes import WORDS
from gpuidx.conformance._layouts import VAST_BYTES, VAST_WINDOWS, far_apart
from gpuidx.conformance._random import Random


def _far(base: HostCall, operand: int) -> HostCall:
    chosen = list(base.arrays().values())[operand]
    return base.map_arrays(lambda array: far_apart(array) if array is chosen else array)


@family("large/gather", ["x"], WORDS, [3])
@family("large/gather", ["x"], WORDS[1:3], [601])
@family("large/gather", ("x", "indices", "out"), ["uint8"], (16, 601))
def _gather(random: Random, operand: str, dtype: str, width: int) -> HostCall:
    base = builders.gathering(random, rows((3, width), (3, 5)), dtype)
    base = builders.with_out(random, base) if operand == "out" else base
    return _far(base, ("x", "indices", "out").index(operand))


@family("large/strided_slice", WORDS)
def _slice(random: Random, dtype: str) -> HostCall:
    return _far(call("strided_slice", random.bits((3, 9), dtype), [2, 0], [None, 9], [-1, 2]), 0)


@family("large/transpose", ["float32"])
def _transpose(random: Random, dtype: str) -> HostCall:
    x = far_apart(random.bits((3, 20, 40), dtype))
    return call("strided_slice", x.transpose(0, 2, 1), [], [])


_SCATTERS = {
    "few": rows((3, 16), (3, 4)),
    "tiles": elements((3, 9), (3, 20), axis=1),
    "sorted": tuples((3, 5, 4), (3, 400, 2)),
}


@family("large/scatter", _SCATTERS, ("x", "indices", "updates"))
def _scatter(random: Random, kernel: str, operand: str) -> HostCall:
    base = builders.scattering(random, _SCATTERS[kernel], reduction="add")
    return builders.in_place(_far(base, ("x", "indices", "updates").index(operand)))


@family("large/segment_reduce", ("x", "out"))
def _segments(random: Random, operand: str) -> HostCall:
    base = builders.with_out(random, builders.reducing(random, (3, 8), np.array([4, 0, 9])))
    return _far(base, 0 if operand == "x" else -1)


@family("large/places", ("gather", "few", "flat", "rows"), ("uint8", "float16"))
def _many_places(random: Random, kernel: str, dtype: str) -> HostCall:
    """An axis of over 2**31 places, indexed at both ends and on both sides of each power."""
    x = np.zeros(VAST_BYTES, np.uint8)
    for window in VAST_WINDOWS:
        x[window].view(dtype)[...] = random.numbers(x[window].view(dtype).shape, dtype)
    x, count = x.view(dtype), 100 if kernel == "few" else 5000
    edges = np.array([50, 2**31, 2**32, VAST_BYTES - 50]) // x.itemsize
    indices = edges[random.below(4, (count,))] + random.below(40, (count,)) - 20
    indices[::2] -= len(x)
    if kernel == "gather":
        return call("gather", x, indices)
    updates = random.numbers((2 * count,), dtype)[:: 2 if kernel == "rows" else 1][:count]
    return call("scatter", x, indices, updates, reduction="add", out=x)


@family("large/wide_keys", ("group", "uint32", "uint64"), narrow_offset_limit=0)
def _wide_keys(random: Random, kind: str) -> HostCall:
    if kind == "group":
        return call("group", random.indices(600, (5000,), "pad"), 600, mode="pad")
    return builders.scattering(random, tuples((30, 30), (5000, 2)), kind, "add")
