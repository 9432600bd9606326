"""The kernels' source text."""

import re
from functools import cache
from pathlib import Path

OPTIONS = ("--fmad=false",)

_INSTALLED = Path(__file__).parents[2] / "_kernels"
FOLDER = (_INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[3] / "kernels") / "cuda"

_INCLUDE = re.compile(r'#include "(.+)"')


@cache
def source_of(file: str) -> str:
    """Give a file with its headers pasted in, since CuPy's disk cache never looks into them."""
    return _joined(FOLDER / file, set())


def _joined(file: Path, seen: set[str]) -> str:
    if file.name in seen:
        return ""
    seen.add(file.name)
    lines = [f'#line 1 "{file.name}"']
    for number, line in enumerate(file.read_text("utf-8").splitlines(), 1):
        if include := _INCLUDE.fullmatch(line):
            header = _joined(file.parent / include[1], seen)
            lines += [header, f'#line {number + 1} "{file.name}"']
        else:
            lines.append("" if line == "#pragma once" else line)
    return "\n".join(lines) + "\n"
