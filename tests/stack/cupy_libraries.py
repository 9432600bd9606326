"""NumPy in the place of the cuBLAS and Thrust calls that the examples and the peers make."""

import ctypes
import math

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas

from tests.stack import driver

_DTYPES = {cupy.cuda.runtime.CUDA_R_32F: np.float32, cupy.cuda.runtime.CUDA_R_64F: np.float64}


def install():
    cublas.create, cublas.destroy = lambda: 1, lambda handle: None
    cublas.gemmEx, cublas.gemmStridedBatchedEx = _product, _products
    cupy.cuda.thrust.argsort = _argsort


def _on_the_stream(work):
    driver.run_on(cupy.cuda.get_current_stream().ptr, work)


def _array_at(address, dtype, shape, steps):
    size = np.dtype(dtype).itemsize
    extent = 1 + sum((count - 1) * step for count, step in zip(shape, steps, strict=True))
    memory = (ctypes.c_char * (extent * size)).from_address(address)
    return np.ndarray(shape, dtype, memory, strides=[step * size for step in steps])


def _product(*arguments):
    """The same arguments, less each matrix's step to the next, and their count."""
    _products(*arguments[:10], 0, *arguments[10:13], 0, *arguments[13:17], 0, 1)


def _products(handle, turns_a, turns_b, m, n, k, alpha, *arguments):
    """CuPy's alpha is 1 and its beta 0. Each matrix is an address, a type and two steps."""
    a, b, c, count = arguments[:4], arguments[4:8], arguments[9:13], arguments[13]

    def matrices(rows, columns, is_turned, address, kind, leading, step):
        steps = (step, leading, 1) if is_turned else (step, 1, leading)
        return _array_at(address, _DTYPES[kind], (count, rows, columns), steps)

    factors = matrices(m, k, turns_a, *a), matrices(k, n, turns_b, *b)
    _on_the_stream(lambda: np.matmul(*factors, out=matrices(m, n, False, *c)))


def _argsort(dtype, order, values, scratch, shape, is_descending=False):
    assert not is_descending
    order, values = (
        _array_at(address, kind, [math.prod(shape)], [1]).reshape(shape)
        for address, kind in [(order, np.intp), (values, dtype)]
    )
    _on_the_stream(lambda: np.copyto(order, values.argsort(kind="stable")))
