"""The emulator's C++ half, as Python sees it."""

import ctypes
import itertools
import subprocess
from ctypes import POINTER, c_char, c_char_p, c_uint32, c_uint64, c_void_p
from functools import cache
from types import SimpleNamespace

from tests.emulator import compiler

TRAFFIC = (
    "bytes_read",
    "bytes_written",
    "sectors_read",
    "sectors_written",
    "longest_thread",
    "busiest_block",
    "accesses",
)


class KernelFault(AssertionError):
    """Something that on a GPU would crash, hang, or quietly give a wrong answer."""


class _Fault(ctypes.Structure):
    _fields_ = (("message", c_char * 512), ("code", c_uint64))


class _KernelInfo(ctypes.Structure):
    _fields_ = (("run", c_void_p), ("args_size", c_uint64))


class _LibraryInfo(ctypes.Structure):
    _fields_ = (("path", c_char_p), ("base", c_uint64), ("symbol", c_void_p * 2))


@cache
def library():
    # PyDLL holds the GIL, which keeps other threads out of the emulator's global state.
    loaded = ctypes.PyDLL(compiler.build_emulator())
    signatures = {
        "launch": (POINTER(_Fault), POINTER(_KernelInfo), c_char_p, c_uint32, c_uint32, c_uint64),
        "allocate": (c_uint64, c_uint64),
        "free": (None, c_uint64),
        "owner": (c_uint64, c_uint64, c_uint64),
        "mark_written": (None, c_uint64, c_uint64),
        "written_flags": (c_uint64, c_uint64),
        "uses": (POINTER(c_uint64 * 2),),
        "take_counts": (None, c_void_p),
    }
    return SimpleNamespace(
        **{
            name: ctypes.PYFUNCTYPE(*types)((f"emulator_{name}", loaded))
            for name, types in signatures.items()
        }
    )


@cache
def load_kernel(code, name):
    return _KernelInfo.in_dll(ctypes.PyDLL(compiler.build_kernel(code, name)), "kernel_info")


def launch(name, kernel, args, grid, block, shared_bytes):
    """Give the traffic, and for each allocation that the kernel used whether it wrote to it."""
    fault = library().launch(kernel, args, grid, block, shared_bytes)
    traffic = (c_uint64 * len(TRAFFIC))()
    library().take_counts(traffic)
    if fault:
        raise KernelFault(f"{name}, {fault.contents.message.decode()}{_where(fault.contents.code)}")
    uses = itertools.takewhile(lambda use: use[0], library().uses())
    return dict(zip(TRAFFIC, traffic, strict=True)), dict(map(tuple, uses))


def _where(code):
    if not code:
        return ""
    info = _LibraryInfo()
    ctypes.CDLL(None).dladdr(c_void_p(code), ctypes.byref(info))
    command = ["addr2line", "--inlines", "--basenames", "-e", info.path, hex(code - info.base - 1)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return "".join(f"\n  at {line}" for line in lines.splitlines())
