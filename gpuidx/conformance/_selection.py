"""Choosing cases by name, and showing progress through them."""

import importlib.util
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from gpuidx.conformance._cases import CASES, Case

_SECONDS_BETWEEN_LINES = 2

Item = TypeVar("Item")


def select(words: str, large: bool = False) -> list[Case]:
    """Give the case with exactly this name, or else those whose names hold all the words."""
    if words in CASES:
        return [CASES[words]]
    named = (case for name, case in CASES.items() if all(word in name for word in words.split()))
    return [case for case in named if large or not case.is_large]


def why_skipped(case: Case, on_gpu: bool) -> str | None:
    if case.needs_ml_dtypes and not importlib.util.find_spec("ml_dtypes"):
        return "bfloat16 and float8 need the package ml_dtypes"
    if case.needs_host and on_gpu:
        return "CuPy cannot hold such an array"
    return None


def with_progress(title: str, items: Sequence[Item]) -> Iterator[Item]:
    shown = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            shown = time.monotonic()
            print(f"{title}: {done} of {len(items)}", file=sys.stderr, flush=True)
        yield item
