"""Sizes on both sides of each warp, block, tile and radix pass, and every width of word."""

import numpy as np

from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.builders import elements, rows, tuples
from gpuidx.conformance._cases.registry import family
from gpuidx.conformance._layouts import LAYOUTS
from gpuidx.conformance._random import Random

WORDS = ("uint8", "uint16", "uint32", "uint64", "complex128")


def around(*edges: int) -> list[int]:
    return [edge + step for edge in edges for step in (-1, 0, 1)]


def _act(
    random: Random, action: str, geometry: builders.Geometry, dtype: str = "float32"
) -> HostCall:
    if action == "gather":
        return builders.gathering(random, geometry, dtype, "drop")
    reduction = None if action == "overwrite" else action
    return builders.scattering(random, geometry, dtype, reduction, "drop")


_ACTIONS = ("gather", "overwrite", "add")
_COUNTS = [1, *around(32, 64, 256, 512, 1024, 2048, 4096, 8192)]


@family("size/indices", _ACTIONS, ("line", "tuples", "rows"), _COUNTS)
def _index_count(random: Random, action: str, kind: str, count: int) -> HostCall:
    geometries = {
        "line": rows((300,), (count,)),
        "tuples": tuples((20, 30), (count, 2)),
        "rows": tuples((20, 30, 2), (count, 2)),
    }
    return _act(random, action, geometries[kind])


@family("size/indices/group", _COUNTS)
def _group_count(random: Random, count: int) -> HostCall:
    return call("group", random.indices(600, (count,), "pad"), 600, mode="pad")


@family("size/places", ("overwrite", "add", "group"), [1, 2, *around(2**8, 2**9, 2**16, 2**18)])
def _place_count(random: Random, action: str, count: int) -> HostCall:
    indices = random.indices(count, (4200,), "drop")
    indices[::7] = indices[1::7]
    indices[-3:] = count - 1, 0, -1
    if action == "group":
        return call("group", indices, count, mode="drop")
    base = _act(random, action, rows((count,), indices.shape), "float16")
    return builders.in_place(builders.with_argument(base, 1, indices))


@family("size/places/line", ("overwrite", "add"), around(2**16 - 1))
def _longest_line(random: Random, action: str, count: int) -> HostCall:
    base = _act(random, action, rows((count,), (2100,)), "uint8")
    base.args[1][-2:] = count - 1, count - 2
    return builders.in_place(base)


@family("size/row", _ACTIONS, (12,), [2, 3, 4, 5, *around(8, 32, 128, 256, 1024), 1028, 2052])
@family("size/row", _ACTIONS[1:], (1025,), (8, 9, 33))
def _row_length(random: Random, action: str, count: int, length: int) -> HostCall:
    return _act(random, action, rows((7, length), (count,)))


@family("size/row/sorted", _ACTIONS[1:], (255, 257, 1028))
def _sorted_row_length(random: Random, action: str, length: int) -> HostCall:
    base = _act(random, action, rows((40, length), (1025,)))
    # Most indices are ignored, which keeps the reference quick.
    base.args[1][random.below(12, (1025,)) > 0] = 40
    return builders.with_argument(base, 2, base.args[2][:, :1] if length == 257 else base.args[2])


@family("size/run", ("add", "mean", "overwrite"), (1, 3, 9), [*around(256, 2048), 4096, 4097, 9000])
def _run_length(random: Random, action: str, width: int, length: int) -> HostCall:
    """One hot place after a few others, so that its run starts inside a span."""
    base = _act(random, action, tuples((5, 8, width), (length + 900, 2)))
    indices = base.args[1]
    indices[:, 0] = 4
    indices[:20, 0], indices[500 : 500 + length] = 0, (2, 2)
    return base


@family("size/lines", _ACTIONS, ("rows", "columns"), [*around(8, 32), 600, 1100, 4300])
def _line_count(random: Random, action: str, kind: str, count: int) -> HostCall:
    length = 40 if count < 100 else 3
    if kind == "rows":
        return _act(random, action, elements((count, 5), (count, length), axis=1))
    return _act(random, action, elements((5, count), (length, count)))


@family("size/lines/long", _ACTIONS[1:], ("rows", "columns"), [*around(128, 1024), 4097])
def _line_length(random: Random, action: str, kind: str, length: int) -> HostCall:
    if kind == "rows":
        return _act(random, action, elements((2, 50), (2, length), axis=1))
    return _act(random, action, elements((50, 9), (length, 9)))


@family("size/batches", _ACTIONS[1:], [(300, 1), (100, 3), (9, 33), (3, 257), (3, 1025)])
def _batch_count(random: Random, action: str, batches: int, length: int) -> HostCall:
    return _act(random, action, rows((batches, 6, 8), (batches, length), axis=1, batch_dims=1))


@family("size/segments", (1, 4, 33, 132), [1, *around(8, 256)])
def _segment_count(random: Random, width: int, count: int) -> HostCall:
    return builders.reducing(random, (20, width), random.below(3, (count,)), mode="drop")


@family("size/segment", (1, 12, 132), [*around(6), 85, 86, 87, *around(1024)])
def _segment_length(random: Random, width: int, length: int) -> HostCall:
    lengths = np.array([1, length, 0] if width > 100 else [length, 1, length, 0][: 2 + width % 5])
    return builders.reducing(random, (20, width), lengths, reduction="mean", mode="drop")


@family("size/copy", ("uint8", "float32"), (1, 2), around(256, 1024, 4096))
def _copy_length(random: Random, dtype: str, step: int, count: int) -> HostCall:
    return call("strided_slice", random.bits((count * step + 1,), dtype), [1], [None], [step])


@family("size/unaligned", ("gather", "strided_slice"), [511, *range(512, 529), 5001])
def _unaligned_rows(random: Random, function: str, length: int) -> HostCall:
    if function == "strided_slice":
        return call(function, random.bits((5, length + 3), "uint8"), [3], [None], axes=[1])
    base = _act(random, "gather", rows((6, length), (9,)), "uint8")
    return builders.with_options(base.map_arrays(LAYOUTS["shifted"]), fill_value=7)


@family("size/unaligned/words", ("float16", "float32"), range(257, 265))
def _unaligned_words(random: Random, dtype: str, length: int) -> HostCall:
    base = _act(random, "gather", rows((6, length), (9,)), dtype)
    return builders.with_options(base.map_arrays(LAYOUTS["shifted"]), fill_value=-0.1)


@family("size/transpose", ["float32"], (15, 16, 32, 33, 70), (16, 31, 65))
@family("size/transpose", WORDS, [34], [17])
def _transpose(random: Random, dtype: str, height: int, width: int) -> HostCall:
    x = random.bits((2, width, height), dtype).transpose(0, 2, 1)
    return call("strided_slice", x, [], [])


@family("size/word", ("gather", "copy", "few", "tiles", "rows", "flat"), WORDS)
def _word(random: Random, kernel: str, dtype: str) -> HostCall:
    if kernel == "copy":
        return call("strided_slice", random.bits((9, 10), dtype), [0], [None], [2], axes=[1])
    geometries = {
        "gather": rows((9, 3), (20,)),
        "few": tuples((3, 3, 3), (20, 2)),
        "tiles": elements((3, 9), (3, 20), axis=1),
        "rows": tuples((30, 30, 3), (1025, 2)),
        "flat": tuples((30, 30), (1025, 2)),
    }
    return _act(random, kernel if kernel == "gather" else "overwrite", geometries[kernel], dtype)
