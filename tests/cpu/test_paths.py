"""What the shared cases are too small, or too few, to show of each CPU engine."""

from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import gpuidx
from bench import contest
from bench.workloads import WORKLOADS, Inputs
from gpuidx._backends.cpu import compiled, settings
from tests.helpers import CPU_PATHS, assert_same_bits, peak_bytes

HALVES = pytest.mark.parametrize(
    "dtype", [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)], ids=str
)


@pytest.fixture(params=["numpy", "compiled-1", "compiled-2"])
def _engine(request):
    with settings.override(**CPU_PATHS[request.param]):
        yield


@pytest.mark.parametrize("path", CPU_PATHS)
def test_a_path_takes_the_engine_that_it_names(path):
    assert compiled.loops, compiled.why_absent
    spy = mock.patch.object(compiled.loops, "scatter", wraps=compiled.loops.scatter)
    with settings.override(**CPU_PATHS[path]), spy as scatter:
        gpuidx.scatter(np.zeros(1), [0], 1, reduction="add")
    assert scatter.called == path.startswith("compiled")


@HALVES
@pytest.mark.usefixtures("_engine")
@np.errstate(all="ignore")
def test_every_half_float_is_widened_and_rounded_as_numpy_does(dtype):
    """A weight of float32 puts the product on, or just beside, the tie above each number."""
    items = np.arange(2**16, dtype=np.uint16).view(dtype)
    numbers = items.astype(np.float32)
    ties = (numbers.astype(float) + np.roll(numbers, -1)).astype(np.float32) / 2
    ones, each = np.ones((len(items), 9), dtype), np.arange(len(items) + 1)
    for x, weights in [
        (items[:, None] * ones, np.full(len(items), 1.25, np.float32)),
        *((ones, (ties.view(np.int32) + step).view(np.float32)) for step in (-1, 0, 1)),
    ]:
        wanted = (x.astype(np.float32) * weights[:, None]).astype(dtype)
        wanted[np.isnan(wanted)] = np.nan
        assert_same_bits(gpuidx.segment_reduce(x, each, weights=weights), wanted)


@pytest.mark.parametrize(
    "workload", [w for w in WORKLOADS if w.section == "main"][::2], ids=lambda w: w.name
)
@pytest.mark.slow
def test_a_full_size_workload_has_numpys_bits_and_needs_little_memory(workload):
    call = workload.build(Inputs(1, is_small=False))
    wanted, results = contest.right_answer(call), []
    held = sum(array.nbytes for array in call.arrays().values()) + wanted.nbytes
    with settings.override(threads=2):
        extra = peak_bytes(lambda: results.append(call.run(gpuidx))) - wanted.nbytes
    assert np.array_equal(results.pop().ravel().view(np.uint8), wanted.view(np.uint8))
    assert extra <= max(held / 4, 64e6)


@pytest.mark.parametrize("reduction", [None, "add", "mean"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("function", ["scatter", "scatter_elements"])
@pytest.mark.usefixtures("_engine")
def test_a_write_in_place_needs_no_memory_that_grows_with_x(function, dtype, reduction):
    x = np.zeros((2**20, 16), dtype)
    indices = np.arange(0, len(x), 2**8)[:, None].repeat(16 if "elements" in function else 1, 1)
    write = getattr(gpuidx, function)
    assert peak_bytes(lambda: write(x, indices, 1, reduction=reduction, out=x)) < x.nbytes / 4


@pytest.mark.parametrize("width", [32, 33, 200])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1], np.s_[:, ::-1]])
@pytest.mark.usefixtures("_engine")
def test_many_wide_rows_of_a_copy_are_overwritten(width, view):
    random = np.random.default_rng(0)
    x, updates = random.random((1500, width), np.float32), random.random((1100, width), np.float32)
    indices, wanted = random.integers(len(x) + 99, size=len(updates)), x[view].copy()
    for index, update in zip(indices, updates, strict=True):
        wanted[index : index + 1] = update
    assert_same_bits(gpuidx.scatter(x[view], indices, updates, mode="drop"), wanted)
    out = np.empty_like(x)[view]
    assert_same_bits(gpuidx.scatter(x[view], indices, updates, mode="drop", out=out), wanted)


@pytest.mark.parametrize("step", [-2, -3])
@pytest.mark.parametrize("length", [200, 2048, 3072, 7000])
@pytest.mark.usefixtures("_engine")
def test_long_rows_of_bytes_are_read_backwards(step, length):
    x = np.random.default_rng(0).integers(256, size=(6, length), dtype=np.uint8)
    sliced = gpuidx.strided_slice(x, [None] * 2, [None] * 2, [2, step])
    assert_same_bits(sliced, x[::2, ::step])


def test_two_million_half_float_adds_in_place_need_under_64_mb():
    x, indices = np.zeros(30_000_000, np.float16), np.arange(2_000_000) * 7919 % 30_000_000
    assert peak_bytes(lambda: gpuidx.scatter(x, indices, 1, reduction="add", out=x)) <= 64e6
    assert np.count_nonzero(x) == len(indices)


@pytest.mark.usefixtures("_engine")
def test_empty_indices_are_never_read():
    indices = np.ndarray((1, 0), np.int8, np.full(4, 99, np.int8), 0, (0, 0))
    assert gpuidx.gather_elements(np.zeros((3, 2)), indices).shape == (1, 0)


@pytest.mark.parametrize("reduction", [None, "add", "mean"])
@pytest.mark.parametrize("empty", [np.s_[:, :0], np.s_[:, :, :0]], ids=["middle", "last"])
@pytest.mark.usefixtures("_engine")
def test_empty_rows_that_keep_their_strides_write_nothing(empty, reduction):
    whole, updates = np.zeros((3, 2, 4), np.float32), np.ones((1, 2, 4), np.float32)
    gpuidx.scatter(whole[empty], [0], updates[empty], reduction=reduction, out=whole[empty])
    assert not whole.any()
