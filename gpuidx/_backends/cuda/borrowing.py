"""Calls on immutable GPU arrays whose library keeps its streams to itself, as JAX does."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuidx._backends.cuda.arrays import DeviceArray
from gpuidx._backends.cuda.backend import CudaBackend
from gpuidx._backends.cuda.runtime import Queue, current_stream_handle
from gpuidx._rules.layout import contiguous_strides
from gpuidx._rules.types import DType, Shape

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


def capsule_of(array: Any) -> Any:
    """Make the current stream wait for whatever computes an array, and hold its memory."""
    return array.__dlpack__(stream=current_stream_handle() or _DLPACK_NULL_STREAM)


@contextmanager
def _explaining_shortage() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        error.add_note(
            "gpuidx allocates from what JAX leaves, and by default JAX takes 75% of the GPU's "
            "memory at start; set XLA_PYTHON_CLIENT_PREALLOCATE=false"
        )
        raise


class _BorrowingQueue(Queue):
    __slots__ = ()

    allocate = _explaining_shortage()(Queue.allocate)
    reserve = _explaining_shortage()(Queue.reserve)


class BorrowingBackend(CudaBackend):
    __slots__ = ()

    def __init__(self, device: int) -> None:
        super().__init__(_BorrowingQueue(device))

    def borrow(self, array: Any) -> DeviceArray:
        self.forbid_capture("a JAX array cannot be used during a CUDA graph capture")
        capsule = capsule_of(array)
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
