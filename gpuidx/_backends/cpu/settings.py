"""Every number that decides how the CPU runs a call. None of them changes a result."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Settings:
    threads: int
    numba: bool

    block_items: int = 2**15  # enough to hide a NumPy call's cost, and few enough for the cache
    part_bytes: int = 2**21  # of x, for a part that is to stay in a core's cache
    thread_bytes: int = 2**19  # less work than this does not pay for waking a thread
    dense_places: int = 16  # with no more places than this to an index, all of x is in use
    vector_items: int = 2**10  # fewer than this are folded one by one, and not as whole rows

    load_numba_items: int = 2**20  # importing Numba takes a good part of a second,
    use_numba_items: int = 2**12  # but once it is there, it pays much sooner


def _threads() -> int:
    text = os.environ.get("GPUIDX_NUM_THREADS", "").strip()
    if not text:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not (text.isdecimal() and int(text)):
        raise ValueError(f"GPUIDX_NUM_THREADS must be a whole number from 1 up; got {text!r}")
    return int(text)


def _numba() -> bool:
    text = os.environ.get("GPUIDX_NUMBA", "").strip()
    if text not in ("", "0", "1"):
        raise ValueError(f"GPUIDX_NUMBA must be 0 or 1; got {text!r}")
    return text != "0"


current = Settings(_threads(), _numba())


@contextmanager
def override(**changes: Any) -> Iterator[None]:
    """Change settings for all threads for a while, to force a path or to compare two."""
    global current
    previous, current = current, replace(current, **changes)
    try:
        yield
    finally:
        current = previous
