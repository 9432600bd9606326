"""Compiles with NVIDIA's compiler as CuPy would, and reads what comes out. It needs no GPU."""

import io
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import nvidia
from cupy._core.core import assemble_cupy_compiler_options
from cupy.cuda import compiler, nvrtc

from gpuidx._backends.cuda import sources


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes
    log: str
    symbols: dict  # by C++ name


class Resources(NamedTuple):
    registers: int
    shared_bytes: int
    local_bytes: int  # stack frame and spills


class Instruction(NamedTuple):
    text: str
    stall_cycles: int  # before the warp's next instruction may start


_INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;.*\n\s*/\* (0x[0-9a-f]+) \*/")


def compile_source(code, names, arch=90, options=sources.OPTIONS):
    # What `RawModule` adds on the way to NVRTC.
    added = ("-ftz=true", f"-arch=sm_{arch}", "--device-as-default-execution-space")
    options = (*assemble_cupy_compiler_options(options), *added, "--ptxas-options=-v")
    program = compiler._NVRTCProgram(code, "kernel.cu", name_expressions=names, method="cubin")
    log = io.StringIO()
    cubin, symbols = program.compile(options, log)
    # CuPy drops the last byte of both, taking it for a string's terminator.
    return Compiled(nvrtc.getPTX(program.ptr).decode(), cubin + b"\0", log.getvalue(), symbols)


def opcodes(ptx):
    return set(re.findall(r"^\s*(?:\{\s*)?(?:@!?%\w+\s+)?([a-z][\w.:]*)[\s;]", ptx, re.MULTILINE))


def atomics(ptx):
    return {opcode for opcode in opcodes(ptx) if opcode.split(".")[0] in ("atom", "red")}


def flushes(ptx):
    return {opcode for opcode in opcodes(ptx) if "ftz" in opcode.split(".")}


def fusable(ptx):
    """Fused operations, and those that ptxas may fuse because they name no rounding."""
    return {
        opcode
        for opcode in opcodes(ptx)
        if re.fullmatch(r"(fma|mad)\..*f\d\d.*|(add|sub|mul)(\.ftz)?\.b?f\d\d.*", opcode)
    }


def resources(compiled, name):
    symbol = re.escape(compiled.symbols[name])
    report = re.search(rf"properties for {symbol}\n(.*)\n.*Used (\d+) registers(.*)", compiled.log)
    shared = re.search(r"(\d+) bytes smem", report[3])
    local_bytes = sum(map(int, re.findall(r"(\d+) bytes", report[1])))
    return Resources(int(report[2]), int(shared[1]) if shared else 0, local_bytes)


def machine_code(compiled):
    """Give each kernel's instructions, by C++ name."""
    return {
        name: [text for text, _ in _INSTRUCTION.findall(listing)]
        for name, listing in _listings(compiled).items()
    }


def innermost_loops(compiled, name):
    """Give the instructions between each label and a branch back to it, where no loop is within."""
    listing, loops = _listings(compiled)[name], []
    for branch in re.finditer(r"BRA (?:\S+ )?`\((\S+)\) ;.*\n.*", listing):
        if (start := listing.find(f"\n{branch[1]}:", 0, branch.start())) >= 0:
            loops.append((start, branch.end()))
    return [
        [
            # Bits 41 to 44 of an instruction's second half.
            Instruction(text, int(half, 16) >> 41 & 15)
            for text, half in _INSTRUCTION.findall(listing[start:end])
        ]
        for start, end in loops
        if not any(start <= other and other_end < end for other, other_end in loops)
    ]


def _listings(compiled):
    (tool,) = (path for root in nvidia.__path__ for path in Path(root).glob("*/bin/nvdisasm"))
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.cubin)
        file.flush()
        command = [tool, "-c", "-hex", file.name]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    return {name: sections[symbol] for name, symbol in compiled.symbols.items()}
