"""The tasks of a slice, read or written. Chunks that it misses are left alone."""

import dask.array as da

from gpuidx._dask import tasks
from gpuidx._dask.blocks import Block, Graph, Operand, Spans, each_block, shape_of, spans_between


def sliced(array: da.Array, picks: Block) -> da.Array:
    x = Operand(array, range(array.ndim))
    graph, spans = Graph("strided_slice", [x], picks), _spans(x, picks)
    for number, block in each_block(spans):
        graph.chunk(number, tasks.copy, x.read(_picked(picks, block)))
    return graph.result(spans)


def replaced(array: da.Array, picks: Block, values: da.Array) -> da.Array:
    x, updates = Operand(array, range(array.ndim)), Operand.broadcast(values, shape_of(picks))
    writes = (
        (_picked(picks, block), [updates.read(updates.under(block))])
        for _, block in each_block(_spans(x, picks, updates))
    )
    return Graph("replace_slice", [x, updates], picks).rewritten(x, tasks.assign, writes)


def _spans(x: Operand, picks: Block, updates: Operand | None = None) -> Spans:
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
