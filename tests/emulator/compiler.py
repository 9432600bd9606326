"""Builds the emulator, and kernels for it, with g++. Builds are kept by content."""

import hashlib
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).parent / "cxx"
CACHE = (Path(__file__).parents[2] / ".cache" / "emulator").resolve()

COMMON_FLAGS = ("-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-ffp-contract=off", "-pipe")
EMULATOR_FLAGS = ("-std=c++20", "-O2", "-fno-semantic-interposition", "-Wall", "-Werror")
KERNEL_FLAGS = (
    "-std=c++17",
    # Higher levels would split or merge the accesses that the checker is to see.
    "-Og",
    "-g1",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fno-plt",
    "-fvisibility-inlines-hidden",
    "-fsanitize=thread,bounds,shift,signed-integer-overflow,integer-divide-by-zero",
    "-fno-sanitize-recover=all",
    "--param=tsan-instrument-func-entry-exit=0",
    "-nostdlib",
    "-includecuda.h",
)

ASM = re.compile(r'asm\("(?P<opcode>[\w.]+) [^"]*" : "=\w"\((?P<result>\w+)\) : (?P<inputs>.*)\);')
DYNAMIC_SHARED = re.compile(r"extern __shared__ (?P<type>[\w ]+) (?P<name>\w+)\[\];")
STATIC_SHARED = re.compile(r"__shared__ (?P<declaration>[^;]*?(?P<name>\w+)(\[[^;]*\])?);")


def for_host(code):
    """Rewrite the two things that no macro can: inline PTX and shared variables."""

    def call(asm):
        inputs = ", ".join(re.findall(r"\((\w+)\)", asm["inputs"]))
        return f"{asm['result']} = emulator::ptx::{asm['opcode'].replace('.', '_')}({inputs});"

    code = ASM.sub(call, code)
    code = DYNAMIC_SHARED.sub(r"auto* const \2 = (\1*)emulator::dynamic_shared();", code)
    return STATIC_SHARED.sub(
        r"struct Shared_\2 { \1; }; static char declared_\2; auto& \2 = "
        r"((Shared_\2*)emulator::static_shared(&declared_\2, sizeof(Shared_\2)))->\2;",
        code,
    )


@cache
def build_emulator():
    files = sorted(SOURCES.iterdir())
    text = "".join(file.read_text() for file in files)
    return build(text, "", *EMULATOR_FLAGS, *(f.name for f in files if f.suffix == ".cpp"))


def build_kernel(code, name):
    """Give a library whose `kernel_info` describes the kernel."""
    code = for_host(code) + (
        f'extern "C" const emulator::KernelInfo kernel_info = emulator::Entry<{name}>::kInfo;'
    )
    return build(code, code, *KERNEL_FLAGS, "-xc++", "-", "-xnone", build_emulator())


def build(content, standard_input, *arguments):
    """Give a shared library, which is built anew only if `content` or `arguments` change."""
    command = ["g++", *COMMON_FLAGS, *map(str, arguments)]
    library = CACHE / f"{hashlib.sha256(repr((content, command)).encode()).hexdigest()[:24]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Test processes may build the same library at once.
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            partial = Path(folder, "library.so")
            command += ["-o", partial]
            subprocess.run(command, input=standard_input, text=True, check=True, cwd=SOURCES)
            partial.replace(library)
    return library
