"""CuPy arrays, on CuPy's current stream and from its allocator."""

from typing import Any

from gpuidx._backends.cuda import runtime
from gpuidx._backends.cuda.arrays import DeviceArray
from gpuidx._backends.cuda.backend import CudaBackend
from gpuidx._libraries import Library


class CuPy(Library):
    noun = "a CuPy array"

    def device(self, name: str, array: Any) -> int:
        return array.data.device_id

    def open(self, device: int) -> CudaBackend:
        return CudaBackend(runtime.Queue(device))

    def view(self, name: str, array: Any, backend: Any) -> DeviceArray:
        return DeviceArray(array.data.ptr, array.shape, array.strides, array.dtype, array)

    def wrap(self, view: DeviceArray, like: Any) -> Any:
        return view.owner

    def check_writable(self, array: Any, view: Any) -> None:
        """CuPy has no read-only arrays."""


CUPY = CuPy()
