"""Sizes that depend on names, and so are known only at a call."""

import hashlib
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

# A whole number or a `Size`. The shape rules take either.
Extent = Any

# Each slice like x[: len(x) - 1] doubles the text of a size. A longer one is shown by its label.
_MOST_TERMS_SHOWN = 100

_FUNCTIONS: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "max": max,
    "broadcast": lambda first, second: second if first == 1 else first,
    "sliced": lambda size, *bounds: len(range(size)[slice(*bounds)]),
}


class Size:
    """A name, or a function of extents.

    Sizes share their parts, and may be as deep as a program is long. So two are compared by a
    digest, and `in_order` visits the parts without recursion.
    """

    __slots__ = ("_terms", "label", "operands", "operation")

    def __init__(self, operation: str, operands: tuple[Any, ...]) -> None:
        self.operation = operation  # "name", or one of _FUNCTIONS
        self.operands = operands
        terms = 1 + sum(each._terms for each in operands if isinstance(each, Size))
        self._terms: int = min(terms, _MOST_TERMS_SHOWN + 1)
        text = ascii([operation, *map(_key, operands)])
        self.label = f"size_{hashlib.blake2b(text.encode(), digest_size=10).hexdigest()}"

    @property
    def is_long(self) -> bool:
        return self._terms > _MOST_TERMS_SHOWN

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.label == other.label

    def __hash__(self) -> int:
        return hash(self.label)

    def __add__(self, other: Extent) -> Extent:
        return combine("+", self, other)

    def __sub__(self, other: Extent) -> Extent:
        return combine("-", self, other)

    def __mul__(self, other: Extent) -> Extent:
        return combine("*", self, other)

    __rmul__ = __mul__

    def broadcast(self, other: Extent) -> Extent:
        return combine("broadcast", self, other)

    @staticmethod
    def sliced(size: Extent, start: Extent, stop: Extent, step: int | None) -> Extent:
        return combine("sliced", size, start, stop, step or 1)

    def __repr__(self) -> str:
        if self.is_long:
            return self.label
        if self.operation == "name":
            return self.operands[0]
        if self.operation == "sliced":
            return _show_sliced(*self.operands)
        if self.operation.isalpha():
            return f"{self.operation}{self.operands}"
        return f" {self.operation} ".join(map(_bracketed, self.operands))


def _key(operand: Any) -> str | None:
    if isinstance(operand, Size):
        return operand.label
    return hex(operand) if isinstance(operand, int) else operand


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


def in_order(extents: Iterable[Extent]) -> list[Size]:
    """List the sizes and all their parts, each after those that it is made of."""
    listed: dict[int, Size] = {}
    waiting = [extent for extent in extents if isinstance(extent, Size)][::-1]
    while waiting:
        size = waiting[-1]
        parts = [each for each in size.operands if isinstance(each, Size)]
        if missing := [each for each in parts if id(each) not in listed]:
            waiting += reversed(missing)
        else:
            listed[id(size)] = waiting.pop()
    return list(listed.values())


def evaluate(ordered: Iterable[Size], names: Mapping[str, int]) -> dict[Extent, int]:
    """Work out the sizes that `in_order` listed."""
    known: dict[Extent, int] = {}
    for size in ordered:
        if size.operation == "name":
            known[size] = names[size.operands[0]]
        else:
            known[size] = _FUNCTIONS[size.operation](*(known.get(o, o) for o in size.operands))
    return known


def sizes_within(option: Any) -> list[Size]:
    """Those in an option of a primitive, which may be nested tuples."""
    if isinstance(option, tuple):
        return [size for each in option for size in sizes_within(each)]
    return [option] if isinstance(option, Size) else []


def with_known(option: Any, sizes: Mapping[Extent, int]) -> Any:
    if isinstance(option, tuple):
        return tuple(with_known(each, sizes) for each in option)
    return sizes[option] if isinstance(option, Size) else option


def names_in(extents: Iterable[Extent]) -> list[str]:
    return [size.operands[0] for size in in_order(extents) if size.operation == "name"]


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
