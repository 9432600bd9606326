"""The bounds of a slice as plain values, any of which may be a symbol."""

from typing import Any, NamedTuple

from gpuidx._rules import shapes
from gpuidx._rules.keys import _sliced
from gpuidx._rules.shapes import Bounds, Part
from gpuidx._rules.types import WHOLE, Shape


class PlainWindow(NamedTuple):
    starts: Bounds
    stops: Bounds
    steps: Bounds | None
    axes: Bounds | None

    def within(self, shape: Shape) -> Part:
        region: Any = shapes.region(shape, *self)
        extents = (
            size if cut is WHOLE else _sliced(size, (cut.start, cut.stop, cut.step))
            for size, cut in zip(shape, region, strict=False)
        )
        return Part(region, tuple(extents))
