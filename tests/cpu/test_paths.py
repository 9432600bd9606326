"""What the shared cases are too small, or too few, to show of each CPU path."""

from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import gpuidx
from bench import contest
from bench.workloads import WORKLOADS, Inputs
from gpuidx._backends.cpu import engines, settings
from gpuidx._backends.cpu.compiled import engine as compiled
from gpuidx._backends.cpu.folds import folder_of
from gpuidx._backends.cpu.vectorised import engine as vectorised
from gpuidx._rules.dtypes import fold_of
from gpuidx.conformance._cases import builders
from gpuidx.conformance._random import Random
from tests.helpers import CPU_PATHS, assert_same_bits, peak_bytes

ENGINES = pytest.mark.parametrize("engine", [vectorised, compiled], ids=["numpy", "numba"])
HALVES = pytest.mark.parametrize(
    "dtype", [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)], ids=str
)


@pytest.mark.parametrize("path", CPU_PATHS)
def test_a_path_takes_the_engine_that_it_names(path):
    with settings.override(**CPU_PATHS[path]):
        chosen = engines.engine_for(1, np.zeros(1, int), np.zeros(1))
    assert chosen is (compiled if path.startswith("numba") else vectorised)


@ENGINES
@HALVES
@pytest.mark.parametrize("only_finite", [True, False])
@np.errstate(all="ignore")
def test_every_half_float_widens_exactly(engine, dtype, only_finite):
    items = np.arange(2**16, dtype=np.uint16).view(dtype)
    items = items[np.isfinite(items) if only_finite else ~np.isnan(items)]
    states = np.empty(len(items), np.float32)
    engine.lift(folder_of(fold_of(dtype, "add"), 2), items, states)
    assert_same_bits(states, items.astype(np.float32))


@ENGINES
@HALVES
@np.errstate(all="ignore")
def test_sums_round_to_the_nearest_half_float_on_both_sides_of_every_tie(engine, dtype):
    upper = np.arange(2**20, dtype=np.uint32) << 12
    states = np.concatenate([upper - 1, upper, upper + 1]).view(np.float32)
    wanted, items = states.astype(dtype), np.empty(len(states), dtype)
    wanted[np.isnan(states)] = np.nan
    engine.lower(folder_of(fold_of(dtype, "add"), 2), states, items)
    assert_same_bits(items, wanted)


@pytest.mark.parametrize(
    "workload", [w for w in WORKLOADS if w.section == "main"][::2], ids=lambda w: w.name
)
def test_a_full_size_workload_has_numpys_bits_and_needs_little_memory(workload):
    call = workload.build(Inputs(1, is_small=False))
    wanted, results = contest.right_answer(call), []
    held = sum(array.nbytes for array in call.arrays().values()) + wanted.nbytes
    for has_numba in False, True:
        with settings.override(numba=has_numba, threads=2):
            extra = peak_bytes(lambda: results.append(call.run(gpuidx))) - wanted.nbytes
        assert np.array_equal(results.pop().view(np.uint8), wanted.view(np.uint8))
        assert extra <= max(held / 4, 64e6)


@pytest.mark.parametrize("path", ["numpy-1", "numba-1"])
@pytest.mark.parametrize("reduction", [None, "add", "mean"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("function", ["scatter", "scatter_elements"])
def test_a_write_in_place_needs_no_memory_that_grows_with_x(function, dtype, reduction, path):
    x = np.zeros((2**20, 16), dtype)
    indices = np.arange(0, len(x), 2**8)[:, None].repeat(16 if "elements" in function else 1, 1)

    def write():
        getattr(gpuidx, function)(x, indices, 1, reduction=reduction, out=x)

    with settings.override(**CPU_PATHS[path]):
        write()
        assert peak_bytes(write) < x.nbytes / 4


@pytest.mark.parametrize("path", ["numpy-1", "numba-1"])
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("places", [300, 30_000])
@pytest.mark.parametrize("dtype", ["float16", "int8", ">f4"])
def test_running_out_of_memory_for_states_leaves_out_untouched(dtype, places, in_place, path):
    random = Random("memory")
    call = builders.scattering(random, builders.rows((places, 64), (400,)), "int8", "mean")
    x, indices, updates = call.args[0].astype(dtype), call.args[1], call.args[2].astype(dtype)
    out = x if in_place else np.ones_like(x)
    before, wanted = out.copy(), gpuidx.scatter(x, indices, updates, reduction="mean")
    empty, failures = np.empty, 0

    def fail_once_large(shape, dtype):
        nonlocal large_left
        if np.prod(shape) >= 64 * 200 and (large_left := large_left - 1) < 0:
            raise MemoryError
        return empty(shape, dtype)

    with settings.override(**CPU_PATHS[path], block_items=512):
        while True:
            large_left = failures
            try:
                with mock.patch.object(np, "empty", fail_once_large):
                    gpuidx.scatter(x, indices, updates, reduction="mean", out=out)
                break
            except MemoryError:
                failures += 1
                assert_same_bits(out, before)
    assert failures
    assert_same_bits(out, wanted)
