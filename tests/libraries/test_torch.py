"""torch tensors: on the CPU, on the emulator, and on a real GPU."""

import math
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import cupy
import ml_dtypes
import numpy as np
import pytest
import torch

import gpuidx
from gpuidx._backends.cuda import runtime
from tests import emulator
from tests.emulator.foreign import torch_cuda
from tests.helpers import OPERATORS, assert_same_bits, assert_same_results, every_operator
from tests.real_gpu import GPUS

SMALL_FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def to_tensor(array):
    bits = torch.from_numpy(array.reshape(-1).view(np.uint8).copy())
    return bits.view(getattr(torch, array.dtype.name)).reshape(array.shape)


def to_numpy(tensor):
    name = str(tensor.dtype).removeprefix("torch.")
    bits = tensor.contiguous().reshape(-1).view(torch.uint8).numpy()
    return bits.view(getattr(ml_dtypes, name, name)).reshape(tensor.shape)


@contextmanager
def _real_stream():
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.cuda.synchronize()


@contextmanager
def _real_capture():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        yield graph


@contextmanager
def _opened(name):
    if name == "emulated":
        with emulator.device() as gpu, torch_cuda(gpu) as tensors:
            yield tensors
    elif name == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch is installed for the CPU only")
    else:
        yield SimpleNamespace(
            put=lambda tensor: tensor.to(name, copy=True),
            write=torch.Tensor.copy_,
            get=torch.Tensor.cpu,
            stream=_real_stream,
            capture=_real_capture,
        )


@pytest.fixture(params=["cpu", *GPUS])
def tensors(request):
    with _opened(request.param) as opened:
        yield opened


@pytest.fixture(params=GPUS)
def cuda(request):
    with _opened(request.param) as opened:
        yield opened


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "complex64", "bool"])
@pytest.mark.parametrize("name", OPERATORS)
def test_tensors_go_in_and_come_out(tensors, name, dtype):
    call = every_operator(name, dtype, "raise")[name]
    result = call.map_arrays(lambda array: tensors.put(to_tensor(array))).run(gpuidx)
    assert_same_results(result, lambda tensor: to_numpy(tensors.get(tensor)), call)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_small_floats_move_with_all_their_bits(tensors, dtype):
    x = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, dtype))
    indices = np.arange(len(x), -1, -1)
    result = gpuidx.gather(tensors.put(to_tensor(x)), indices.tolist(), mode="drop", fill_value=0.3)
    assert_same_bits(
        to_numpy(tensors.get(result)), gpuidx.gather(x, indices, mode="drop", fill_value=0.3)
    )


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_a_scalar_converts_as_it_does_for_a_numpy_array(dtype):
    def converted(x, value):
        try:
            result = gpuidx.scatter(x, 0, value)
        except ValueError:
            return None
        return (to_numpy(result) if torch.is_tensor(result) else result).tobytes()

    array = np.zeros(1, getattr(ml_dtypes, dtype))
    top = float(ml_dtypes.finfo(array.dtype).max)
    ties = [1 + 2**-digits + nudge for digits in (3, 4, 8) for nudge in (0, 2**-40)]
    edges = [0.0, 1e-3, 1e-5, 1e-40, 1e-300, top, top * 1.001, top * 1.2, 1e308, math.inf, 3]
    for value in [*ties, *edges, *(-value for value in ties + edges), math.nan]:
        assert converted(to_tensor(array), value) == converted(array, value), value


def test_out_writes_a_strided_view_in_place(tensors):
    cache = tensors.put(torch.zeros(3, 4, dtype=torch.bfloat16))
    column, version = cache.T[1], cache._version
    assert gpuidx.scatter(column, [2, 2], 1.5, reduction="add", out=column) is column
    assert tensors.get(cache).tolist() == [[0] * 4, [0] * 4, [0, 3, 0, 0]]
    assert cache._version > version


def test_autograd_learns_that_out_changed():
    weight, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * saved).sum()
    gpuidx.replace_slice(saved, 5, [0], [1], out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_parameter_is_a_plain_tensor_where_autograd_does_not_record():
    table = torch.nn.Parameter(torch.arange(3.0))
    for context in torch.no_grad, torch.inference_mode:
        with context():
            row = gpuidx.gather(table, [2])
            assert gpuidx.scatter(row, 0, 1, reduction="add", out=row).tolist() == [3]
        assert type(row) is torch.Tensor


def test_inputs_are_not_copied():
    vast = torch.arange(3.0).expand(2**40, 3)
    assert gpuidx.gather(vast, [2**40 - 1]).tolist() == [[0, 1, 2]]


def test_lazy_conjugates_are_read_and_not_written():
    x = torch.tensor([1 + 2j]).conj()
    assert gpuidx.gather(x, [0]).tolist() == [1 - 2j]
    with pytest.raises(ValueError, match="conjugated"):
        gpuidx.scatter(x, 0, 1, out=x)


def test_empty_and_0d_results():
    assert gpuidx.gather(torch.ones(2, 3), []).shape == (0, 3)
    assert gpuidx.gather(torch.ones(2, dtype=torch.bfloat16), torch.tensor(1)).shape == ()


def test_host_arrays_of_two_libraries_mix():
    updates = np.array([2], ml_dtypes.bfloat16)
    result = gpuidx.scatter(torch.zeros(2, dtype=torch.bfloat16), np.array([1]), updates)
    assert result.tolist() == [0, 2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda work: work(torch.ones(2).to_sparse()), "sparse"),
        (lambda work: torch.jit.trace(work, torch.ones(2)), "traced by torch.jit.trace"),
    ],
)
def test_a_tensor_that_gpuidx_cannot_reach_is_refused(run, message):
    with pytest.raises(TypeError, match=message):
        run(lambda x: gpuidx.gather(x, [0]))


