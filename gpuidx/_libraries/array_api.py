"""Any other library that follows the array API standard and lends host memory through DLPack."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gpuidx._backends.cpu.backend import CPU_BACKEND, CpuBackend
from gpuidx._libraries import CPU, Library
from gpuidx._rules.types import HostArray

_DLPACK_CPU = 1


class ArrayApi(Library):
    noun = "an array"

    def device(self, name: str, array: Any) -> Hashable:
        kind = f"{type(array).__module__}.{type(array).__name__}"
        if not (hasattr(array, "__array_namespace__") and hasattr(array, "__dlpack_device__")):
            raise TypeError(
                f"{name} is a {kind}; gpuidx takes arrays that hold their values and follow the "
                "array API standard, DLPack included, and no lazy or sparse ones"
            )
        if array.__dlpack_device__()[0] != _DLPACK_CPU:
            raise TypeError(
                f"{name} is a {kind} that is not in host memory; on a GPU gpuidx takes CuPy, "
                "torch and JAX arrays"
            )
        # array-api-strict has make-believe devices, which must not mix either.
        default = array.__array_namespace__().__array_namespace_info__().default_device()
        return CPU if array.device == default else array.device

    def open(self, device: Hashable) -> CpuBackend:
        return CPU_BACKEND

    def view(self, name: str, array: Any, backend: Any) -> HostArray:
        return np.from_dlpack(array)

    def wrap(self, view: HostArray, like: Any) -> Any:
        return like.__array_namespace__().from_dlpack(view).to_device(like.device)


ARRAY_API = ArrayApi()
