"""Devices, streams, memory and kernels. No other module touches CuPy."""

import sys
import threading
from functools import cache, lru_cache
from typing import Any

import numpy as np

from gpuidx._backends.cuda import graph_memory, sources
from gpuidx._backends.cuda.arrays import DeviceArray
from gpuidx._backends.cuda.launch_plan import Kernel, Launch
from gpuidx._backends.cuda.requirement import import_cupy
from gpuidx._backends.cuda.tuning import Hardware
from gpuidx._rules.types import DType, HostArray, Shape

cupy = import_cupy()
cuda = cupy.cuda
cudart = cupy.cuda.runtime

_OLDEST_CAPABILITY = 7

_loaded: dict[tuple[int, Kernel], Any] = {}
_loading = threading.Lock()


@cache
def hardware(device: int) -> Hardware:
    return Hardware(
        cudart.deviceGetAttribute(cudart.cudaDevAttrMultiProcessorCount, device),
        cudart.deviceGetAttribute(cudart.cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
    )


def current_stream_handle() -> int:
    return cuda.get_current_stream().ptr


def driver_version() -> int:
    return cudart.driverGetVersion()


def device_names() -> list[str]:
    """Raises CuPy's own error where there is no driver or no device."""
    devices = range(cudart.getDeviceCount())
    return [cudart.getDeviceProperties(device)["name"].decode() for device in devices]


def compile_kernel(kernel: Kernel, device: int) -> Any:
    """One name to a module, since CuPy's disk cache is keyed by all of a module's names."""
    if (major := cudart.getDeviceProperties(device)["major"]) < _OLDEST_CAPABILITY:
        raise RuntimeError(
            f"gpuidx's kernels need a GPU of compute capability {_OLDEST_CAPABILITY}.0 (Volta) or "
            f"later, and cuda:{device} has {major}.x"
        )
    code = sources.source_of(kernel.file)
    module = cupy.RawModule(code=code, options=sources.OPTIONS, name_expressions=[kernel.name])
    function = module.get_function(kernel.name)
    most = hardware(device).shared_bytes - function.shared_size_bytes
    function.max_dynamic_shared_size_bytes = most
    return function


class Queue:
    """CuPy's current stream and its allocator, on a device that is current until `close`."""

    __slots__ = ("_previous", "device", "stream")

    def __init__(self, device: int) -> None:
        self.device, self._previous = device, cudart.getDevice()
        if self._previous != device:
            cudart.setDevice(device)
        self.stream = cuda.get_current_stream(device)
        if _torch_is_capturing() and not self.is_capturing():
            self.close()
            raise RuntimeError(
                "torch is capturing a CUDA graph, but this call would run on CuPy's stream, and "
                "replays would lack it; pass torch tensors, or make torch's stream current in CuPy"
            )

    def close(self) -> None:
        if self._previous != self.device:
            cudart.setDevice(self._previous)

    def is_capturing(self) -> bool:
        # The null stream is never captured, and asking it fails while another stream is.
        return self.stream.ptr != 0 and cudart.streamIsCapturing(self.stream.ptr)

    def allocate(self, shape: Shape, dtype: DType) -> DeviceArray:
        if dtype.isbuiltin == 2:
            # CuPy allocates no float8 or 4-bit array, but it can view bytes as one.
            array = cupy.empty(shape, f"u{dtype.itemsize}").view(dtype)
        else:
            array = cupy.empty(shape, dtype)
        memory = self._kept_for_a_graph(array.data)
        return DeviceArray(memory.ptr, shape, array.strides, dtype, array)

    def reserve(self, size: int) -> tuple[int, Any]:
        """Give the address of some scratch bytes, and what keeps them."""
        memory = self._kept_for_a_graph(cuda.alloc(size))
        return memory.ptr, memory

    def _kept_for_a_graph(self, memory: Any) -> Any:
        # A graph owns what `malloc_async` gives, and cannot be replayed until that is freed.
        if self.is_capturing() and not isinstance(memory.mem, cuda.MemoryAsync):
            graph_memory.keep(self.stream.ptr, memory)
        return memory

    def load(self, launch: Launch) -> Any:
        if not launch.function:
            launch.function = _loaded.get((self.device, launch.kernel)) or self._compile(launch)
        return launch.function

    def launch(self, launch: Launch, bound: tuple[int, ...]) -> None:
        function = launch.function or self.load(launch)
        blocks, shared_bytes, args = launch.bind(bound)
        function(
            (blocks,), launch.block, (np.void(args),), shared_mem=shared_bytes, stream=self.stream
        )

    def clear(self, address: int, size: int) -> None:
        cudart.memsetAsync(address, 0, size, self.stream.ptr)

    def upload(self, address: int, array: HostArray) -> None:
        """The driver has read pageable memory by the time that it returns."""
        self._copy(address, array.ctypes.data, array.nbytes, cudart.memcpyHostToDevice)

    def download(self, address: int, shape: Shape, dtype: DType) -> HostArray:
        """Wait for the stream, and fetch a contiguous array."""
        array = np.empty(shape, dtype)
        self._copy(array.ctypes.data, address, array.nbytes, cudart.memcpyDeviceToHost)
        cudart.streamSynchronize(self.stream.ptr)
        return array

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        if size:
            cudart.memcpyAsync(target, source, size, kind, self.stream.ptr)

    def _compile(self, launch: Launch) -> Any:
        with _loading:
            if (key := (self.device, launch.kernel)) not in _loaded:
                _loaded[key] = compile_kernel(launch.kernel, self.device)
            return _loaded[key]


def _torch_is_capturing() -> bool:
    torch_cuda = sys.modules.get("torch.cuda")
    if not (torch_cuda and torch_cuda.is_initialized()):
        return False
    # torch would raise if asked about its null stream while CuPy captures another.
    return torch_cuda.current_stream().cuda_stream != 0 and torch_cuda.is_current_stream_capturing()


class _StreamHandle(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


@lru_cache(maxsize=256)
def external_stream(stream: int) -> Any:
    return cuda.Stream.from_external(_StreamHandle(stream))
