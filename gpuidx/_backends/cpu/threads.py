"""Sharing the parts of a call among threads. NumPy and the compiled loops release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from gpuidx._backends.cpu import settings

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")


def worth(work_bytes: int) -> int:
    """How many threads some work deserves."""
    return max(1, min(settings.current.threads, work_bytes // settings.current.thread_bytes))


def each(function: Callable[[T], object], parts: Iterable[T], threads: int) -> None:
    """Return, or raise, only once no thread is at work on a part any more."""
    if threads == 1:
        for part in parts:
            function(part)
        return
    waiting = deque(parts)

    def work(from_end: bool) -> None:
        # From both ends, so that two threads seldom fault in the same huge page.
        take = waiting.pop if from_end else waiting.popleft
        try:
            while True:
                try:
                    part = take()
                except IndexError:
                    return
                function(part)
        finally:
            waiting.clear()

    helpers = []
    # A pool takes no work once the interpreter is exiting. The caller then does it all.
    with suppress(RuntimeError):
        for number in range(1, min(threads, len(waiting))):
            helpers.append(_pool(settings.current.threads).submit(work, number % 2 == 1))
    try:
        work(from_end=False)
    finally:
        # One that has not started is queued behind another call, and has nothing left to do.
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error


@cache
def _pool(threads: int) -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads - 1, "gpuidx")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
