"""torch's streams and allocator, for CUDA tensors. Importing this needs CuPy."""

from functools import partial

import torch

from gpuidx._cuda import runtime
from gpuidx._cuda.arrays import DeviceArray
from gpuidx._cuda.backend import CudaBackend
from gpuidx._libraries.torch import TORCH_DTYPES
from gpuidx._types import DType, Shape


def open_backend(device: int) -> CudaBackend:
    stream = torch.cuda.current_stream(device).cuda_stream
    return CudaBackend(runtime.Queue(device, stream, partial(_allocate, device)))


def view_of(tensor: torch.Tensor, dtype: DType) -> DeviceArray:
    """Take the address itself: work runs on torch's own stream, so DLPack has nothing to order."""
    strides = tuple([stride * dtype.itemsize for stride in tensor.stride()])
    return DeviceArray(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, tensor)


def _allocate(device: int, shape: Shape, dtype: DType) -> DeviceArray:
    """torch's allocator knows which memory a captured graph owns."""
    tensor = torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=torch.device("cuda", device))
    return view_of(tensor, dtype)
