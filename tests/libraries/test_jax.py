"""JAX arrays: on the CPU, on the emulator, and on a real GPU."""

import gc
import weakref
from types import SimpleNamespace

import cupy
import jax
import ml_dtypes
import numpy as np
import pytest

import gpuidx
from gpuidx.conformance import _reference
from tests import emulator
from tests.emulator.foreign import jax_cuda
from tests.helpers import (
    OPERATORS,
    assert_same_bits,
    assert_same_results,
    every_operator,
    peak_bytes,
)
from tests.real_gpu import GPUS


def jax_device(platform):
    if platform == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("JAX is installed for the CPU only")
    return jax.devices(platform)[0]


def on_cpu(values):
    return jax.device_put(np.asarray(values), jax.devices("cpu")[0])


@pytest.fixture(params=["cpu", *GPUS])
def arrays(request):
    if request.param == "emulated":
        with emulator.device() as gpu, jax_cuda(gpu) as opened:
            yield opened
        return
    place = jax_device(request.param)

    def get(array):
        assert array.devices() == {place}
        return np.asarray(array)

    yield SimpleNamespace(put=lambda values: jax.device_put(values, place), get=get)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("name", OPERATORS)
def test_arrays_go_in_and_come_out(arrays, name, dtype):
    call = every_operator(name, dtype, "raise")[name]
    with jax.enable_x64(name == "group"):
        assert_same_results(call.map_arrays(arrays.put).run(gpuidx), arrays.get, call)


def test_float8_moves_with_all_its_bits(arrays):
    x = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn)
    result = gpuidx.strided_slice(arrays.put(x), [None], [None], [-1])
    assert_same_bits(arrays.get(result), x[::-1])


def test_out_is_refused(arrays):
    x = arrays.put(np.zeros(2, np.float32))
    with pytest.raises(TypeError, match="out is a JAX array, which is immutable"):
        gpuidx.scatter(x, 0, 1, out=x)


@pytest.mark.parametrize("platform", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_groups_are_int32_where_int64_is_off(platform):
    indices = np.int32([2, 0, 2])
    groups = gpuidx.group(jax.device_put(indices, jax_device(platform)), 3)
    for actual, wanted in zip(groups, _reference.group(indices, 3), strict=True):
        assert_same_bits(actual, wanted.astype(np.int32))


def test_inputs_are_not_copied_on_the_cpu():
    x = on_cpu(np.zeros((1000, 1000), ml_dtypes.bfloat16))
    gpuidx.gather(x, [0])
    assert peak_bytes(lambda: gpuidx.gather(x, [0])) < x.nbytes / 10


def test_neither_library_can_reuse_memory_that_the_other_still_reads(emulated):
    with jax_cuda(emulated) as arrays, cupy.cuda.Stream(non_blocking=True) as ours:
        x = arrays.put(np.arange(4, dtype=np.int32))
        result = gpuidx.gather(x, 2, mode="drop")
        assert ours.seen == arrays.stream.seen
        assert arrays.get(result) == 2


def test_a_result_is_jaxs_own_and_an_input_is_let_go(emulated):
    with jax_cuda(emulated) as arrays:
        x = arrays.put(np.arange(4, dtype=np.int32))
        memory, result = weakref.ref(x._bits), gpuidx.gather(x, 2, mode="drop")
        del x
        gc.collect()
        assert memory() is None
        assert not isinstance(result._bits.base.owner, cupy.ndarray)


def test_running_out_of_memory_names_jaxs_share(emulated):
    with jax_cuda(emulated) as arrays:
        x, emulated.free_bytes = arrays.put(np.arange(4, dtype=np.int32)), 0
        with pytest.raises(MemoryError, match="XLA_PYTHON_CLIENT_PREALLOCATE=false"):
            gpuidx.gather(x, 2, mode="drop")


@pytest.mark.gpu
def test_inputs_and_results_can_be_donated():
    double = jax.jit(lambda x: 2 * x, donate_argnums=0)
    x = jax.device_put(np.arange(4, dtype=np.int32), jax_device("cuda"))
    result = gpuidx.strided_slice(x, [None], [None], [-1])
    assert (double(x) + double(result)).tolist() == [6] * 4
    assert x.is_deleted()
    assert result.is_deleted()
