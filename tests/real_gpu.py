"""A GPU under the real CuPy, behind the emulator's interface. Its driver may be the mock."""

import os
from functools import cache

import cupy
import numpy as np
import pytest

IS_MOCK = "MOCK_CUDA_DRIVER" in os.environ


@cache
def has_gpu():
    try:
        return cupy.cuda.runtime.getDeviceCount() > 0
    except cupy.cuda.runtime.CUDARuntimeError:
        return False


GPUS = ["emulated", *([pytest.param("cuda", marks=pytest.mark.gpu)] if has_gpu() else [])]


class RealGpu:
    @property
    def device_count(self):
        return cupy.cuda.runtime.getDeviceCount()

    def put(self, array):
        result = cupy.empty(np.shape(array), np.asarray(array).dtype)
        self.write(result, array)
        return result

    def write(self, target, array):
        self.wait_for_all()
        target.set(np.asarray(array, order="C"))
        self.wait_for_all()

    def get(self, array):
        with array.device:
            self.wait_for_all()
            return array.get()

    def wait_for_all(self):
        cupy.cuda.runtime.deviceSynchronize()
