"""Keeping subnormals where there are no compiled loops to set the processor's mode."""

import struct
import sys
from collections.abc import Callable
from typing import Any

# From its bits, since arithmetic would give zero if this were imported while they are flushed.
(_LEAST,) = struct.unpack("d", struct.pack("Q", 1))


def keeping_subnormals(function: Callable[..., Any], *arguments: Any) -> Any:
    """torch's switch is the only portable way to the mode, and it holds for this thread alone."""
    if _LEAST + _LEAST:
        return function(*arguments)
    torch = sys.modules.get("torch")
    if torch is None or not torch.set_flush_denormal(False):
        raise RuntimeError(
            "this thread flushes subnormals to zero, as some libraries built with -ffast-math make "
            "it do, and that would change results; use an install of gpuidx with its compiled loops"
        )
    try:
        return function(*arguments)
    finally:
        torch.set_flush_denormal(True)
