"""Updates of another dtype, and calls that are refused since a write would be lost or misplaced."""

from collections.abc import Callable
from itertools import product

import numpy as np

from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.registry import COMPLEX, FLOATS, INTEGERS, family
from gpuidx.conformance._layouts import LAYOUTS
from gpuidx.conformance._random import Random

_FROM_SINGLE = ("float64", *COMPLEX)
_FROM_HALF = ("float32", *_FROM_SINGLE)
_FROM_BYTE = ("float16", "bfloat16", *_FROM_HALF)
# The dtypes that hold every value of each.
WIDER = {
    "bool": (*INTEGERS, *FLOATS, *COMPLEX),
    "int8": ("int16", "int32", "int64", *_FROM_BYTE),
    "uint8": ("int16", "int32", "int64", "uint16", "uint32", "uint64", *_FROM_BYTE),
    "int16": ("int32", "int64", *_FROM_HALF),
    "uint16": ("int32", "int64", "uint32", "uint64", *_FROM_HALF),
    "int32": ("int64", "float64", "complex128"),
    "uint32": ("int64", "uint64", "float64", "complex128"),
    "float16": _FROM_HALF,
    "bfloat16": _FROM_HALF,
    "float32": _FROM_SINGLE,
    "float64": ("complex128",),
    "complex64": ("complex128",),
}
_LOSSY = (
    *product(("int64", "uint64"), ("float64", "complex128")),
    *product(("int8", "float32"), ("bool", "uint64")),
    ("uint8", "int8"),
    ("int32", "float32"),
    ("float16", "bfloat16"),
    ("bfloat16", "float16"),
    ("complex64", "float64"),
)
_ROWS = builders.rows((9, 5), (14,))


@family("widen/bits", [(narrow, wide) for narrow, wider in WIDER.items() for wide in wider])
def _bits(random: Random, narrow: str, wide: str) -> HostCall:
    updates = random.bits((300,), narrow)
    if narrow not in ("bool", *INTEGERS):
        updates[:100] = random.numbers((100,), narrow, "special")
        updates[100:150] = random.numbers((50,), narrow, "subnormal")
    return call("replace_slice", random.bits((302,), wide), updates, [1], [-1])


@family(
    "widen/fold",
    [("float32", "float64"), ("float16", "float32"), ("int8", "int64"), ("bool", "float16")],
    ("add", "mul", "max", "mean"),
)
def _fold(random: Random, narrow: str, wide: str, reduction: str) -> HostCall:
    base = builders.scattering(random, _ROWS, wide, reduction)
    return builders.with_argument(base, 2, random.numbers(_ROWS.loop, narrow, reduction))


@family("widen/layout", LAYOUTS, [("int16", "float32"), ("complex64", "complex128")])
def _layout(random: Random, layout: str, narrow: str, wide: str) -> HostCall:
    base = builders.scattering(random, _ROWS, wide)
    return builders.with_argument(base, 2, LAYOUTS[layout](random.bits(_ROWS.loop, narrow)))


@family("widen/overlap", ("scatter", "replace_slice", "at.set"))
def _overlap(random: Random, function: str) -> HostCall:
    x = random.bits((12,), "int64")
    updates, backwards = x.view("int16")[:12], np.arange(12)[::-1].copy()
    if function == "scatter":
        return call(function, x, backwards, updates, out=x)
    where = [slice(None)] if function == "at.set" else [[0], [12]]
    return call(function, x, updates, *where, out=x)


@family("error/lossy", _LOSSY)
def _lossy(random: Random, narrow: str, wide: str) -> HostCall:
    base = call("scatter", random.bits((3,), wide), [0], random.bits((1,), narrow))
    return builders.in_place(base).raising(TypeError, f"dtype of x, {wide}, not {narrow}")


_PAST_THE_END = {"next": (4, 5, 1), "far": (9, 12, 2), "backwards": (6, 3, -1)}
_CLAMPED = {"no_stop": (4, None, 1), "no_range": (6, 5, 1), "partly_inside": (3, 9, 1)}


@family("slice_end", {**_PAST_THE_END, **_CLAMPED}, ("replace_slice", "at.add"), ["scalar"])
@family("slice_end", _CLAMPED, ("replace_slice", "at.add"), ["array"])
def _slice_end(random: Random, name: str, function: str, kind: str) -> HostCall:
    start, stop, step = {**_PAST_THE_END, **_CLAMPED}[name]
    x, token = random.numbers((2, 4), "float32"), random.numbers((2, 1), "float32")
    updates = {"scalar": 7, "array": token, "list": [7]}[kind]
    if function == "replace_slice":
        return call(function, x, updates, [start], [stop], [step], axes=[1])
    return call(function, x, updates, ..., slice(start, stop, step))


@family("error/slice_end", _PAST_THE_END, ("replace_slice", "at.add"), ("array", "list"))
def _past_the_end(random: Random, name: str, function: str, kind: str) -> HostCall:
    base = builders.in_place(_slice_end(random, name, function, kind))
    return base.raising(ValueError, "past the end of axis 1 of x, which has size 4")


_COMPANY: dict[str, Callable[[], object]] = {
    "int": lambda: 1,
    "list": lambda: [0, 1],
    "array": lambda: np.array([0, 1]),
}


@family("error/negative_int", _COMPANY, ("pad", "clip"))
def _negative_int(random: Random, company: str, mode: str) -> HostCall:
    base = call("at.set", random.bits((3, 4), "int32"), 9, _COMPANY[company](), -1, mode=mode)
    return builders.in_place(base).raising(ValueError, "x.shape[1] - 1")


@family("at/negative_0d", _COMPANY, ("pad", "clip"))
def _negative_0d(random: Random, company: str, mode: str) -> HostCall:
    x = random.bits((3, 4), "int32")
    return call("at.set", x, 9, _COMPANY[company](), np.array(-1), mode=mode)


@family("error/tuple_of_lists", ("gather", "gather_elements", "gather_nd"))
def _tuple_of_lists(random: Random, function: str) -> HostCall:
    base = call(function, random.bits((3, 3), "int32"), ([0], [1]))
    return base.raising(TypeError, "at(x)[")
