"""The tasks of a slice, read or written. Chunks that it misses are left alone."""

from typing import Any

import dask.array as da

from gpuidx._dask import tasks
from gpuidx._dask.blocks import (
    Block,
    Chunked,
    Spans,
    TaskGraph,
    each_block,
    shape_of,
    spans_between,
)
from gpuidx._rules.types import Region


def sliced(array: da.Array, region: Region) -> da.Array:
    x, picks = Chunked(array, range(array.ndim)), _picks(array, region)
    graph, spans = TaskGraph("strided_slice", [x], picks), _spans(x, picks)
    for number, block in each_block(spans):
        graph.chunk(number, tasks.copy, x.read(_picked(picks, block)))
    return graph.result(spans)


def replaced(array: da.Array, region: Region, values: da.Array) -> da.Array:
    picks = _picks(array, region)
    x, updates = Chunked(array, range(array.ndim)), Chunked.broadcast(values, shape_of(picks))
    writes = (
        (_picked(picks, block), [updates.read(updates.under(block))])
        for _, block in each_block(_spans(x, picks, updates))
    )
    return TaskGraph("replace_slice", [x, updates], picks).rewritten(x, tasks.assign, writes)


def _picks(array: da.Array, region: Any) -> Block:
    return tuple(range(n)[cut] for n, cut in zip(array.shape, region, strict=False))


def _spans(x: Chunked, picks: Block, updates: Chunked | None = None) -> Spans:
    spans = []
    for axis, along in enumerate(picks):
        # How many picks come before each edge of x is crossed.
        crossings = [
            len(range(along.start, e - (along.step < 0), along.step)) for e in x.edges[axis]
        ]
        edges = updates.edges_on(axis) if updates else []
        spans.append(spans_between(crossings + edges, len(along)))
    return spans


def _picked(picks: Block, block: Block) -> Block:
    return tuple(along[span.start : span.stop] for along, span in zip(picks, block, strict=True))
