"""Calls on immutable GPU arrays whose library keeps its streams to itself, as JAX does."""

import ctypes
from collections import deque
from typing import Any

import numpy as np

from gpuidx._cuda.arrays import DeviceArray
from gpuidx._cuda.backend import CudaBackend
from gpuidx._cuda.runtime import Queue
from gpuidx._layout import contiguous_strides
from gpuidx._types import DType, Shape

_DLPACK_NULL_STREAM = 1


class _Tensor(ctypes.Structure):
    """DLPack's DLTensor. CuPy's own import refuses float8."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# The lender would reuse an array's memory on its own stream as soon as the caller let go of it,
# so each call's capsules are held until an event says that its kernels are done.
_loans: deque[tuple[Any, list[Any]]] = deque()


class BorrowingBackend(CudaBackend):
    __slots__ = ("_capsules",)

    def __init__(self, device: int) -> None:
        super().__init__(Queue(device))
        self._capsules: list[Any] = []

    def borrow(self, array: Any) -> DeviceArray:
        """View an array, once the stream has waited for whatever computes it."""
        self.forbid_capture("a JAX array cannot be used during a CUDA graph capture")
        capsule = array.__dlpack__(stream=self._queue.stream.ptr or _DLPACK_NULL_STREAM)
        self._capsules.append(capsule)
        tensor, dtype = _open_capsule(capsule, b"dltensor").contents, array.dtype
        if tensor.strides:
            strides = tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim])
        else:
            strides = contiguous_strides(array.shape, dtype.itemsize)
        return DeviceArray(tensor.data + tensor.byte_offset, array.shape, strides, dtype, capsule)

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray:
        """A dtype that CuPy cannot hold is allocated as unsigned integers."""
        held = np.dtype(f"u{dtype.itemsize}") if dtype.name.startswith("float8") else dtype
        view = super().empty(shape, held)
        return DeviceArray(view.address, shape, view.strides, dtype, view.owner)

    scratch = empty

    def close(self) -> None:
        try:
            if self._capsules:
                _return_finished_loans()
                _loans.append((self._queue.mark(), self._capsules))
        finally:
            super().close()


def _return_finished_loans() -> None:
    # Each step is atomic, so threads need no lock.
    for _ in range(len(_loans)):
        try:
            loan = _loans.popleft()
        except IndexError:
            return
        if not loan[0].done:
            _loans.appendleft(loan)
            return
