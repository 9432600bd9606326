"""Builds the mock driver against the headers in NVIDIA's wheels."""

import re
import subprocess
import sysconfig
from pathlib import Path

from tests.emulator import compiler

SOURCES = Path(__file__).parent / "cxx"
PACKAGES = Path(sysconfig.get_path("purelib"))
TOOLKIT = PACKAGES / "nvidia" / "cu13"
# NVIDIA's wheels lack the folder crt/, and Triton's has it.
INCLUDES = (
    *("-isystem", TOOLKIT / "include"),
    *("-isystem", PACKAGES / "triton" / "backends" / "nvidia" / "include"),
    *("-iquote", compiler.SOURCES),
)


def symbols_of(library, *options):
    """Give the address, the kind and the name of each."""
    listing = subprocess.check_output(["nm", "--defined-only", *options, library], text=True)
    return [line.split() for line in listing.splitlines()]


def _unknown_calls():
    """A weak definition of each of CUDA's functions, which fails and names it."""
    runtime = symbols_of(TOOLKIT / "lib" / "libcudart.so.13", "--dynamic")
    names = {name.partition("@")[0] for _, kind, name in runtime if kind == "T"}
    names.update(re.findall(r"\bcu[A-Z]\w+", (TOOLKIT / "include" / "cuda.h").read_text()))
    return "int mock_unknown_call(const char*);\n" + "".join(
        f'__attribute__((weak)) int {name}() {{ return mock_unknown_call("{name}"); }}\n'
        for name in sorted(names)
    )


def build_driver():
    files = sorted(file for file in SOURCES.iterdir() if file.is_file())
    unknown = _unknown_calls()
    return compiler.build(
        unknown + "".join(file.read_text() for file in files),
        f'extern "C" {{ {unknown} }}',
        *compiler.EMULATOR_FLAGS,
        *INCLUDES,
        "-Wl,-soname,libcuda.so.1",
        *(file for file in files if file.suffix == ".cpp"),
        *("-xc++", "-", "-xnone", compiler.build_emulator()),
    )


if __name__ == "__main__":
    print(build_driver())
