"""Every dtype of data and of indices, and operands that are Python scalars or lists."""

import math
from typing import Any

import numpy as np

from gpuidx.conformance._calls import HostCall
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.builders import GATHERS, SCATTERS, SLICES, TAKES
from gpuidx.conformance._cases.registry import DTYPES, INTEGERS, MODES, family
from gpuidx.conformance._random import Random


@family("dtype", GATHERS + SCATTERS + SLICES + TAKES, DTYPES)
def _move(random: Random, function: str, dtype: str) -> HostCall:
    return builders.typical(random, function, dtype, "raise" if function in TAKES else "drop")


@family("index_dtype", (*GATHERS, *SCATTERS, "group", "segment_reduce"), INTEGERS, MODES)
def _index_dtype(random: Random, function: str, index_dtype: str, mode: str) -> HostCall:
    return builders.typical(random, function, mode=mode, index_dtype=index_dtype, reduction="add")


@family("index_dtype/long_axis", ("gather", "scatter"), INTEGERS[:2] + INTEGERS[4:6], MODES)
def _axis_longer_than_the_dtype(random: Random, function: str, dtype: str, mode: str) -> HostCall:
    geometry = builders.rows((2 ** np.iinfo(dtype).bits + 44,), (50,))
    if function == "gather":
        base = builders.gathering(random, geometry, "uint8", mode)
    else:
        base = builders.in_place(builders.scattering(random, geometry, "uint8", "add", mode))
    return builders.with_argument(base, 1, random.bits((50,), dtype))


_SCALARS: dict[str, Any] = {
    "bool": True,
    "int8": -128,
    "uint8": 255,
    "int16": -2,
    "uint32": 2**32 - 1,
    "int64": -(2**63),
    "uint64": 2**64 - 1,
    "float16": 0.1,
    "bfloat16": 0.1,
    "float32": -math.inf,
    "float64": -0.0,
    "complex64": 1.5 - 0.1j,
    "complex128": 0.1 + 3j,
    "V3": np.void(b"abc"),
    "V32": np.void(bytes(range(32))),
    "float8_e4m3fn": 0.3,
    "S5": b"abc",
    "U3": "é",
}


@family("scalar/fill_value", (*GATHERS, "segment_reduce"), list(_SCALARS)[:11])
@family("scalar/fill_value", GATHERS, list(_SCALARS)[11:])
def _fill_value(random: Random, function: str, dtype: str) -> HostCall:
    base = builders.typical(random, function, dtype, "pad")
    if function == "segment_reduce":
        base.args[1][2] = base.args[1][1]
    return builders.with_options(base, fill_value=_SCALARS[dtype])


@family("scalar/updates", (*SCATTERS, "replace_slice"), _SCALARS)
def _scalar_updates(random: Random, function: str, dtype: str) -> HostCall:
    base = builders.typical(random, function, dtype)
    return builders.with_argument(base, 1 if function == "replace_slice" else 2, _SCALARS[dtype])


@family("scalar/index", ("gather", "scatter"), (0, -1, 3, -4, 2**32, 2**64, -(2**70)), MODES[1:])
def _scalar_index(random: Random, function: str, index: int, mode: str) -> HostCall:
    build: Any = builders.gathering if function == "gather" else builders.scattering
    return builders.with_argument(
        build(random, builders.rows((2, 3), (), axis=1), mode=mode), 1, index
    )


@family("lists", (*GATHERS, *SCATTERS, "replace_slice", "segment_reduce"), ("raise", "drop"))
def _lists(random: Random, function: str, mode: str) -> HostCall:
    base = builders.typical(random, function, "int32", mode, reduction="max")
    return base.map_arrays(lambda array: array if array is base.args[0] else array.tolist())


@family("lists/empty", ("gather", "scatter"))
def _empty_list(random: Random, function: str) -> HostCall:
    build: Any = builders.gathering if function == "gather" else builders.scattering
    return builders.with_argument(build(random, builders.rows((2, 3), (0,))), 1, [])
