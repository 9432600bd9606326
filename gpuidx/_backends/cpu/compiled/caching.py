"""Compiling a loop once, for this process and for later ones."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba

# Numba looks for changes only in the file that defines a loop, and not in those that it calls.
_SOURCES = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(_SOURCES).hexdigest()[:12]

_in_use: list[Any] = []


def for_python(function: Callable[..., Any], signature: str) -> Callable[..., Any]:
    return _compiled(partial(numba.njit, signature, nogil=True, error_model="numpy"), function, "")


def for_loops(function: Callable[..., Any], *variant: object) -> int:
    """Give the address of a C function of int64 that gives an int64."""
    signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
    decorate = partial(numba.cfunc, signature, error_model="numpy")
    _in_use.append(compiled := _compiled(decorate, function, "_".join(map(str, variant))))
    return compiled.address


def _compiled(decorator: Callable[..., Any], function: Callable[..., Any], variant: str) -> Any:
    # A file for each variant: processes that add to one file at once can swap its entries.
    function.__qualname__ = f"{function.__name__}_{variant}_{_VERSION}"
    try:
        return decorator(cache=True)(function)
    except (RuntimeError, OSError):
        # No folder for the cache can be written.
        return decorator(cache=False)(function)
