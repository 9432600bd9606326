"""Each operator's shape rule, at its edges."""

from typing import Any

import numpy as np

from gpuidx.conformance import _reference
from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.builders import elements, rows, tuples
from gpuidx.conformance._cases.registry import MODES, family
from gpuidx.conformance._random import Random

_RANK_16 = (2, 1, 1, 2, 1, 1, 3, 1, 2, 1, 1, 1, 2, 1, 1, 2)

GEOMETRIES = {
    "flat": rows((7,), (20,)),
    "rows": rows((7, 5), (12,)),
    "last_axis": rows((4, 7), (9,), axis=-1),
    "inner_axis": rows((2, 3, 4), (2, 2), axis=1),
    "scalar_index": rows((3, 4), (), axis=1),
    "scalar_result": rows((5,), ()),
    "one_index": rows((2, 3), (1,), axis=1),
    "one_place": rows((1, 3), (6,)),
    "batch": rows((3, 5, 4), (3, 6), axis=1, batch_dims=1),
    "batch_then_heads": rows((2, 3, 5, 4), (2, 3), axis=2, batch_dims=1),
    "batch_only": rows((2, 3, 5), (2, 3), axis=2, batch_dims=2),
    "rank_16": rows(_RANK_16, (4,), axis=6),
    "no_indices": rows((3, 4), (0,)),
    "no_indices_2d": rows((3, 4), (2, 0), axis=1),
    "empty_rows": rows((3, 0), (5,)),
    "empty_batch": rows((0, 4), (0, 2), axis=1, batch_dims=1),
    "elements_flat": elements((6,), (15,)),
    "elements_cropped": elements((4, 5, 6), (2, 9, 3), axis=1),
    "elements_cropped_to_one": elements((2, 3), (1, 2), axis=1),
    "elements_long_axis": elements((3, 70), (3, 130), axis=1),
    "elements_rank_16": elements(_RANK_16, _RANK_16, axis=-10),
    "elements_none": elements((1, 2), (0, 2)),
    **{
        f"elements_rank_{rank}_axis_{axis}": elements(
            (3, 2, 4, 2, 3)[:rank], (3, 2, 4, 2, 3)[:rank], axis=axis
        )
        for rank in (2, 3, 4, 5)
        for axis in range(-1, rank - 1)
    },
    "nd_elements": tuples((3, 4), (14, 2)),
    "nd_rows": tuples((3, 4, 5), (2, 7, 2)),
    "nd_one_tuple": tuples((3, 4), (2,)),
    "nd_one_component": tuples((4, 3), (6, 1)),
    "nd_no_components": tuples((2, 3), (4, 0)),
    "nd_of_0d": tuples((), (3, 0)),
    "nd_batch": tuples((2, 3, 4, 2), (2, 3, 5, 1), batch_dims=2),
    "nd_batch_no_components": tuples((2, 3), (2, 4, 0), batch_dims=1),
    "nd_16_components": tuples(_RANK_16, (30, 16)),
    "nd_none": tuples((3, 4), (0, 2)),
}
_NO_PLACES = {
    "no_places": rows((0, 3), (4,)),
    "elements_no_places": elements((2, 0), (2, 3), axis=1),
    "nd_no_places": tuples((2, 0, 3), (4, 2)),
}
_ACTIONS = ("gather", "overwrite", "add", "mean")


@family("shape", GEOMETRIES, _ACTIONS, MODES)
@family("shape", _NO_PLACES, _ACTIONS, ("drop", "pad"))
def _indexed(random: Random, name: str, action: str, mode: str) -> HostCall:
    geometry = {**GEOMETRIES, **_NO_PLACES}[name]
    if action == "gather":
        return builders.gathering(random, geometry, mode=mode)
    reduction = None if action == "overwrite" else action
    return builders.scattering(random, geometry, reduction=reduction, mode=mode)


BROADCASTS = {
    "equal": ((3, 4), (3, 6), 1),
    "indices": ((3, 4), (1, 6), 1),
    "x": ((1, 4), (5, 2), -1),
    "both": ((1, 4, 3), (2, 5, 1), 1),
    "to_empty": ((0, 4), (1, 2), 1),
    "one_place": ((3, 1), (3, 4), 1),
}


@family("shape/take_along_axis", BROADCASTS)
def _take_along_axis(random: Random, name: str) -> HostCall:
    x, indices, axis = BROADCASTS[name]
    chosen = random.indices(x[axis], indices, "raise")
    return call("take_along_axis", random.bits(x, "float32"), chosen, axis=axis)


