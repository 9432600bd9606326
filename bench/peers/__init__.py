"""Each peer's ways to do a workload. A method takes gpuidx's arguments and lists them.

Anything that a user would prepare once, such as a compiled function, is made before the timing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[], Any]


def region(rank: int, axes: list[int], *bounds: list[int | None]) -> tuple[slice, ...]:
    slices = dict(zip(axes, map(slice, *bounds), strict=True))
    return tuple(slices.get(axis, slice(None)) for axis in range(rank))


def segment_of_each_row(offsets: Any) -> Any:
    """What graph libraries keep beside their offsets, and scatter by. It is a NumPy array."""
    lengths = np.diff(offsets.tolist())
    return np.repeat(np.arange(len(lengths)), lengths)
