"""Sizes that depend on names, and so are known only at a call."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

# A whole number or a `Size`. The shape rules take either.
Extent = Any

# Each slice like x[: len(x) - 1] doubles the terms of a size, and the time to work it out.
_MOST_TERMS = 10_000

_FUNCTIONS: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "max": max,
    "broadcast": lambda first, second: second if first == 1 else first,
    "sliced": lambda size, *bounds: len(range(size)[slice(*bounds)]),
}


@dataclass(frozen=True)
class Size:
    operation: str  # "name", or one of _FUNCTIONS
    operands: tuple[Any, ...]

    @cached_property
    def terms(self) -> int:
        return 1 + sum(each.terms for each in self.operands if isinstance(each, Size))

    def __post_init__(self) -> None:
        if self.terms > _MOST_TERMS:
            raise ValueError(
                f"a size has grown past {_MOST_TERMS} terms; slice from the end, as in x[:-1], "
                "or give the Spec a whole number"
            )

    def __add__(self, other: Extent) -> Extent:
        return combine("+", self, other)

    def __sub__(self, other: Extent) -> Extent:
        return combine("-", self, other)

    def __mul__(self, other: Extent) -> Extent:
        return combine("*", self, other)

    __rmul__ = __mul__

    def broadcast(self, other: Extent) -> Extent:
        return combine("broadcast", self, other)

    def __repr__(self) -> str:
        if self.operation == "name":
            return self.operands[0]
        if self.operation == "sliced":
            return _show_sliced(*self.operands)
        if self.operation.isalpha():
            return f"{self.operation}{self.operands}"
        return f" {self.operation} ".join(map(_bracketed, self.operands))


def named(name: str) -> Size:
    return Size("name", (name,))


def combine(operation: str, *operands: Extent) -> Extent:
    if not any(isinstance(operand, Size) for operand in operands):
        return _FUNCTIONS[operation](*operands)
    first, second, *rest = operands
    if operation == "sliced":
        start, stop, step = second, *rest
        if stop is None and (start, step) in ((None, 1), (0, 1), (None, -1), (-1, -1)):
            return first
        if stop == first and start in (None, 0) and step == 1:
            return first
    elif operation in ("+", "-") and type(second) is int:
        shift = second if operation == "+" else -second
        if first.operation in ("+", "-") and type(first.operands[1]) is int:
            shift += first.operands[1] * (1 if first.operation == "+" else -1)
            first = first.operands[0]
        return Size("+" if shift > 0 else "-", (first, abs(shift))) if shift else first
    elif operation in ("*", "//") and second == 1:
        return first
    return Size(operation, operands)


def evaluate(extent: Extent, sizes: Mapping[str, int]) -> Any:
    if not isinstance(extent, Size):
        return extent
    if extent.operation == "name":
        return sizes[extent.operands[0]]
    return _FUNCTIONS[extent.operation](*(evaluate(each, sizes) for each in extent.operands))


def names_in(*extents: Extent) -> Iterator[str]:
    for extent in extents:
        if isinstance(extent, Size):
            yield from extent.operands if extent.operation == "name" else names_in(*extent.operands)


def show_slice(start: Extent, stop: Extent, step: int) -> str:
    text = ":".join("" if bound is None else str(bound) for bound in (start, stop))
    return text if step == 1 else f"{text}:{step}"


def _bracketed(extent: Extent) -> str:
    is_sum = isinstance(extent, Size) and not extent.operation.isalpha()
    return f"({extent})" if is_sum else str(extent)


def _show_sliced(size: Extent, start: Extent, stop: Extent, step: int) -> str:
    if not isinstance(start, Size) and not isinstance(stop, Size):
        first = start or 0
        if step > 1 and not first and stop is None:
            return f"ceil({_bracketed(size)} / {step})"
        if step == 1 and first >= 0 and (stop is None or stop < 0):
            return f"max({size} - {first - (stop or 0)}, 0)"
        if step == 1 and (stop is None or (not first and stop >= 0)):
            return f"min({size}, {-first if stop is None else stop})"
    return f"len(range({size})[{show_slice(start, stop, step)}])"
