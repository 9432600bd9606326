"""torch's dtypes as NumPy's, with stand-ins for those that NumPy lacks."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from gpuidx._rules.dtypes import stand_in
from gpuidx._rules.types import DType

_NUMPY_NAMES = {np.dtype(code).name for code in "?bBhHiIqQefdFD"}

# Stand-ins are added as they are met.
TORCH_DTYPES: dict[DType, torch.dtype] = {
    np.dtype(name): getattr(torch, name) for name in _NUMPY_NAMES
}


@cache
def numpy_dtype(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name in _NUMPY_NAMES:
        equivalent = np.dtype(name)
    else:
        is_float = name.startswith(("bfloat", "float8"))
        equivalent = stand_in(name, dtype.itemsize, partial(_encode, dtype) if is_float else None)
    TORCH_DTYPES[equivalent] = dtype
    return equivalent


def _encode(dtype: torch.dtype, value: float) -> bytes:
    """Round once, as NumPy does. torch would round to float32 on the way, and saturate."""
    if math.isfinite(value):
        limits = torch.finfo(dtype)
        binade = max(math.ldexp(0.5, math.frexp(value)[1]), limits.smallest_normal)
        spacing = binade * _epsilon(dtype)
        value = math.copysign(round(value / spacing) * spacing, value)
    tensor = torch.tensor([value], dtype=torch.float64, device="cpu").to(dtype)
    if math.isnan(value):
        return _nan_bits(tensor)
    if tensor.item() != value:
        raise OverflowError
    return tensor.view(torch.uint8).numpy().tobytes()


def _epsilon(dtype: torch.dtype) -> float:
    """The step from 1 to the next number, which `finfo` misstates for float8_e5m2fnuz."""
    one = torch.ones(1, device="cpu").to(dtype)
    return (one.view({1: torch.int8, 2: torch.int16}[dtype.itemsize]) + 1).view(dtype).item() - 1


def _nan_bits(nan: torch.Tensor) -> bytes:
    """The NaN with no payload, where a format has several. torch sets every bit."""
    quiet: dict[torch.dtype, Any] = {
        torch.bfloat16: np.uint16(0x7FC0),
        torch.float8_e5m2: np.uint8(0x7E),
    }
    return quiet.get(nan.dtype, nan.view(torch.uint8).numpy()).tobytes()
