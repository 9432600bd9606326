"""Leads CuPy to the mock driver, and builds for the emulator each kernel that CuPy compiles."""

import ctypes
import mmap
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_void_p
from pathlib import Path

from tests.emulator import compiler, native
from tests.stack import build, driver

_modules = {}


class _HostBuild(ctypes.Structure):
    _fields_ = (("info", c_void_p), ("parameter_sizes", c_void_p))


def install(cupy):
    from tests.stack import cupy_libraries

    cupy_libraries.install()
    _redirect_runtime(cupy.cuda.runtime.getDevice.__module__)
    compile_module = cupy.cuda.compiler._compile_module_with_cache

    def compile_and_note(source, *arguments, **options):
        module = compile_module(source, *arguments, **options)
        _modules[module.ptr] = source, module.mapping or {}, Path(cupy.__file__).parent
        return module

    cupy.cuda.compiler._compile_module_with_cache = compile_and_note
    driver.library.mock_set_builder(_build_for_host)


def _redirect_runtime(module_name):
    """CuPy links CUDA's runtime into itself. Make each of its functions jump to the mock's."""
    path = __import__(module_name, fromlist=["__file__"]).__file__
    symbols = build.symbols_of(path)
    entry = ctypes.cast(ctypes.CDLL(path).PyInit_runtime, c_void_p).value
    base = entry - next(int(at, 16) for at, _, name in symbols if name == "PyInit_runtime")
    for at, kind, name in symbols:
        if kind == "t" and name.startswith("cuda") and hasattr(driver.library, name):
            _write_jump(base + int(at, 16), ctypes.cast(driver.library[name], c_void_p).value)


def _write_jump(address, target):
    # x86-64: movabs r11, target; jmp r11
    code = b"\x49\xbb" + target.to_bytes(8, "little") + b"\x41\xff\xe3"
    page = address - address % mmap.PAGESIZE
    anything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    assert not ctypes.CDLL(None).mprotect(c_void_p(page), address + len(code) - page, anything)
    ctypes.memmove(address, code, len(code))


@CFUNCTYPE(None, c_void_p, c_char_p, POINTER(_HostBuild))
def _build_for_host(module, name, result):
    source, mangled_names, cupy_folder = _modules[module]
    expressions = {mangled: expression for expression, mangled in mangled_names.items()}
    if expression := expressions.get(name.decode()):
        result[0] = _HostBuild(ctypes.addressof(native.load_kernel(source, expression)))
    else:
        library = ctypes.CDLL(_build_cupys_own(source, name.decode(), cupy_folder))
        names = "kernel_info", "parameter_sizes"
        result[0] = _HostBuild(*(ctypes.cast(library[name], c_void_p) for name in names))


def _build_cupys_own(source, name, cupy_folder):
    """Without the emulator's checks, which are for gpuidx's kernels."""
    prelude = (build.SOURCES / "cupy" / "prelude.h").read_text()
    has_barriers = int("__syncthreads" in source)
    code = f"{prelude}\n{compiler.for_host(source)}\nDESCRIBE_KERNEL({name}, {has_barriers})\n"
    headers = cupy_folder / "_core" / "include"
    return compiler.build(
        code,
        code,
        *("-std=c++20", "-O1", "-fno-strict-aliasing", "-fwrapv", "-fpermissive", "-w"),
        *(f"-I{headers / 'cupy' / '_cccl' / part}" for part in ("libcudacxx", "thrust", "cub")),
        *(f"-I{headers}", *build.INCLUDES),
        *("-xc++", "-", "-xnone", compiler.build_emulator()),
    )