@family("shape/take", (0, 1, 3))
def _take(random: Random, rank: int) -> HostCall:
    return call("take", random.bits((6,), "float32"), random.indices(6, (2, 3, 4)[:rank], "raise"))


_BOUNDS: dict[str, tuple[Any, ...]] = {
    "none_given": ([], []),
    "whole": ([None], [None]),
    "crop": ([1, 1, 2], [4, 5, 7]),
    "negative_bounds": ([-4, -100], [-1, -2]),
    "past_the_end": ([2, 7], [100, 9]),
    "steps": ([0, 1, 0], [None, None, None], [2, 3, 2]),
    "reversed": ([None] * 3, [None] * 3, [-1, -1, -1]),
    "negative_steps": ([4, -1], [0, -100], [-2, -4]),
    "empty": ([3], [1]),
    "empty_backwards": ([-100], [-200], [-1]),
    "huge_stop_backwards": ([-1], [2**63 - 1], [-1]),
    "huge_bounds": ([-(2**70)], [2**70]),
    "huge_step": ([1, None], [None, None], [2**64, -(2**64)]),
    "default_step": ([1, 0], [4, 5], [None, 2]),
    "axes": ([1, 2], [7, 4], [3, 1], [-1, 0]),
}


@family("shape", builders.SLICES, _BOUNDS)
def _slice(random: Random, function: str, name: str) -> HostCall:
    x, bounds = random.bits((5, 6, 8), "float32"), _BOUNDS[name]
    options = {"axes": bounds[3]} if len(bounds) > 3 else {}
    shape = _reference.by_slices(x.shape, *bounds).shape
    updates = [random.bits(shape, "float32")] if function == "replace_slice" else []
    return call(function, x, *updates, *bounds[:3], **options)


@family("shape/0d", builders.SLICES)
def _slice_of_0d(random: Random, function: str) -> HostCall:
    updates = [2.5] if function == "replace_slice" else []
    return call(function, random.bits((), "float32"), *updates, [], [])


@family("shape/broadcast", (*builders.SCATTERS, "replace_slice"), ("0d", "row", "column", "block"))
def _broadcast_updates(random: Random, function: str, kind: str) -> HostCall:
    base = builders.typical(random, function, reduction="add")
    position = 1 if function == "replace_slice" else 2
    updates = base.args[position]
    kept = {
        "0d": updates[(0,) * updates.ndim],
        "row": updates[(0,) * (updates.ndim - 1)],
        "column": updates[..., :1],
        "block": updates[:, :1],
    }
    return builders.with_argument(base, position, np.array(kept[kind]))


_OFFSETS: dict[str, tuple[list[int], tuple[str, ...]]] = {
    "no_segments": ([0], MODES[1:]),
    "all_empty": ([0, 0, 0], MODES[1:]),
    "one": ([0, 10], MODES),
    "inside": ([2, 2, 3, 8], MODES[1:]),
    "decreasing": ([0, 7, 3, 9, 1, 10], MODES[1:]),
    "outside": ([-5, 4, 2**40, 2**41, -(2**63), 2], MODES[1:]),
}


@family(
    "shape/segment_reduce",
    [(name, mode) for name, (_, modes) in _OFFSETS.items() for mode in modes],
    ("direct", "indexed"),
    ("flat", "rows", "empty_rows"),
)
def _segments(random: Random, name: str, mode: str, reading: str, row: str) -> HostCall:
    row_shape = {"flat": (), "rows": (2, 3), "empty_rows": (0,)}[row]
    x = random.numbers((10, *row_shape), "float32")
    options = {"indices": random.indices(10, (10,), mode)} if reading == "indexed" else {}
    offsets = np.array(_OFFSETS[name][0], np.int64)
    return call("segment_reduce", x, offsets, **options, reduction="mean", mode=mode, fill_value=-1)


@family("shape/segment_reduce/no_rows", ("direct", "indexed"))
def _segments_of_nothing(random: Random, reading: str) -> HostCall:
    options = {"indices": np.array([0, -1], np.int64)} if reading == "indexed" else {}
    return call("segment_reduce", np.zeros((0, 3), np.float32), [0, 0, 2], **options, mode="drop")


_GROUPS = {"0d": ((), 3), "none": ((0, 2), 3), "nothing": ((0,), 0), "sparse": ((2, 3), 700)}


@family("shape/group", _GROUPS, MODES)
@family("shape/group", ["no_places"], MODES[1:])
def _group(random: Random, name: str, mode: str) -> HostCall:
    shape, size = _GROUPS.get(name, ((5,), 0))
    return call("group", random.indices(size, shape, mode), size, mode=mode)
