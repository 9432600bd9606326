"""Which kernels a call takes, on both sides of each threshold, and that all give the same bits."""

import numpy as np
import pytest

import gpuidx
from gpuidx import _shapes
from gpuidx._backend import Writing
from gpuidx._cuda import choose, tuning
from gpuidx._cuda.arrays import layout_of
from gpuidx._layout import contiguous_strides
from gpuidx.conformance._calls import call
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.builders import elements, rows, tuples
from gpuidx.conformance._devices import Cuda
from gpuidx.conformance._layouts import LAYOUTS
from gpuidx.conformance._random import Random
from tests.emulator import device as emulator
from tests.helpers import FORCING, assert_matches_reference, assert_same_bits, kernels_run

SORT = {"make_keys", "radix_count", "radix_scan", "radix_move"}


def add(geometry, in_place=True, dtype="float32", reduction="add"):
    def build(random):
        base = builders.scattering(random, geometry, dtype, reduction, "drop")
        return builders.in_place(base) if in_place else base

    return build


def shifted_rows(length):
    def build(random):
        base = builders.gathering(random, rows((4, length), (5,)), "uint8", "drop")
        return base.map_arrays(LAYOUTS["shifted"])

    return build


def transposed(height, width):
    return lambda random: call("strided_slice", random.bits((width, height), "float32").T, [], [])


CHOICES = {
    "short unaligned rows": (shifted_rows(511), ["gather"]),
    "long unaligned rows": (shifted_rows(512), ["gather_unaligned"]),
    "thin transpose": (transposed(15, 40), ["copy"]),
    "flat transpose": (transposed(40, 15), ["copy"]),
    "transpose": (transposed(16, 16), ["transpose"]),
    "longest few": (add(rows((9, 8), (1024,))), ["scatter_few"]),
    "shortest sort": (add(rows((9, 8), (1025,))), ["fold_rows", "fold_long_runs"]),
    "sorted overwrite": (add(rows((9, 8), (1025,)), reduction=None), ["fold_rows"]),
    "most lists for few": (add(tuples((32, 3, 3), (32, 1024, 2), batch_dims=1)), ["scatter_few"]),
    "too many lists": (add(tuples((33, 3, 3), (33, 1024, 2), batch_dims=1)), ["fold_flat"]),
    "narrow rows": (add(rows((9, 7), (50,))), ["scatter_tiles"]),
    "wide rows": (add(rows((9, 8), (50,))), ["scatter_few"]),
    "dense line": (add(rows((320,), (10,))), ["scatter_tiles"]),
    "sparse line": (add(rows((321,), (10,))), ["scatter_few"]),
    "sparse line, copied": (add(rows((321,), (10,)), in_place=False), ["scatter_tiles"]),
    "cropped lines": (add(elements((3, 9), (2, 9), axis=1), False), ["copy", "scatter_tiles"]),
    "longest list for one tile": (add(rows((50,), (4096,))), ["scatter_tiles"]),
    "longer list": (add(rows((50,), (4097,))), ["fold_flat", "fold_long_runs"]),
    "no run can be long": (add(tuples((9, 9), (2048, 2))), ["fold_flat"]),
    "a run can be long": (add(tuples((9, 9), (2049, 2))), ["fold_flat", "fold_long_runs"]),
    "most columns": (add(rows((65535,), (2100,)), dtype="uint8"), ["scatter_tiles"]),
    "too many columns": (
        add(rows((65536,), (2100,)), dtype="uint8"),
        ["fold_flat", "fold_long_runs"],
    ),
}
# Thresholds that only a large call would cross, moved to where a small one does.
MOVED = {
    "few_always": ({"few_always": 40, "few_comparisons": 0}, lambda n: rows((9, 8), (n,)), 40),
    "tiles_many_lines": (
        {"tiles_many_lines": 5, "tiles_short_list": 0},
        lambda n: elements((n, 9), (n, 20), axis=1),
        4,
    ),
}


@pytest.mark.parametrize("name", CHOICES)
def test_choice(emulated, name):
    build, kernels = CHOICES[name]
    assert_matches_reference(Cuda(0), lambda: build(Random(name)))
    assert [kernel for kernel in kernels_run(emulated) if kernel not in SORT] == kernels


