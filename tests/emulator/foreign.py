"""CUDA arrays of torch and JAX on the emulator, as far as gpuidx can tell.

Both libraries are installed for the CPU only. These stand-ins lay their real host arrays over the
emulator's memory, and take the place of their streams and allocators.
"""

import ctypes
import math
import warnings
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import cupy
import jax
import numpy as np
import torch

from gpuidx._libraries import torch_cuda as adapter
from gpuidx.torch import _bad_indices
from tests.emulator import native

CAPTURE_GLOBAL = 0
DLPACK_CUDA = 2


def _memory(gpu, size, stream):
    address, owner = gpu.allocate(max(size, 1), stream)
    memory = (ctypes.c_uint8 * max(size, 1)).from_address(address)
    memory.owner = owner
    return memory


@contextmanager
def torch_cuda(gpu):
    """Gives `put`, `write` and `get` for tensors, and `stream` and `capture` to use in a `with`."""
    host_empty = torch.empty
    state = SimpleNamespace(stream=None, graph_memory=None, bytes_filled=0)

    class CudaTensor(torch.Tensor):
        is_cuda, is_cpu = True, False

        def get_device(self):
            return gpu.device_of(self.untyped_storage().data_ptr())

    def current_stream(device=None):
        stream = state.stream
        return SimpleNamespace(
            cuda_stream=stream.ptr if stream and device in (None, stream.device_id) else 0
        )

    def is_current_stream_capturing():
        if not state.stream and cupy.cuda.get_current_stream().is_capturing():
            raise RuntimeError("CUDA error: cudaErrorStreamCaptureImplicit")
        return state.graph_memory is not None

    def untyped_storage(size, *, device):
        assert device.index == gpu.thread.device_id
        memory = _memory(gpu, size, gpu.stream_at(current_stream(device.index).cuda_stream))
        if state.graph_memory is not None:
            state.graph_memory.append(memory)
        return torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()

    def empty(*shape, dtype=None, device=None, **options):
        if device is None or torch.device(device).type != "cuda":
            return host_empty(*shape, dtype=dtype, device=device, **options)
        (shape,) = shape
        size = math.prod(shape) * dtype.itemsize
        state.bytes_filled += size * torch.are_deterministic_algorithms_enabled()
        tensor = host_empty(0, dtype=dtype).set_(untyped_storage(size, device=device), 0, shape)
        return tensor.as_subclass(CudaTensor)

    @contextmanager
    def device_guard(device):
        with mock.patch.object(gpu.thread, "device_id", device):
            yield

    def write(tensor, values):
        gpu.wait_for_all()
        tensor.copy_(values)
        native.library().mark_written(tensor.data_ptr(), tensor.nbytes)
        return tensor

    def put(values):
        device = torch.device("cuda", gpu.thread.device_id)
        return write(empty(values.shape, dtype=values.dtype, device=device), values)

    def get(tensor):
        assert isinstance(tensor, CudaTensor)
        size = tensor.itemsize
        strides = [stride * size for stride in tensor.stride()]
        bits = gpu.read(tensor.data_ptr(), tensor.shape, strides, np.dtype(f"V{size}"))
        return (
            torch.from_numpy(bits.reshape(-1).view(np.uint8))
            .view(tensor.dtype)
            .reshape(tensor.shape)
        )

    @contextmanager
    def stream():
        gpu.wait_for_all()
        with mock.patch.object(state, "stream", gpu.new_stream(non_blocking=True)):
            yield state.stream

    @contextmanager
    def capture():
        """As `torch.cuda.graph` does: on a side stream, in a mode that forbids cudaMalloc."""
        graph = SimpleNamespace(memory=[])
        with stream() as side, mock.patch.object(state, "graph_memory", graph.memory):
            side.begin_capture(CAPTURE_GLOBAL)
            try:
                yield graph
            finally:
                graph.replay = side.end_capture().launch

    with (
        mock.patch.object(torch, "empty", empty),
        mock.patch.object(adapter, "UntypedStorage", untyped_storage),
        mock.patch.multiple(_bad_indices, _flags={}, _devices=set()),
        mock.patch.multiple(
            torch.cuda,
            synchronize=lambda device: gpu.stream_at(
                current_stream(device).cuda_stream
            ).synchronize(),
            current_stream=current_stream,
            device=device_guard,
            is_initialized=lambda: True,
            is_current_stream_capturing=is_current_stream_capturing,
        ),
    ):
        yield SimpleNamespace(
            put=put, write=write, get=get, stream=stream, capture=capture, state=state
        )


