"""The calls that are timed on both the CPU and the GPU."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from gpuidx._rules.types import HostArray
from gpuidx.conformance._calls import HostCall, call

SMALL_EXTENT = 24


class Inputs:
    """Seeded operands: float32 values and int64 indices unless a workload says otherwise."""

    def __init__(self, growth: int, is_small: bool) -> None:
        self._growth, self._is_small = growth, is_small
        self._random = np.random.default_rng(0)

    def fixed(self, extent: int) -> int:
        return min(extent, SMALL_EXTENT) if self._is_small else extent

    def grown(self, extent: int) -> int:
        return self.fixed(extent * self._growth)

    def values(self, *shape: int, dtype: str = "float32") -> HostArray:
        values = self._random.random(shape, np.float32)
        values -= 0.5
        return (values * 100 if "int" in dtype else values).astype(dtype, copy=False)

    def indices(self, size: int, *shape: int, spread: str = "uniform") -> HostArray:
        if spread == "zipf":
            return (self._random.zipf(1.1, shape) - 1) % size
        indices = self._random.integers(1 if spread == "hot" else size, size=shape)
        return indices * self._random.integers(2, size=shape) if spread == "half" else indices

    def distinct_indices(self, size: int, count: int) -> HostArray:
        return self._random.choice(size, count, replace=False)

    def shares(self, count: int, spread: str) -> HostArray:
        """How much of a whole each of some parts gets: "uneven", "power" or one with "half"."""
        if spread == "power":
            return 1 / self._random.permutation(np.arange(1, count + 1)) ** 0.75
        shares = 0.5 + self._random.random(count)
        if spread == "half":
            shares[count // 3] = shares.sum()
        return shares


class Workload(NamedTuple):
    name: str
    # The means are over "main". "more" holds its neighbours, and "tiny" the cost of a call.
    # The other sections are for one device.
    section: Literal["main", "more", "tiny", "gpu", "cpu", "small"]
    gpu_growth: int  # what takes its data to several times an H100's 50 MB of L2 cache
    build: Callable[[Inputs], HostCall]


Build = Callable[[Inputs], HostCall]


def _rows(size: int, row: tuple[int, ...], *ids: int, dtype: str = "float32") -> Build:
    def build(make: Inputs) -> HostCall:
        x = make.values(make.grown(size), *row, dtype=dtype)
        shape = make.grown(ids[0]), *map(make.fixed, ids[1:])
        return call("gather", x, make.indices(len(x), *shape))

    return build


def _inner_axis(*shape: int, ids: int) -> Build:
    def build(make: Inputs) -> HostCall:
        x = make.values(make.grown(shape[0]), *map(make.fixed, shape[1:]))
        return call("gather", x, make.indices(x.shape[1], make.fixed(ids)), axis=1)

    return build


def _elements(make: Inputs, axis: int, dtype: str) -> tuple[HostArray, HostArray]:
    """4096 x 4096, and indices that are 1024 long on the axis."""
    lines, places, listed = make.grown(4096), make.fixed(4096), make.fixed(1024)
    if axis:
        return make.values(lines, places, dtype=dtype), make.indices(places, lines, listed)
    return make.values(places, lines, dtype=dtype), make.indices(places, listed, lines)


def _gather_elements(axis: int, dtype: str = "float32") -> Build:
    return lambda make: call("gather_elements", *_elements(make, axis, dtype), axis=axis)


def _scatter_elements(axis: int, reduction: str | None, dtype: str = "float32") -> Build:
    def build(make: Inputs) -> HostCall:
        x, indices = _elements(make, axis, dtype)
        # Duplicates of an overwrite agree, so that any winner is right.
        updates = make.values(*indices.shape, dtype=dtype) if reduction else indices.astype(dtype)
        return call("scatter_elements", x, indices, updates, axis=axis, reduction=reduction)

    return build


def _pairs(make: Inputs) -> HostCall:
    side = make.fixed(256)
    x = make.values(make.grown(256), side, 64)
    count = make.grown(200_000)
    pairs = np.stack([make.indices(len(x), count), make.indices(side, count)], axis=-1)
    return call("gather_nd", x, pairs)


def scatter_rows(
    count: int,
    size: int,
    row: tuple[int, ...],
    reduction: str | None,
    spread: str = "uniform",
    dtype: str = "float32",
) -> Build:
    def build(make: Inputs) -> HostCall:
        x = make.values(make.fixed(size), *row, dtype=dtype)
        indices = make.indices(len(x), make.grown(count), spread=spread)
        updates = make.values(len(indices), *row, dtype=dtype) if reduction else -x[indices]
        return call("scatter", x, indices, updates, reduction=reduction)

    return build


def _images(make: Inputs, dtype: str = "float32") -> HostArray:
    return make.values(make.grown(64), 3, make.fixed(512), make.fixed(512), dtype=dtype)


def _slice(steps: list[int], margin: float = 0, dtype: str = "float32") -> Build:
    def build(make: Inputs) -> HostCall:
        x = _images(make, dtype)
        start = int(margin * x.shape[-1])
        starts, stops = [start or None] * 2, [-start or None] * 2
        return call("strided_slice", x, starts, stops, steps, axes=[2, 3])

    return build


def _replace_slice(make: Inputs) -> HostCall:
    x = _images(make)
    updates = make.values(*x[..., ::2, ::2].shape)
    return call("replace_slice", x, updates, [None] * 2, [None] * 2, [2, 2], axes=[2, 3])


def _bags(size: int, width: int, bags: int, length: int) -> Build:
    def build(make: Inputs) -> HostCall:
        x, count = make.values(make.fixed(size), width), make.grown(bags) * length
        offsets = np.arange(0, count + 1, length)
        return call("segment_reduce", x, offsets, indices=make.indices(len(x), count))

    return build


def _cache_write(make: Inputs) -> HostCall:
    cache = np.zeros((8, make.fixed(32), make.fixed(2048), 128), np.float16)
    token = make.values(8, cache.shape[1], 1, 128, dtype="float16")
    positions = make.indices(cache.shape[2], 8, 1)
    return call("scatter", cache, positions, token, axis=2, batch_dims=1, out=cache)


_M = 10**6
# fmt: off
WORKLOADS = [Workload(*row) for row in (
    ("Embedding: 50257x768, 16x512 ids", "main", 8, _rows(50257, (768,), 16, 512)),
    ("1-D gather: 4M from 4M", "main", 8, _rows(4 * _M, (), 4 * _M)),
    ("Inner-axis gather: 4096x4096, 1024 ids", "main", 4, _inner_axis(4096, 4096, ids=1024)),
    ("gather_elements: 4096x4096, axis 1", "main", 2, _gather_elements(1)),
    ("gather_elements: 4096x4096, axis 0", "main", 2, _gather_elements(0)),
    ("gather_nd: 256x256x64, 200k pairs", "main", 8, _pairs),
    ("scatter_elements: 4096x4096, axis 1", "main", 2, _scatter_elements(1, None)),
    ("scatter_elements add, axis 1", "main", 2, _scatter_elements(1, "add")),
    ("Flat add: 8M into 100k", "main", 2, scatter_rows(8 * _M, 100_000, (), "add")),
    ("Flat add, Zipf 1.1", "main", 2, scatter_rows(8 * _M, 100_000, (), "add", "zipf")),
    ("Flat max", "main", 2, scatter_rows(8 * _M, 100_000, (), "max")),
    ("Row add: 500k x 64 into 50k", "main", 2, scatter_rows(500_000, 50_000, (64,), "add")),
    ("Row max", "main", 2, scatter_rows(500_000, 50_000, (64,), "max")),
    ("Row add, float16", "main", 2,
        scatter_rows(500_000, 50_000, (64,), "add", dtype="float16")),
    ("Row overwrite: 100k x 128 into 200k", "main", 1,
        scatter_rows(100_000, 200_000, (128,), None)),
    ("Slice: 64x3x512x512, ::2, ::2", "main", 2, _slice([2, 2])),
    ("Slice, crop to 448x448", "main", 1, _slice([1, 1], margin=1 / 16)),
    ("Slice, last axis reversed", "main", 1, _slice([1, -1])),
    ("replace_slice, ::2, ::2", "main", 1, _replace_slice),
    ("Bags: 1M x 64, 4096 bags of 40", "main", 8, _bags(_M, 64, 4096, 40)),

    ("Row add, Zipf 1.1", "more", 2, scatter_rows(500_000, 50_000, (64,), "add", "zipf")),
    ("Row add, one hot row", "more", 1, scatter_rows(500_000, 50_000, (64,), "add", "hot")),
    ("Flat add: 1M on one hot key", "more", 1, scatter_rows(_M, 100_000, (), "add", "hot")),
    ("Row add: 100k x 256 into 50k", "more", 2, scatter_rows(100_000, 50_000, (256,), "add")),
    ("Row add: 2M x 3 into 1M, float64", "more", 2,
        scatter_rows(2 * _M, _M, (3,), "add", dtype="float64")),
    ("Flat min: 8M into 1k, int32", "more", 2,
        scatter_rows(8 * _M, 1000, (), "min", dtype="int32")),
    ("scatter_elements add, axis 0", "more", 2, _scatter_elements(0, "add")),
    ("Narrow rows: 1M x 6, 2M ids", "more", 4, _rows(_M, (6,), 2 * _M)),
    ("Unaligned rows: 50k x 767, float16", "more", 4, _rows(50_000, (767,), 20_000, dtype="f2")),
    ("Middle-axis gather: 64x2048x96", "more", 4, _inner_axis(64, 2048, 96, ids=1500)),
    ("gather_elements, axis 1, int8", "more", 4, _gather_elements(1, "int8")),
    ("Slice, ::3, ::-3, uint8", "more", 4, _slice([3, -3], dtype="uint8")),
    ("Bags: 100k x 300, 16k bags of 5", "more", 4, _bags(100_000, 300, 16384, 5)),

    ("KV write in place: 8x32x2048x128", "tiny", 1, _cache_write),
    ("Tiny gather: 4 rows of 16x8", "tiny", 1, _rows(16, (8,), 4)),
)]
# fmt: on


def named(words: str, workloads: list[Workload]) -> list[Workload]:
    return [each for each in workloads if words.lower() in f"{each.name} {each.section}".lower()]
