"""Calls that are timed on the CPU alone, each beside the peers that people would use for it."""

from typing import Any

import numpy as np

from bench.workloads import Build, Inputs, Workload, scatter_rows
from gpuidx.conformance._calls import HostCall, call

_M = 10**6


def _sparse_product(*columns: int) -> Build:
    """A matrix of 100k x 100k with 2M entries, indexed by int32 as SciPy keeps it."""

    def build(make: Inputs) -> HostCall:
        x, count = make.values(make.fixed(100_000), *columns), make.fixed(2 * _M)
        offsets = np.append(0, np.bincount(make.indices(len(x), count), minlength=len(x)).cumsum())
        entries = {
            "indices": make.indices(len(x), count).astype("i4"),
            "weights": make.values(count),
        }
        return call("segment_reduce", x, offsets.astype("i4"), **entries)

    return build


def _even_segments(rows: int, length: int, *row: int) -> Build:
    def build(make: Inputs) -> HostCall:
        x = make.values(make.fixed(rows // length) * length, *row)
        return call("segment_reduce", x, np.arange(0, len(x) + 1, length))

    return build


def _empty_segments(make: Inputs) -> HostCall:
    x = make.values(make.fixed(10_000))
    inner = np.sort(make.indices(len(x), make.fixed(4 * _M) * 2))[::2]
    return call("segment_reduce", x, np.concatenate([[0], inner, [len(x)]]))


def _sorted_group(make: Inputs) -> HostCall:
    size = make.fixed(100_000)
    return call("group", np.sort(make.indices(size, make.fixed(4 * _M))), size)


def _in_place(shape: tuple[int, ...], key: Any, count: int, reduction: str | None) -> Build:
    def build(make: Inputs) -> HostCall:
        x = make.values(*map(make.fixed, shape))[key]
        indices = make.indices(len(x), make.fixed(count))
        updates = make.values(len(indices), *x.shape[1:])
        return call("scatter", x, indices, updates, reduction=reduction, out=x)

    return build


def _small(items: int) -> dict[str, Build]:
    width, places = 4 if items < 1000 else 20, items // 5
    return {
        f"Row add of {items:,} items": scatter_rows(
            items // width, places // width, (width,), "add"
        ),
        f"Flat add of {items:,}": scatter_rows(items, places, (), "add"),
        f"Flat max of {items:,}": scatter_rows(items, places, (), "max"),
        f"Segments of {items:,} items": _even_segments(items // width, 5, width),
    }


_ROWS = 200_000, 128
_BESIDE: dict[tuple[str, ...], dict[str, Build]] = {
    ("NumPy", "SciPy"): {
        "Sparse matrix x vector, 2M entries": _sparse_product(),
        "Sparse matrix x 16 columns": _sparse_product(16),
        "1-D segments: 40k of 100": _even_segments(4 * _M, 100),
    },
    ("NumPy",): {
        "4M segments, nearly all empty": _empty_segments,
        "group: 4M sorted indices": _sorted_group,
        "In place: 50k rows of X[::-1, ::-1]": _in_place(_ROWS, np.s_[::-1, ::-1], 50_000, None),
        "In place: 50k rows of X[::2, ::2]": _in_place(_ROWS, np.s_[::2, ::2], 50_000, None),
        "In place: 2M adds into 30M, strided": _in_place((60 * _M,), np.s_[::2], 2 * _M, "add"),
    },
}

# Each with the names of its peers.
CPU_WORKLOADS: dict[Workload, tuple[str, ...]] = {
    **{
        Workload(name, "cpu", 1, build): peers
        for peers, builds in _BESIDE.items()
        for name, build in builds.items()
    },
    **{
        Workload(name, "small", 1, build): ("NumPy", "torch")
        for items in (100, 1000, 10_000, 100_000)
        for name, build in _small(items).items()
    },
}
