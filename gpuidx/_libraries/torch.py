"""torch tensors. On a GPU, work runs on torch's stream and takes memory from its allocator."""

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.autograd import forward_ad

from gpuidx._backends import DeviceBackend
from gpuidx._backends.cpu.backend import CPU_BACKEND
from gpuidx._backends.cuda.requirement import import_cupy
from gpuidx._libraries import CPU, Library
from gpuidx._libraries.torch_dtypes import TORCH_DTYPES, numpy_dtype
from gpuidx._rules.dtypes import standing_in
from gpuidx._rules.types import DType, HostArray, View

if TYPE_CHECKING:
    from types import ModuleType


class _HostMemory:
    """Lends NumPy a tensor's memory, in a third of DLPack's time. `numpy()` would freeze its size."""

    __slots__ = ("__array_interface__", "_tensor")

    def __init__(self, tensor: torch.Tensor, dtype: DType) -> None:
        size, self._tensor = dtype.itemsize, tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "shape": tensor.shape,
            "strides": tuple([stride * size for stride in tensor.stride()]),
            "typestr": dtype.str,
        }


class Torch(Library):
    noun = "a torch tensor"

    def device(self, name: str, array: torch.Tensor) -> int | str:
        _check_plain(name, array)
        if array.is_cuda:
            return array.get_device()
        if not array.is_cpu:
            raise TypeError(f"{name} is on {array.device}; gpuidx runs on the CPU and on CUDA")
        return CPU

    def open(self, device: int | str) -> DeviceBackend[Any]:
        return CPU_BACKEND if device == CPU else cuda_adapter().open_backend(device)

    def view(self, name: str, array: torch.Tensor, backend: Any) -> View:
        if array.is_cuda:
            return cuda_adapter().view_of(_resolved(array), numpy_dtype(array.dtype))
        return self.host_view(array)

    def host_view(self, tensor: torch.Tensor) -> HostArray:
        dtype = numpy_dtype(tensor.dtype)
        if not tensor.numel():
            return np.empty(tensor.shape, dtype)
        view = np.asarray(_HostMemory(_resolved(tensor), dtype))
        return view if dtype.names is None else view.view(dtype)

    def wrap(self, view: Any, like: torch.Tensor) -> torch.Tensor:
        if like.is_cuda:
            return view.owner
        # An empty NumPy array has strides of 0, which torch would keep.
        if not view.size:
            return torch.empty(view.shape, dtype=TORCH_DTYPES[view.dtype], device="cpu")
        if standing_in(view.dtype):
            return torch.from_numpy(view.view(f"u{view.itemsize}")).view(TORCH_DTYPES[view.dtype])
        return torch.from_numpy(view)

    def own_dtype(self, dtype: DType) -> DType:
        if not isinstance(own := getattr(torch, dtype.name, None), torch.dtype):
            raise TypeError(f"torch has no dtype {dtype}")
        return numpy_dtype(own)

    def check_writable(self, array: torch.Tensor, view: Any) -> None:
        if array.is_conj() or array.is_neg():
            raise ValueError("out is a lazily conjugated or negated view, which cannot be written")

    def mark_written(self, array: torch.Tensor) -> None:
        torch.autograd.graph.increment_version(array)


def _resolved(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def _check_plain(name: str, tensor: torch.Tensor) -> None:
    """Refuse a tensor that is more than its memory."""
    if (tensor.requires_grad and torch.is_grad_enabled()) or _has_tangent(tensor):
        raise TypeError(
            f"{name} needs gradients, which gpuidx does not compute; "
            "call it under torch.no_grad() or pass a detached tensor"
        )
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError(f"{name} is a sparse, nested or quantized tensor; it must be a dense one")
    if torch.jit.is_tracing() or not _has_memory(tensor):
        raise TypeError(f"{name} is a traced or wrapped tensor; gpuidx needs the values themselves")


def _has_tangent(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and forward_ad.unpack_dual(tensor).tangent is not None


def _has_memory(tensor: torch.Tensor) -> bool:
    # Fake, functional and distributed tensors are subclasses that take over dispatch.
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return False
    try:
        return bool(tensor.data_ptr() or not tensor.numel() or tensor.is_meta)
    except RuntimeError:
        return False


@cache
def cuda_adapter() -> "ModuleType":
    import_cupy(torch.version.cuda)
    from gpuidx._libraries import torch_cuda

    return torch_cuda


TORCH = Torch()
