"""The mock driver, as Python sees it. Importing this puts it in the place of CUDA's libraries."""

import ctypes
import os
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_uint64, c_void_p

# A library that loads later finds CUDA's names here first, and takes this one for libcuda.so.1.
library = ctypes.CDLL(os.environ["MOCK_CUDA_DRIVER"], ctypes.RTLD_GLOBAL)


class _Counts(ctypes.Structure):
    _fields_ = (("waits", c_uint64), ("launches", c_uint64), ("live_bytes", c_uint64))


library.mock_counts.restype = POINTER(_Counts)
library.cudaGetErrorName.restype = ctypes.c_char_p
counts = library.mock_counts().contents

_captured = {}


@CFUNCTYPE(c_bool, c_uint64)
def _replay(key):
    _captured[key]()
    return True


def run_on(stream, work):
    """Run a kernel's stand-in after the stream's earlier work, or in each replay of a capture."""
    is_captured = c_bool()
    key = c_uint64(id(work))
    if error := library.mock_settle_or_capture(c_void_p(stream), _replay, key, byref(is_captured)):
        library.cudaGetLastError()
        raise RuntimeError(f"CUDA error: {library.cudaGetErrorName(error).decode()}")
    if is_captured:
        _captured[id(work)] = work
    else:
        work()


@contextmanager
def rehearsal():
    """Check this thread's copies and fills of device memory, and drop them."""
    library.mock_set_rehearsing(True)
    try:
        yield
    finally:
        library.mock_set_rehearsing(False)
