"""JAX arrays: on the CPU, on the emulator, and on a real GPU."""

import gc
import weakref
from types import SimpleNamespace

import cupy
import jax
import jax.numpy as jnp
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


def on_cpu(values):
    return jax.device_put(np.asarray(values), jax.devices("cpu")[0])


@pytest.fixture(params=["cpu", *GPUS])
def arrays(request):
    if request.param == "emulated":
        with emulator.device() as gpu, jax_cuda(gpu) as opened:
            yield opened
        return
    if request.param == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("JAX is installed for the CPU only")
    place = jax.devices(request.param)[0]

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


@pytest.mark.parametrize("platform", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_groups_are_int32_where_int64_is_off(platform):
    indices = np.int32([2, 0, 2])
    groups = gpuidx.group(jax.device_put(indices, jax.devices(platform)[0]), 3)
    for actual, wanted in zip(groups, _reference.group(indices, 3), strict=True):
        assert_same_bits(actual, wanted.astype(np.int32))


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.grad])
def test_a_traced_array_is_refused(transform):
    with pytest.raises(TypeError, match="gather: x is traced"):
        transform(lambda x: gpuidx.gather(x, 0))(jnp.ones((2, 2)))


def test_inputs_are_not_copied_on_the_cpu():
    x = on_cpu(np.zeros((1000, 1000), ml_dtypes.bfloat16))
    gpuidx.gather(x, [0])
    assert peak_bytes(lambda: gpuidx.gather(x, [0])) < x.nbytes / 10


def test_an_input_is_held_until_the_gpu_is_done_with_it(emulated):
    with jax_cuda(emulated) as arrays, cupy.cuda.Stream(non_blocking=True):
        x = arrays.put(np.arange(4, dtype=np.int32))
        memory = weakref.ref(x._bits)
        result = gpuidx.gather(x, 2, mode="drop")
        del x
        gpuidx.gather(arrays.put(np.int32([0])), 0, mode="drop")
        gc.collect()
        assert memory() is not None
        assert arrays.get(result) == 2
        gpuidx.gather(arrays.put(np.int32([0])), 0, mode="drop")
        gc.collect()
        assert memory() is None