@pytest.mark.parametrize("name", MOVED)
def test_both_sides_of_a_moved_threshold(name):
    numbers, geometry, edge = MOVED[name]
    chosen = []
    for size in edge, edge + 1:
        with emulator() as gpu, tuning.override(**numbers):
            assert_matches_reference(Cuda(0), lambda n=size: add(geometry(n))(Random(name)))
            chosen.append(kernels_run(gpu)[-1])
    assert chosen[0] != chosen[1]


@pytest.mark.parametrize(
    ("shared_kib", "kernel"), [(64, "scatter_few"), (227, "scatter_tiles")], ids=["T4", "H100"]
)
def test_a_line_goes_to_shared_memory_only_on_a_device_that_has_enough(shared_kib, kernel):
    with emulator(shared_bytes=shared_kib * 1024) as gpu:
        build = add(rows((20_000,), (1000,)))
        assert_matches_reference(Cuda(0), lambda: build(Random("line")))
        assert kernels_run(gpu) == [kernel]


@pytest.mark.parametrize(
    "geometry", [elements((70, 9), (70, 45), axis=1), elements((9, 70), (45, 70))]
)
def test_a_small_device_gets_many_lines_in_a_tile(geometry):
    with emulator(multiprocessors=1):
        assert_matches_reference(Cuda(0), lambda: add(geometry, False)(Random("lines")))


@pytest.mark.parametrize(("limit", "offset"), [(401, "i32"), (400, "i64")])
def test_offsets_are_wide_once_an_operand_reaches_the_limit(emulated, limit, offset):
    with tuning.override(narrow_offset_limit=limit):
        gpuidx.gather(emulated.put(np.zeros(100, np.float32)), 0, mode="drop")
    assert emulated.kernels == [f"gather<u32, {offset}, 4>"]


FORCED = [
    ("few", "scatter_few", rows((9, 3), (60,))),
    ("tiles", "scatter_tiles", rows((9, 16), (60,))),
    ("sorted", "fold_rows", rows((9, 3), (60,))),
    ("sorted", "fold_flat", elements((9, 3), (60, 3))),
    ("long_runs", "fold_long_runs", rows((9, 20), (60,))),
    ("long_runs", "fold_long_runs", rows((9,), (60,))),
    ("wide", "fold_flat", rows((9,), (60,))),
]


@pytest.mark.parametrize("reduction", ["add", "mean", "max"])
@pytest.mark.parametrize(("forcing", "kernel", "geometry"), FORCED)
def test_each_scatter_kernel_forced_on_a_small_call(gpu, forcing, kernel, geometry, reduction):
    with tuning.override(**FORCING[forcing]):
        assert_matches_reference(
            Cuda(0), lambda: add(geometry, reduction=reduction)(Random(kernel))
        )
    assert not hasattr(gpu, "kernels") or kernel in kernels_run(gpu)


@pytest.mark.parametrize(
    ("count", "numbers"),
    [(3 * 4096 + 5, {"most_chunks": 2}), (257 * 4096 + 1, {})],
    ids=["several tiles in a chunk", "several batches of chunks in a scan"],
)
def test_the_sort_of_many_keys(gpu, count, numbers):
    indices = np.random.default_rng(0).integers(0, 300, count, np.int16)
    with tuning.override(**numbers):
        order, _ = gpuidx.group(gpu.put(indices), 300)
    assert_same_bits(gpu.get(order), np.argsort(indices, kind="stable"))


def test_a_long_run_stays_with_its_threads_in_a_call_that_moves_enough(emulated):
    build = add(rows((2, 8), (1100,)))
    with tuning.override(rows_bytes_per_step=32):
        assert_matches_reference(Cuda(0), lambda: build(Random("runs")))
    assert kernels_run(emulated)[-1] == "fold_rows"


@pytest.mark.parametrize("lines", [2**31 - 1, 2**31, 2**33])
@pytest.mark.parametrize("in_place", [False, True])
def test_more_lines_than_a_grid_has_blocks_take_another_kernel(lines, in_place):
    def layout(shape, dtype):
        return layout_of(shape, contiguous_strides(shape, dtype.itemsize), dtype, 0)

    x, indices = layout((lines, 2, 2), np.dtype("u1")), layout((2,), np.dtype("i8"))
    indexing = _shapes.along_axis(x.shape, indices.shape, 1, 0)
    program = choose.scatter(
        tuning.Hardware(132, 227 * 1024), tuning.current, indexing, None if in_place else x,
        indices, x, x, Writing(None, False), "drop", not in_place,
    )  # fmt: skip
    assert 0 < max(launch.grid[0] for launch in program.launches) < 2**31