def test_a_gpu_tensor_mixes_with_no_other_array(cuda):
    x = cuda.put(torch.zeros(2))
    with pytest.raises(TypeError, match=r"indices is a torch tensor on cpu, but x is .* on cuda:0"):
        gpuidx.gather(x, torch.tensor([0]))
    with pytest.raises(TypeError, match="indices is a CuPy array on cuda:0, but x is a torch"):
        gpuidx.gather(x, cupy.empty(1, int))


def test_work_follows_torchs_current_stream(cuda):
    x, step = cuda.put(torch.arange(4000)), cuda.put(torch.arange(4000).roll(-1))
    with cuda.stream():
        for _ in range(3):
            x = gpuidx.gather(x, step, mode="drop")
    assert torch.equal(cuda.get(x), torch.arange(4000).roll(-3))


@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "segment_reduce"])
def test_a_call_in_torchs_graph_replays_with_new_values(cuda, name):
    on_gpu = every_operator("warm-up")[name].map_arrays(lambda array: cuda.put(to_tensor(array)))
    on_gpu.run(gpuidx)
    with cuda.capture() as graph:
        result = on_gpu.run(gpuidx)
    call = every_operator("new")[name]
    for buffer, values in zip(on_gpu.args, call.args, strict=True):
        if torch.is_tensor(buffer):
            cuda.write(buffer, to_tensor(values))
    graph.replay()
    assert_same_results(result, lambda tensor: to_numpy(cuda.get(tensor)), call)


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_raise_mode_is_refused_in_torchs_graph(cuda):
    x = cuda.put(torch.zeros(2))
    with cuda.capture(), pytest.raises(RuntimeError, match="mode='drop'"):
        gpuidx.gather(x, 0)


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_cupy_array_is_refused_in_torchs_graph_unless_cupy_shares_its_stream(cuda):
    x, out = cupy.asarray(np.ones(2)), cupy.empty(())
    gpuidx.gather(x, 0, mode="drop", out=out)
    with cuda.capture(), pytest.raises(RuntimeError, match=r"gather: torch is capturing"):
        gpuidx.gather(x, 0, mode="drop", out=out)
    with cuda.capture():
        shared = runtime.external_stream(torch.cuda.current_stream(0).cuda_stream)
        with mock.patch.object(cupy.cuda, "get_current_stream", return_value=shared):
            assert gpuidx.gather(x, 0, mode="drop", out=out) is out


def test_cupy_can_capture_beside_torch(cuda):
    cuda.put(torch.ones(1))
    x, out = cupy.asarray(np.arange(3.0)), cupy.asarray(np.zeros(()))
    with cupy.cuda.Stream() as stream:
        gpuidx.gather(x, 1, mode="drop", out=out)
        stream.begin_capture()
        gpuidx.gather(x, 2, mode="drop", out=out)
        stream.end_capture().launch(stream)
        assert cupy.asnumpy(out) == 2


@pytest.mark.parametrize("name", ["gather", "sorted", "group"])
def test_deterministic_mode_fills_none_of_our_buffers(cuda, name):
    call = every_operator(name)[name]
    on_gpu = call.map_arrays(lambda array: cuda.put(to_tensor(array)))
    torch.use_deterministic_algorithms(True)
    try:
        result = on_gpu.run(gpuidx)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_same_results(result, lambda tensor: to_numpy(cuda.get(tensor)), call)
    assert not hasattr(cuda, "state") or cuda.state.bytes_filled == 0


def test_a_tensor_on_another_device_is_reached_through_torchs_guard():
    with emulator.device() as gpu, torch_cuda(gpu) as cuda:
        with torch.cuda.device(1):
            x = cuda.put(torch.arange(3))
        with mock.patch.object(cupy.cuda.runtime, "setDevice", side_effect=AssertionError):
            result = gpuidx.gather(x, [2])
        assert (result.get_device(), gpu.thread.device_id) == (1, 0)
        assert cuda.get(result).tolist() == [2]
