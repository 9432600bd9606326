"""Layouts of each operand, `out`, and operands that overlap it."""

from typing import Any

import numpy as np

from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.builders import GATHERS, SCATTERS, SLICES
from gpuidx.conformance._cases.registry import family
from gpuidx.conformance._layouts import LAYOUTS, WRITABLE
from gpuidx.conformance._random import Random

_OPERANDS = {
    **dict.fromkeys(GATHERS, ("x", "indices")),
    **dict.fromkeys(SCATTERS, ("x", "indices", "updates")),
    "strided_slice": ("x",),
    "replace_slice": ("x", "updates"),
    "take_along_axis": ("x", "indices"),
    "group": ("indices",),
    "segment_reduce": ("x", "offsets", "indices", "weights"),
}
_WRITERS = (*GATHERS, *SCATTERS, *SLICES, "segment_reduce")


def _typical(random: Random, function: str, dtype: str = "float32") -> HostCall:
    mode = "raise" if function == "take_along_axis" else "drop"
    base = builders.typical(random, function, dtype, mode, reduction="add")
    if function == "segment_reduce" and dtype == "float32":
        weights = random.numbers((len(base.kwargs["indices"]), 2), dtype)
        return builders.with_options(base, weights=weights)
    return base


@family(
    "layout", [(f, name) for f, names in _OPERANDS.items() for name in names], list(LAYOUTS)[1:]
)
def _input(random: Random, function: str, operand: str, layout: str) -> HostCall:
    base = _typical(random, function)
    chosen = list(base.arrays().values())[_OPERANDS[function].index(operand)]
    return base.map_arrays(lambda array: LAYOUTS[layout](array) if array is chosen else array)


@family("layout/out", _WRITERS, ("float32", "complex64"), WRITABLE)
def _out(random: Random, function: str, dtype: str, layout: str) -> HostCall:
    base = builders.with_out(random, _typical(random, function, dtype))
    return builders.with_options(base, out=WRITABLE[layout](base.kwargs["out"]))


@family("layout/in_place", (*SCATTERS, "replace_slice"), ("float16", "int64"), WRITABLE)
def _in_place(random: Random, function: str, dtype: str, layout: str) -> HostCall:
    base = _typical(random, function, dtype)
    return builders.in_place(builders.with_argument(base, 0, WRITABLE[layout](base.args[0])))


@family("layout/sorted", ("overwrite", "add"), ("flat", "rows"), WRITABLE)
def _sorted(random: Random, action: str, kind: str, layout: str) -> HostCall:
    geometry = builders.tuples((9, 11) if kind == "flat" else (9, 11, 4), (2, 600, 2))
    base = builders.scattering(
        random, geometry, reduction=None if action == "overwrite" else action
    )
    return builders.in_place(base.map_arrays(WRITABLE[layout]))


_SHIFTS = {"same_start": 0, "ahead": 3, "behind": -3}


@family(
    "overlap",
    [(f, name) for f in _WRITERS for name in _OPERANDS[f] if name != "weights"],
    _SHIFTS,
    ("forwards", "backwards"),
)
@family("overlap", [("segment_reduce", "weights")], _SHIFTS, ["forwards"])
def _overlap(random: Random, function: str, operand: str, shift: str, direction: str) -> HostCall:
    base = _typical(random, function, "float32" if operand == "weights" else "int64")
    base = builders.with_out(random, base)
    chosen, out = (
        list(base.arrays().values())[_OPERANDS[function].index(operand)],
        base.kwargs["out"],
    )
    buffer = np.zeros(max(chosen.size, out.size) + 6, out.dtype)
    moved = buffer[3:][: chosen.size].reshape(chosen.shape)
    moved[...] = chosen
    step = -1 if direction == "backwards" else 1
    target = buffer[3 + _SHIFTS[shift] :][: out.size][::step].reshape(out.shape)
    replacements = {id(chosen): moved, id(out): target}
    return base.map_arrays(lambda array: replacements.get(id(array), array))


_ONE_ARRAY: dict[str, Any] = {
    "gather": lambda a: call("gather", a, a, out=a),
    "scatter": lambda a: call("scatter", a, a, a, reduction="add", out=a),
    "scatter_into_a_twin_view": lambda a: call("scatter", a, a[::-1], a[::-1], out=a[:]),
    "reverse": lambda a: call("strided_slice", a, [None], [None], [-1], out=a),
    "shift": lambda a: call("replace_slice", a, a[:-1], [1], [None], out=a),
    "interleave": lambda a: call("replace_slice", a, a[1::2], [0], [None], [2], out=a),
    "transpose": lambda a: call(
        "strided_slice", a.reshape(50, 50), [], [], out=a.reshape(50, 50).T
    ),
}


@family("overlap/one_array", _ONE_ARRAY)
def _one_array(random: Random, name: str) -> HostCall:
    return _ONE_ARRAY[name](random.below(2500, (2500,)))