@contextmanager
def every_tensor_on(gpu):
    """Let whole models run: each tensor claims to be on the GPU, and moves there once gpuidx looks
    at it. torch's own operators run on the host, and those that would wait on a GPU count as waits.
    """
    view_of = adapter.view_of

    def move_and_view(tensor, dtype):
        storage = tensor.untyped_storage()
        if (size := storage.nbytes()) and not native.library().owner(storage.data_ptr(), size):
            memory = _memory(gpu, size, gpu.stream_at(torch.cuda.current_stream(0).cuda_stream))
            ctypes.memmove(memory, storage.data_ptr(), size)
            storage._swap_data_ptr_(torch.frombuffer(memory, dtype=torch.uint8).untyped_storage())
        if size:
            native.library().mark_written(storage.data_ptr(), size)
        return view_of(tensor, dtype)

    def waiting(operator):
        kernel = torch.library.get_kernel(operator, "CPU")

        def wait_and_run(keys, *arguments):
            gpu.stream_at(torch.cuda.current_stream(0).cuda_stream).synchronize()
            return kernel.call_boxed(keys, *arguments)

        return wait_and_run

    with (
        torch_cuda(gpu) as tensors,
        torch.library._scoped_library("aten", "IMPL") as library,
        mock.patch.object(adapter, "view_of", move_and_view),
        mock.patch.multiple(torch.Tensor, is_cuda=True, is_cpu=False, get_device=lambda _: 0),
    ):
        with warnings.catch_warnings(action="ignore"):
            for operator in "aten::_local_scalar_dense", "aten::nonzero":
                library.impl(operator, waiting(operator), "CPU", with_keyset=True)
        yield tensors


@contextmanager
def jax_cuda(gpu):
    """Gives `put` and `get` for JAX arrays, which are computed on a stream of JAX's own."""
    own_stream = gpu.new_stream(non_blocking=True)

    class Device:
        platform = "gpu"

    class CudaArray(jax.Array):
        def __init__(self, bits, dtype):
            self._bits, self._dtype = bits, dtype

        shape = property(lambda self: self._bits.shape)
        dtype = property(lambda self: self._dtype)

        def devices(self):
            return {Device}

        def view(self, dtype):
            if isinstance(traced := jax.numpy.ones(1).copy(), jax.core.Tracer):
                return traced  # as any operation does inside `jit`
            memory = _memory(gpu, self._bits.nbytes, own_stream)
            if size := self._bits.nbytes:
                gpu.copy(own_stream, ctypes.addressof(memory), self._bits.ctypes.data, size)
            return CudaArray(over(memory, self._bits)._bits, dtype)

        def copy(self):
            return self.view(self.dtype)

        def __dlpack_device__(self):
            return DLPACK_CUDA, 0

        def __dlpack__(self, *, stream):
            assert stream != 0, "DLPack writes the null stream as 1"
            gpu.stream_at(0 if stream == 1 else stream).wait_event(own_stream.record())
            return self._bits.__dlpack__()

    def over(memory, array):
        bits = np.ndarray(array.shape, f"u{array.itemsize}", memory)
        return CudaArray(bits, array.dtype)

    def put(values):
        memory = _memory(gpu, values.nbytes, own_stream)
        gpu.upload(own_stream, ctypes.addressof(memory), values.ctypes.data, values.nbytes)
        return over(memory, values)

    def from_dlpack(array):
        own_stream.wait_event(gpu.current_stream().record())
        memory = (ctypes.c_uint8 * array.nbytes).from_address(array.data.ptr)
        memory.owner = array
        return over(memory, array)

    def get(array):
        return gpu.read(array._bits.ctypes.data, array.shape, array._bits.strides, array.dtype)

    with mock.patch.object(jax.dlpack, "from_dlpack", from_dlpack):
        yield SimpleNamespace(put=put, get=get, stream=own_stream)
