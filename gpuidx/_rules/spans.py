"""Writes that would be lost past the end of an axis, as one to a full cache would.

Python clamps such a slice to an empty one, and an extent of 1 broadcasts to that. A write keeps the
bounds that are in doubt, since in a program they or the sizes may be known only at a call.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from gpuidx._rules import shapes
from gpuidx._rules.keys import Pattern
from gpuidx._rules.shapes import Bounds
from gpuidx._rules.types import Shape
from gpuidx._rules.wording import show

# Each is an axis, a start, a stop and a step. The axis counts from the last, so `vmap` leaves it.
Spans = tuple[tuple[int, Any, Any, int], ...]


@lru_cache(maxsize=1024)
def of_bounds(x: Shape, *lists: Any) -> Spans:
    cuts: Any = shapes.region(x, *lists)[:-1]
    return _in_doubt(x, [(cut.start, cut.stop, cut.step) for cut in cuts])


@lru_cache(maxsize=1024)
def of_key(x: Shape, pattern: Pattern) -> Spans:
    parts = (part for part in pattern if part is not None)
    return _in_doubt(x, [part if type(part) is tuple else (None, None, None) for part in parts])


def check_within(spans: Spans, x: Shape, updates: Shape) -> None:
    if not (_are_known(updates) and all(updates)):
        return
    for axis, start, stop, step in spans:
        if _are_known((x[axis], start, stop)) and _is_past_the_end(x[axis], start, stop, step):
            raise ValueError(
                f"the slice from {show(start)} to {show(stop)} lies past the end of axis "
                f"{len(x) + axis} of x, which has size {x[axis]}, so updates would be lost"
            )


def _in_doubt(x: Shape, cuts: list[Bounds]) -> Spans:
    spans: list[Any] = []
    for axis, (start, stop, step) in enumerate(cuts, -len(x)):
        first = 0 if start is None else start
        span: Any = first, stop, step or 1
        # A slice with no stop ends where the axis does, and so names nothing past it.
        if stop is not None and (
            not _are_known((x[axis], first, stop)) or _is_past_the_end(x[axis], *span)
        ):
            spans.append((axis, *span))
    return tuple(spans)


def _are_known(extents: Iterable[Any]) -> bool:
    return all(type(extent) is int for extent in extents)


def _is_past_the_end(size: int, start: int, stop: int, step: int) -> bool:
    return size <= start < stop if step > 0 else max(size - 1, 0) <= stop < start
