"""Python's subscripts, as a slice and a reshape."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuidx.graph import _cuts
from gpuidx.graph._cuts import Chain, Cuts
from gpuidx.graph._sizes import Extent

# Each reads an argument of the given name: one may be a named size, and the other may not.
Reader = Callable[[str, Any], Extent]


class Key(NamedTuple):
    cuts: Cuts
    axes: tuple[int | None, ...]  # of the reshape that follows
    is_view: bool  # NumPy copies a single element


def parse(key: Any, rank: int, extent: Reader, known: Reader) -> Key:
    parts = list(key) if isinstance(key, tuple) else [key]
    ellipses = [position for position, part in enumerate(parts) if part is ...]
    named = sum(part is not None and part is not ... for part in parts)
    if len(ellipses) > 1:
        raise IndexError("a subscript may hold only one `...`")
    if named > rank:
        raise IndexError(f"a subscript names {named} axes, but the array has {rank}")
    position = ellipses[0] if ellipses else len(parts)
    parts[position : position + 1] = [slice(None)] * (rank - named)
    cuts: list[Chain] = []
    axes: list[int | None] = []
    for part in parts:
        if part is None:
            axes.append(None)
        elif isinstance(part, slice):
            axes.append(len(cuts))
            cuts.append(_span(part, extent, known))
        elif isinstance(part, int | np.integer) and not isinstance(part, bool):
            cuts.append((range(int(part), int(part) + 1),))
        else:
            raise TypeError(
                "a traced subscript holds whole numbers, slices, `...` and None, not "
                f"{type(part).__name__}; use gpuidx.at(x)[key] for arrays of indices"
            )
    return Key(Cuts(cuts), tuple(axes), bool(axes or ellipses))


def _span(part: slice, extent: Reader, known: Reader) -> Chain:
    start, stop = (
        b if b is None else extent("a slice's bound", b) for b in (part.start, part.stop)
    )
    step = None if part.step is None else known("a slice's step", part.step)
    if step == 0:
        raise ValueError("a slice's step may not be 0")
    return _cuts.span(start, stop, step)
