"""Keeps the memory that a call takes during a CuPy capture for as long as the graph lives.

CuPy's pool knows nothing of graphs, and would hand it out again while replays still write to it.
"""

import ctypes
import sys
import threading
from ctypes import byref, c_int, c_uint64, c_void_p
from functools import cache
from typing import Any

_NO_DESTRUCTOR_SYNC = _MOVE_REFERENCE = 1

# CUDA destroys a graph's objects on a thread of its own, which must not block or call CUDA, and
# may do so after Python has ended. All that it does there is to release one of these C locks.
_new_lock = ctypes.CFUNCTYPE(c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.CFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_free_lock = ctypes.CFUNCTYPE(None, c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_RELEASE = ctypes.pythonapi.PyThread_release_lock

_kept_by_capture: dict[int, list[Any]] = {}


def keep(stream: int, memory: Any) -> None:
    """`stream` is being captured."""
    status, capture, graph = c_int(), c_uint64(), c_void_p()
    results = byref(status), byref(capture), byref(graph), None, None
    _call("cuStreamGetCaptureInfo_v2", c_void_p(stream), *results)
    if capture.value not in _kept_by_capture:
        arguments = capture.value, _locked_while_alive(graph)
        _kept_by_capture[capture.value] = []
        threading.Thread(target=_let_go, args=arguments, name="gpuidx graph", daemon=True).start()
    _kept_by_capture[capture.value].append(memory)


def _locked_while_alive(graph: c_void_p) -> c_void_p:
    """The lock opens once the graph and its instances are gone, and their replays have ended."""
    lock, user_object = c_void_p(_new_lock()), c_void_p()
    _acquire(lock, True)
    _call("cuUserObjectCreate", byref(user_object), lock, _RELEASE, 1, _NO_DESTRUCTOR_SYNC)
    _call("cuGraphRetainUserObject", graph, user_object, 1, _MOVE_REFERENCE)
    return lock


def _let_go(capture: int, lock: c_void_p) -> None:
    _acquire(lock, True)
    _free_lock(lock)
    del _kept_by_capture[capture]


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    """CuPy wraps none of these."""
    if error := _driver()[name](*arguments):
        raise RuntimeError(f"CUDA's {name} failed with error {error}")
