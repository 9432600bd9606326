"""Slices of slices. On a named size they cannot be one slice until that size is known."""

from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

from gpuidx._rules.shapes import Part
from gpuidx._rules.types import WHOLE, Shape
from gpuidx._rules.wording import bad_int
from gpuidx.graph._sizes import Extent, Size, combine, show_slice


class Span(NamedTuple):
    """A slice, which is clamped to what there is."""

    start: Extent
    stop: Extent
    step: int


# A range stands for indices of one sign, which must all be valid.
Chain = tuple[Span | range, ...]


class Cuts(tuple[Chain, ...]):
    """A `Window` with a chain for each axis."""

    @classmethod
    def of(cls, region: Any) -> "Cuts":
        return cls(span(part.start, part.stop, part.step) for part in region[:-1])

    @property
    def bounds(self) -> list[Extent]:
        return [bound for chain in self for cut in chain for bound in as_span(cut)]

    def within(self, shape: Shape) -> Part:
        """There is a region only once all sizes are known."""
        extents = tuple(extent_after(*each) for each in zip(shape, self, count(), strict=False))
        if any(isinstance(extent, Size) for extent in (*shape, *self.bounds)):
            return Part((), extents)
        return Part((*map(_slice, shape, self), ...), extents)

    def with_sizes(self, sizes: Mapping[Extent, int]) -> "Cuts":
        def known(cut: Span | range) -> Span | range:
            return Span(*(sizes.get(each, each) for each in cut)) if isinstance(cut, Span) else cut

        return Cuts(tuple(map(known, chain)) for chain in self)

    def __str__(self) -> str:
        def one(cut: Span | range) -> str:
            return show_slice(*as_span(cut)) + ("" if isinstance(cut, Span) else " (checked)")

        return f"[{', '.join(' then '.join(map(one, chain)) or ':' for chain in self)}]"


def span(start: Extent, stop: Extent, step: int | None) -> Chain:
    is_whole = start in (None, 0) and stop is None and step in (None, 1)
    return () if is_whole else (Span(start, stop, 1 if step is None else step),)


def extent_after(extent: Extent, chain: Chain, axis: int) -> Extent:
    for cut in chain:
        if isinstance(cut, range) and type(extent) is int:
            _check(cut, extent, axis)
        extent = combine("sliced", extent, *cut) if isinstance(cut, Span) else len(cut)
    return extent


def _slice(size: int, chain: Chain) -> slice:
    kept = range(size)
    for cut in chain:
        kept = kept[slice(*as_span(cut))]
    return WHOLE if not chain else slice(*as_span(kept)) if kept else slice(0)


def as_span(cut: Span | range) -> Span:
    if isinstance(cut, Span):
        return cut
    # A stop of the other sign would count from the other end.
    return Span(cut.start, cut.stop if (cut.stop < 0) == (cut.start < 0) else None, cut.step)


def _check(picks: range, size: int, axis: int) -> None:
    if not (-size <= picks[0] < size and -size <= picks[-1] < size):
        index = next(index for index in picks if not -size <= index < size)
        raise IndexError(bad_int(index, axis, size))
