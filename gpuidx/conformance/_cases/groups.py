"""A `Groups` in place of offsets, and the offsets that it makes needless."""

import numpy as np

from gpuidx.conformance import _reference
from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.registry import ALL_MODES, DEFAULT, family
from gpuidx.conformance._layouts import LAYOUTS
from gpuidx.conformance._random import Random

_FUNCTIONS = ("segment_reduce", "segment_argmax")
_KEYS = 40


@family(DEFAULT + "groups", _FUNCTIONS, ("direct", "indexed"), ALL_MODES)
@family(DEFAULT + "groups", _FUNCTIONS[:1], ("weighted", "indexed_weighted"), ALL_MODES)
def _grouped(random: Random, function: str, reading: str, mode: str) -> HostCall:
    """Some keys are ignored. Outside "raise", some entries of the order are out of range too."""
    order, offsets = _reference.group(random.indices(9, (_KEYS,), "pad"), 9, mode="pad")
    if mode != "raise":
        order[::3] = random.indices(_KEYS, order[::3].shape, mode)
    x = random.numbers((7 if "indexed" in reading else _KEYS, 2, 3), "float32")
    base = call(function, x, offsets, order=order, mode=mode)
    if "indexed" in reading:
        base = builders.with_options(base, indices=random.indices(7, (_KEYS,), mode, "int8"))
    if "weighted" in reading:
        base = builders.with_options(base, weights=random.numbers((_KEYS, 2), "float32"))
    return base


@family(DEFAULT + "groups/layout", LAYOUTS)
def _layout(random: Random, layout: str) -> HostCall:
    base = _grouped(random, "segment_reduce", "indexed_weighted", "drop")
    return base.map_arrays(LAYOUTS[layout])


@family("error/groups/order", _FUNCTIONS, ("direct", "indexed"))
def _bad_order(random: Random, function: str, reading: str) -> HostCall:
    base = _grouped(random, function, reading, "raise")
    base.kwargs["order"][5] = _KEYS
    return base.raising(IndexError, f"order[5] is {_KEYS}")


@family("error/groups/index", _FUNCTIONS)
def _bad_index(random: Random, function: str) -> HostCall:
    base = _grouped(random, function, "indexed", "raise")
    base.kwargs["indices"][11] = 7
    return base.raising(IndexError, "indices[11] is 7")


@family("error/groups/length", _FUNCTIONS, ("direct", "indexed"))
def _other_length(random: Random, function: str, reading: str) -> HostCall:
    base = _grouped(random, function, reading, "pad")
    base = builders.with_options(base, order=base.kwargs["order"][1:].copy())
    return base.raising(ValueError, f"an entry for each of the {_KEYS - 1} keys")


@family("error/groups/twice", _FUNCTIONS)
def _permuted_twice(random: Random, function: str) -> HostCall:
    base = _grouped(random, function, "direct", "raise")
    return builders.with_options(base, indices=base.kwargs["order"]).raising(ValueError, "twice")


_SHORT = {"starts": [0, 2], "part": [1, 2, 4], "no_segments": [0], "only_the_end": [4]}


@family("error/offsets", _FUNCTIONS, _SHORT)
def _short_offsets(random: Random, function: str, name: str) -> HostCall:
    base = call(function, random.numbers((4,), "float32"), np.array(_SHORT[name], np.uint8))
    return base.raising(ValueError, "offsets must run from 0 to 4")
