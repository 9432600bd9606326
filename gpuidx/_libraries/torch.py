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
from gpuidx._libraries.deferral import TransformedError
from gpuidx._libraries.torch_dtypes import TORCH_DTYPES, numpy_dtype
from gpuidx._rules.dtypes import standing_in
from gpuidx._rules.types import DType, HostArray, View

if TYPE_CHECKING:
    from types import ModuleType

_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


class _HostMemory:
    """Lends NumPy a tensor's memory. DLPack is slower, and `numpy()` would freeze its size."""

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
        check_kind(name, array)
        if is_transformed(array):
            raise TransformedError(name, "torch", array)
        return array.get_device() if array.is_cuda else CPU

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
    if tensor._is_zerotensor():  # forward mode makes these, which have no memory
        return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def check_kind(name: str, tensor: torch.Tensor) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError(f"{name} is a sparse, nested or quantized tensor; it must be a dense one")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise TypeError(f"{name} is on {tensor.device}; gpuidx runs on the CPU and on CUDA")
    if torch._C._is_tracing():
        raise TypeError(f"{name} is traced by torch.jit.trace; use torch.export or torch.compile")


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether torch must see the call, since the tensor is more than its memory or is watched."""
    return bool(
        (tensor.requires_grad and torch.is_grad_enabled())
        or torch._C._len_torch_dispatch_stack()
        or torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
        or torch._C._are_functorch_transforms_active()
        or has_tangent(tensor)
        or not has_memory(tensor)
    )


def has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def has_memory(tensor: torch.Tensor) -> bool:
    # Fake, functional and distributed tensors are subclasses that take over dispatch.
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return False
    try:
        return bool(tensor.data_ptr() or not tensor.numel())
    except RuntimeError:
        return False


@cache
def cuda_adapter() -> "ModuleType":
    import_cupy(torch.version.cuda)
    from gpuidx._libraries import torch_cuda

    return torch_cuda


TORCH = Torch()
