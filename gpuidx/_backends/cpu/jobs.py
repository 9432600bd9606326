"""A gather or a scatter, and the independent parts that it can be cut into."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from gpuidx._backends.cpu import settings
from gpuidx._backends.index_maps import strides_along
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import HostArray, Shape

_CACHE_LINE = 64


class Job(NamedTuple):
    """Neither array is empty."""

    indexing: Indexing
    indices: HostArray
    places: HostArray  # what the indices select from: a gather's x, or what a scatter writes to
    values: HostArray  # of the loop's shape: a gather's result, or a scatter's updates
    mode: ParsedMode

    @property
    def work_bytes(self) -> int:
        return self.values.nbytes + self.indices.nbytes

    @property
    def is_dense(self) -> bool:
        return self.places.size <= settings.current.dense_places * self.values.size

    @property
    def index_strides(self) -> Shape:
        """On each axis of the loop."""
        return strides_along(self.indexing.index_axes, self.indices.shape, self.indices.strides)

    def cut(self, axis: int, length: int) -> Iterator["Job"]:
        """Cut an axis of the loop into stretches."""
        indexing, extent = self.indexing, self.values.shape[axis]
        for start in range(0, extent, length):
            stretch = slice(start, min(start + length, extent))
            yield Job(
                resized(indexing, (axis,), stretch.stop - start),
                along(self.indices, indexing.index_axes[axis], stretch),
                along(self.places, indexing.x_axes[axis], stretch),
                along(self.values, axis, stretch),
                self.mode,
            )


def along(array: HostArray, axis: int | None, stretch: slice) -> HostArray:
    return array if axis is None else array[(*[slice(None)] * axis, stretch)]


@lru_cache(maxsize=1024)
def resized(indexing: Indexing, axes: tuple[int, ...], extent: int) -> Indexing:
    """Give some axes of the loop another extent, and with them the axes of x that they walk."""
    walked = [indexing.x_axes[axis] for axis in axes]
    return replace(
        indexing,
        shape=tuple(extent if a in axes else n for a, n in enumerate(indexing.shape)),
        x_shape=tuple(extent if a in walked else n for a, n in enumerate(indexing.x_shape)),
    )


class Lines(NamedTuple):
    """An axis of the loop whose entries reach separate places, each through indices of its own or
    far from the others in memory.
    """

    axis: int
    are_columns: bool  # whether neighbouring lines lie closer together than the places of one
    in_cache: int  # how many fit a part, or 0 if too few do


def lines_of(job: Job) -> Lines | None:
    indexing, places = job.indexing, job.places
    reach = max((abs(places.strides[axis]) for axis in indexing.indexed), default=0)
    strides = map(abs, strides_along(indexing.x_axes, places.shape, places.strides))
    candidates = [
        (stride, axis)
        for axis, (stride, varies) in enumerate(zip(strides, job.index_strides, strict=True))
        if stride and indexing.shape[axis] > 1 and (varies or stride > reach)
    ]
    if not candidates:
        return None
    stride, axis = max(candidates)
    line_bytes = places.nbytes // indexing.x_shape[indexing.x_axes[axis] or 0]
    in_cache = settings.current.part_bytes // line_bytes
    if stride > reach:
        return Lines(axis, False, in_cache)
    in_line = -(-_CACHE_LINE // stride)
    return Lines(axis, True, in_cache // in_line * in_line)
