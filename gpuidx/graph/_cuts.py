"""Slices of slices. On a named size they cannot be one slice until that size is known."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuidx._types import WHOLE, Region, Shape
from gpuidx._wording import valid_indices
from gpuidx.graph._sizes import Extent, combine, evaluate, show_slice


class Span(NamedTuple):
    """A slice, which is clamped to what there is."""

    start: Extent
    stop: Extent
    step: int


# A range stands for indices of one sign, which must all be valid.
Chain = tuple[Span | range, ...]
Cuts = tuple[Chain, ...]  # one for each axis


def span(start: Extent, stop: Extent, step: int | None) -> Chain:
    is_whole = start in (None, 0) and stop is None and step in (None, 1)
    return () if is_whole else (Span(start, stop, 1 if step is None else step),)


def shape_after(shape: Shape, cuts: Cuts) -> Shape:
    extents = list(shape)
    for axis, chain in enumerate(cuts):
        for cut in chain:
            if isinstance(cut, Span):
                extents[axis] = combine("sliced", extents[axis], *cut)
                continue
            if type(size := extents[axis]) is int:
                _check(cut, size, axis)
            extents[axis] = len(cut)
    return tuple(extents)


def with_sizes(cuts: Cuts, sizes: Mapping[str, int]) -> Cuts:
    def known(cut: Span | range) -> Span | range:
        return Span(*(evaluate(bound, sizes) for bound in cut)) if isinstance(cut, Span) else cut

    return tuple(tuple(map(known, chain)) for chain in cuts)


def region(shape: Shape, cuts: Cuts) -> Region:
    """For whole numbers that `shape_after` has accepted."""
    slices = []
    for size, chain in zip(shape, cuts, strict=True):
        kept = range(size)
        for cut in chain:
            kept = kept[slice(*as_span(cut))]
        slices.append(WHOLE if not chain else slice(*as_span(kept)) if kept else slice(0))
    return (*slices, ...)


def as_span(cut: Span | range) -> Span:
    if isinstance(cut, Span):
        return cut
    # A stop of the other sign would count from the other end.
    return Span(cut.start, cut.stop if (cut.stop < 0) == (cut.start < 0) else None, cut.step)


def show(cuts: Cuts) -> str:
    def one(cut: Span | range) -> str:
        return show_slice(*as_span(cut)) + ("" if isinstance(cut, Span) else " (checked)")

    return f"[{', '.join(' then '.join(map(one, chain)) or ':' for chain in cuts)}]"


def _check(picks: range, size: int, axis: int) -> None:
    if not (-size <= picks[0] < size and -size <= picks[-1] < size):
        index = next(index for index in picks if not -size <= index < size)
        raise IndexError(
            f"an index is {index}, but axis {axis} of x has size {size}: {valid_indices(size)}"
        )
