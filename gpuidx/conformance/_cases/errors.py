"""Bad input: the type of each error, words of its message, and that nothing is written."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuidx._rules.types import HostArray
from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.builders import GATHERS, SCATTERS, TAKES
from gpuidx.conformance._cases.registry import family
from gpuidx.conformance._random import Random

_BAD_INDICES = {
    "too_high": ("int64", 9),
    "too_low": ("int8", -10),
    "valid_in_32_bits": ("int64", 2**32 + 1),
    "lowest": ("int64", -(2**63)),
    "minus_one_if_signed": ("uint64", 2**64 - 1),
    "minus_one_in_a_byte": ("uint8", 255),
}
_WRITERS = (*GATHERS, *SCATTERS, "segment_reduce")


@family("error/index", (*_WRITERS, *TAKES, "group"), _BAD_INDICES, ["fresh"])
@family("error/index", _WRITERS, ["too_high"], ["out"])
@family("error/index", SCATTERS, ["too_low"], ["in_place"])
def _bad_index(random: Random, function: str, kind: str, target: str) -> HostCall:
    dtype, value = _BAD_INDICES[kind]
    base = builders.typical(random, function, index_dtype=dtype, reduction="add")
    indices = base.kwargs.get("indices", base.args[function != "group"])
    # The later one must not be the one that is named.
    first = [int(p) for p in np.unravel_index(indices.size - 3, indices.shape)]
    indices[tuple(first)], indices.flat[-1] = value, 100
    if target != "fresh":
        base = builders.with_out(random, base) if target == "out" else builders.in_place(base)
    return base.raising(IndexError, f"indices{first} is {value}")


@family("error/index/last_of", ("gather", "line", "few", "sorted"), ("fresh", "out"))
def _last_index(random: Random, kernel: str, target: str) -> HostCall:
    count = {"few": 300, "line": 3000}.get(kernel, 9000)
    geometry = builders.rows((5, 1 if kernel == "line" else 8), (count,))
    build: Any = builders.gathering if kernel == "gather" else builders.scattering
    base = build(random, geometry)
    base.args[1][-1] = 5
    base = builders.with_out(random, base) if target == "out" else base
    return base.raising(IndexError, f"indices[{count - 1}] is 5")


def _x(*shape: int, dtype: Any = np.float32) -> HostArray:
    return np.arange(math.prod(shape)).astype(dtype).reshape(shape)


def _i(values: Any, dtype: Any = np.int64) -> HostArray:
    return np.array(values, dtype)


def _repeated(value: HostArray, *shape: int) -> HostArray:
    return np.broadcast_to(value, shape)


def _strided(*shape_and_strides: tuple[int, ...]) -> HostArray:
    shape, strides = shape_and_strides
    return np.ndarray(shape, np.float32, _x(16), 0, strides)


def _read_only(array: HostArray) -> HostArray:
    view = array.view()
    view.flags.writeable = False
    return view


_Mistakes = dict[str, tuple[str, Callable[[], HostCall]]]

_INDEX_ERRORS: _Mistakes = {
    "valid_range": (
        "axis 0 of x has size 2: valid indices are -2 to 1",
        lambda: call("gather", _x(2), _i([2])),
    ),
    "component": ("indices[1] is 3, but axis 1", lambda: call("gather_nd", _x(2, 3), _i([0, 3]))),
    "empty_result": ("indices[0] is 7", lambda: call("gather", _x(3, 0), _i([7]))),
    "empty_updates": ("indices[0] is 7", lambda: call("scatter", _x(0, 3), _i([7]), 1, axis=1)),
    "no_places": ("no index is valid", lambda: call("gather", _x(0), _i([0]))),
    "scalar": ("indices is -3", lambda: call("gather", _x(2), -3)),
    "beyond_64_bits": (f"indices[1] is {2**64}", lambda: call("gather", _x(2), [0, 2**64])),
    "fortran_order": ("indices[0, 1] is 8", lambda: call("gather", _x(2), _i([[0, 9], [8, 0]]).T)),
    "broadcast": ("indices[0, 1] is 8", lambda: call("gather", _x(2), _repeated(_i([0, 8]), 3, 2))),
    "outside_segments": (
        "indices[2] is 5",
        lambda: call("segment_reduce", _x(2), _i([0, 1]), indices=_i([0, 1, 5])),
    ),
    "group_size": ("size is 0", lambda: call("group", _i([0]), 0)),
    "axis": (
        "axis 2 is out of range for x of shape (2, 3)",
        lambda: call("gather", _x(2, 3), 0, axis=2),
    ),
    "negative_axis": ("axis -3", lambda: call("scatter_elements", _x(2, 3), [[0]], 1, axis=-3)),
    "axis_of_0d": ("it has no axes", lambda: call("gather", _x(), 0)),
    "slice_axis": ("axis 1", lambda: call("strided_slice", _x(2), [0], [1], axes=[1])),
    "too_many_bounds": (
        "starts has 2 entries",
        lambda: call("strided_slice", _x(2), [0, 0], [1, 1]),
    ),
}
_TYPE_ERRORS: _Mistakes = {
    "x_is_a_list": ("x must be an array, not list", lambda: call("gather", [1, 2], 0)),
    "float_indices": ("integer dtype, not float32", lambda: call("gather", _x(2), _x(1))),
    "bool_indices": (
        "integer dtype, not bool",
        lambda: call("scatter", _x(2), _i([1, 0], bool), 1),
    ),
    "bool_index": ("integers, not bool", lambda: call("gather", _x(2), True)),
    "float_in_list": ("integers, not float", lambda: call("gather", _x(2), [0, 1.0])),
    "no_indices": ("integers, not NoneType", lambda: call("gather", _x(2), None)),
    "float_offsets": ("offsets must have an integer", lambda: call("segment_reduce", _x(2), _x(2))),
    "float_groups": ("integer dtype", lambda: call("group", _x(2), 2)),
    "float_size": ("size must be an integer", lambda: call("group", _i([0]), 2.0)),
    "float_axis": ("axis must be an integer", lambda: call("gather", _x(2), 0, axis=0.0)),
    "float_bound": ("starts must be an integer", lambda: call("strided_slice", _x(2), [0.5], [1])),
    "bare_bound": ("starts must be a list", lambda: call("strided_slice", _x(2), 0, 1)),
    "updates_dtype": (
        "float32, not float64",
        lambda: call("scatter", _x(2), [0], _x(1, dtype="f8")),
    ),
    "0d_updates_dtype": ("never cast", lambda: call("replace_slice", _x(2), _i(1), [0], [1])),
    "text_updates": ("must be a number", lambda: call("scatter", _x(2), [0], "1")),
    "array_fill": ("fill_value must be", lambda: call("gather", _x(2), [0], fill_value=_x())),
    "out_dtype": ("out must have the dtype", lambda: call("gather", _x(2), [0], out=_i([0], "i4"))),
    "out_is_a_list": ("out must be an array", lambda: call("gather", _x(2), [0], out=[0])),
    "bool_mean": (
        "not defined for x of dtype bool",
        lambda: call("scatter", _x(2, dtype=bool), [0], True, reduction="mean"),
    ),
    "complex_max": (
        "which takes 'add'",
        lambda: call("segment_reduce", _x(2, dtype="c8"), [0, 2], reduction="max"),
    ),
    "complex_mul": (
        "complex128",
        lambda: call("scatter", _x(2, dtype="c16"), [], 1, reduction="mul"),
    ),
    "bytes_add": (
        "its dtype is |V4",
        lambda: call("scatter", _x(2).view("V4"), [0], _x(1).view("V4"), reduction="add"),
    ),
    "weights_dtype": (
        "weights must have dtype float32",
        lambda: call("segment_reduce", _x(2), [0, 2], weights=_x(2, dtype="f2")),
    ),
    "weighted_integers": (
        "real float",
        lambda: call("segment_reduce", _i([1]), [0, 1], weights=_i([1])),
    ),
}
_VALUE_ERRORS: _Mistakes = {
    "mode": (
        "'raise', 'drop', 'pad', 'clip', 'wrap'; got 'reflect'",
        lambda: call("gather", _x(2), 0, mode="reflect"),
    ),
    "reduction": ("got 'sum'", lambda: call("scatter", _x(2), 0, 1, reduction="sum")),
    "no_reduction": ("got None", lambda: call("segment_reduce", _x(2), [0, 2], reduction=None)),
    "include_self": ("True or False", lambda: call("scatter", _x(2), 0, 1, include_self="no")),
    "batch_dims": (
        "batch_dims must be from 0",
        lambda: call("gather", _x(2, 2), [0, 0], batch_dims=1),
    ),
    "negative_batch_dims": ("got -1", lambda: call("gather_nd", _x(2, 2), [[0]], batch_dims=-1)),
    "batch_extents": ("must be equal", lambda: call("gather", _x(2, 2), [0], axis=1, batch_dims=1)),
    "elements_rank": ("as many axes", lambda: call("gather_elements", _x(2, 2), [0])),
    "elements_longer": (
        "may not be longer",
        lambda: call("scatter_elements", _x(2, 1), [[0, 0]], 1),
    ),
    "no_broadcast": (
        "must broadcast with x",
        lambda: call("take_along_axis", _x(3, 2), [[0], [0]]),
    ),
    "take_without_axis": ("only if x is 1-D", lambda: call("take", _x(2, 2), [0])),
    "too_many_components": ("may not exceed", lambda: call("gather_nd", _x(2), [0, 0])),
    "0d_tuples": ("must have a last axis", lambda: call("scatter_nd", _x(2), 0, 1)),
    "ragged": ("ragged", lambda: call("gather", _x(2), [[0], [0, 1]])),
    "updates_shape": (
        "shape (1, 3); its shape is (2,)",
        lambda: call("scatter", _x(2, 3), [0], _x(2)),
    ),
    "updates_rank": ("must broadcast", lambda: call("replace_slice", _x(2), _x(1, 2), [0], [2])),
    "zero_step": ("may not hold 0", lambda: call("strided_slice", _x(2), [0], [1], [0])),
    "repeated_axis": (
        "only once",
        lambda: call("strided_slice", _x(2, 2), [0, 0], [1, 1], axes=[1, -1]),
    ),
    "unequal_bounds": ("same length", lambda: call("replace_slice", _x(2, 2), 1, [0, 0], [1])),
    "fraction": ("updates is 1.5", lambda: call("scatter", _i([0]), 0, 1.5)),
    "nan_integer": ("fill_value is nan", lambda: call("gather", _i([0]), 0, fill_value=math.nan)),
    "wraps": ("300, which x's dtype uint8", lambda: call("scatter", _i([0], "u1"), 0, 300)),
    "negative_unsigned": ("is -1", lambda: call("gather", _i([0], "u8"), 0, fill_value=-1)),
    "bool_two": ("is 2", lambda: call("scatter", _i([0], bool), 0, 2)),
    "becomes_infinite": ("float16 cannot hold", lambda: call("scatter", _x(1, dtype="f2"), 0, 7e4)),
    "imaginary": ("is 1j", lambda: call("scatter", _x(1), 0, 1j)),
    "out_shape": ("out must have shape (1,)", lambda: call("gather", _x(2), [0], out=_x(1, 1))),
    "out_repeats": (
        "overlap each other",
        lambda: call("gather", _x(2), [0, 1], out=_strided((2,), (0,))),
    ),
    "out_interleaves": (
        "overlap each other",
        lambda: call("scatter", _x(3, 3), 0, 1, out=_strided((3, 3), (8, 4))),
    ),
    "read_only_out": ("read-only", lambda: call("gather", _x(2), [0], out=_read_only(_x(1)))),
    "rank": ("x has 17 axes; the limit is 16", lambda: call("gather", _x(*[1] * 17), 0)),
    "result_rank": ("the result has 17 axes", lambda: call("gather", _x(*[1] * 16), [[0]])),
    "index_count": (
        "the limit is 2147483647",
        lambda: call("scatter", _x(2), _repeated(_i(0), 2**16, 2**15), 1),
    ),
    "group_count": ("the limit is 2147483647", lambda: call("group", _repeated(_i(0), 2**40), 1)),
    "negative_size": ("size must be from 0", lambda: call("group", _i([0]), -1)),
    "offsets_decrease": (
        "offsets[2] is 1 after 2",
        lambda: call("segment_reduce", _x(3), _i([0, 2, 1], "u1"), out=_x(2)),
    ),
    "offsets_past_end": ("offsets[1] is 4", lambda: call("segment_reduce", _x(3), _i([0, 4]))),
    "negative_offset": ("offsets[0] is -1", lambda: call("segment_reduce", _x(3), _i([-1], "i1"))),
    "offsets_first": (
        "offsets[1] is 2",
        lambda: call("segment_reduce", _x(3), [0, 2], indices=[9]),
    ),
    "no_offsets": ("one entry more", lambda: call("segment_reduce", _x(3), [])),
    "offsets_rank": ("offsets must be 1-D", lambda: call("segment_reduce", _x(3), [[0, 1]])),
    "segment_indices_rank": ("must be 1-D", lambda: call("segment_reduce", _x(3), [0], indices=0)),
    "segments_of_0d": ("axis of rows", lambda: call("segment_reduce", _x(), [0])),
    "weights_shape": ("leading axes", lambda: call("segment_reduce", _x(3, 2), [0], weights=_x(2))),
    "weighted_max": (
        "need reduction='add'",
        lambda: call("segment_reduce", _x(1), [0], weights=_x(1), reduction="max"),
    ),
}

_MISTAKES: dict[str, tuple[type[Exception], _Mistakes]] = {
    "range": (IndexError, _INDEX_ERRORS),
    "type": (TypeError, _TYPE_ERRORS),
    "value": (ValueError, _VALUE_ERRORS),
}


@family("error", [(kind, name) for kind, (_, table) in _MISTAKES.items() for name in table])
def _mistake(random: Random, kind: str, name: str) -> HostCall:
    error, table = _MISTAKES[kind]
    mentions, build = table[name]
    return build().raising(error, mentions)
