"""JAX's CUDA arrays on the emulator, as far as gpuidx can tell.

XLA's CUDA plugin cannot run on the mock driver. This stand-in lays host arrays over the emulator's
memory, and has a stream of its own.
"""

import ctypes
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np

DLPACK_CUDA = 2


def _memory(gpu, size, stream):
    address, owner = gpu.allocate(max(size, 1), stream)
    memory = (ctypes.c_uint8 * max(size, 1)).from_address(address)
    memory.owner = owner
    return memory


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
