"""Going through an array a box at a time."""

import itertools
from collections.abc import Iterator
from typing import Any

from gpuidx._backends.cpu import settings
from gpuidx._rules.types import Shape

Block = tuple[Any, ...]  # a slice for each axis, and an ellipsis


def blocks(shape: Shape, width: int = 1) -> Iterator[Block]:
    """Cut a shape whose elements stand for `width` items each into boxes, in row-major order."""
    limit = max(1, settings.current.block_items // width)
    cut, inner = len(shape), 1
    while cut and inner * shape[cut - 1] <= limit:
        cut -= 1
        inner *= shape[cut]
    whole = (*(slice(0, extent) for extent in shape[cut:]), ...)
    if not cut:
        yield whole
        return
    extent, step = shape[cut - 1], limit // inner
    for outer in itertools.product(*map(range, shape[: cut - 1])):
        leading = tuple(slice(i, i + 1) for i in outer)
        for start in range(0, extent, step):
            yield (*leading, slice(start, min(start + step, extent)), *whole)
