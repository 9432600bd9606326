"""The tasks of a gather or a scatter.

Each block of indices is sorted by the chunk of `x` that owns its places, and each owner is sent
only its own share. Where the indexed axes are not chunked, nothing needs to be sent.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import product
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import TaskRef
from dask.utils import parse_bytes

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
from gpuidx._dask.routes import AxisOrders, Router
from gpuidx._dask.tokens import token_of
from gpuidx._ops.indexed import Indexed
from gpuidx._rules.dtypes import Writing
from gpuidx._rules.layout import contiguous_strides
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import HostArray, Region, Shape


class Planner:
    """`function` is the one that the user called. `known` are indices that are not lazy."""

    def __init__(
        self,
        function: str,
        primitive: Indexed,
        indexing: Indexing,
        x: da.Array,
        indices: da.Array,
        known: HostArray | None,
    ) -> None:
        if indexing.tupled:
            indices = indices.rechunk({-1: -1})
        self._primitive, self._indexing, self._known = primitive, indexing, known
        self._x, self._indices = Chunked(x, indexing.x_axes), Chunked(indices, indexing.index_axes)
        self._orders = AxisOrders.of(indexing)
        chunks = [spans_between(self._x.edges[a], x.shape[a]) for a in indexing.indexed]
        self._owners = [dict(zip(indexing.indexed, own, strict=True)) for own in product(*chunks)]
        starts = [np.array([span.start for span in along]) for along in chunks]
        self._router = Router(function, indexing, primitive.mode, starts)
        self._routes: dict[Block, tuple[TaskRef, list[int]]] = {}

    def gather(self, fill: HostArray) -> da.Array:
        spans = self._bounded(self._spans([self._x, self._indices]))
        graph = self._graph([self._x, self._indices], spans, _chunk_bytes())
        blocks = list(each_block(spans))
        if len(self._owners) == 1:
            for number, block in blocks:
                part = self._x.read(self._x.under(block))
                graph.chunk(number, self._local(), part, *self._indices_of(block))
        else:
            length = self._wave_length(spans)
            for start in range(0, len(blocks), length):
                self._gather_wave(graph, blocks[start : start + length], fill)
        return graph.result(spans)

    def _gather_wave(
        self, graph: TaskGraph, wave: list[tuple[Shape, Block]], fill: HostArray
    ) -> None:
        """An owner gets its shares of a whole wave together. Otherwise Dask finishes one block
        before it routes the next, and spills all of `x` in between."""
        reaching = defaultdict(list)
        for _, block in wave:
            route, owners = self._route(graph, block)
            for owner in owners:
                reaching[owner].append((block, route))
        rows = {}
        for owner, routed in reaching.items():
            shares = graph.step("share", tasks.share, owner, *(route for _, route in routed))
            for position, (block, _) in enumerate(routed):
                part = self._x.read(self._x.under(block, self._owners[owner]))
                arguments = part, self._orders, shares, position
                rows[block, owner] = graph.step("read", tasks.read, *arguments)
        for number, block in wave:
            route, owners = self._route(graph, block)
            read = (rows[block, owner] for owner in owners)
            shape = shape_of(block)
            graph.chunk(number, tasks.assemble, shape, self._orders, fill, route, owners, *read)

    def scatter(self, values: da.Array, writing: Writing) -> da.Array:
        x, updates = self._x, Chunked.broadcast(values, self._indexing.shape)
        spans = self._spans([x, self._indices, updates])
        graph = self._graph([x, self._indices, updates], spans)
        # Along these axes updates may meet, so their order matters.
        listed = [a for a in self._orders.slots if x.axes[a] is None]
        if len(self._owners) == 1 and all(len(spans[a]) == 1 for a in listed):
            writes = (
                (x.under(block), (*self._indices_of(block), updates.read(updates.under(block))))
                for _, block in each_block(spans)
            )
            return graph.rewritten(x, self._local(), writes)
        is_interleaved = any(len(spans[a]) > 1 for a in listed[1:])
        is_one_row = all(updates.axes[a] is None for a in self._orders.slots)
        parcels = defaultdict(list)
        for _, block in each_block(spans):
            route, owners = self._route(graph, block)
            part = updates.read(updates.under(block))
            given = part, is_one_row, shape_of(block), self._orders, route
            ranking = self._ranking(block) if is_interleaved else None
            for owner in owners:
                parcel = graph.step("send", tasks.send, *given, owner, ranking)
                parcels[x.under(block, self._owners[owner])].append(parcel)
        return graph.rewritten(
            x, partial(tasks.fold, writing, self._orders, is_one_row), parcels.items()
        )

    def _graph(self, operands: list[Chunked], *identity: Any) -> TaskGraph:
        options = {
            name: token_of(value) if isinstance(value, np.ndarray) else value
            for name, value in self._primitive.options.items()
        }
        is_pruned = self._known is not None
        return TaskGraph(self._router.function, operands, options, is_pruned, *identity)

    def _spans(self, operands: list[Chunked]) -> Spans:
        return [
            spans_between((edge for operand in operands for edge in operand.edges_on(a)), extent)
            for a, extent in enumerate(self._indexing.shape)
        ]

    def _bounded(self, spans: Spans) -> Spans:
        """Cut the slots further, since a small chunk of indices may read a vast one of rows."""
        room = _chunk_bytes() // max(1, self._x.array.itemsize * _largest(spans, self._orders.rows))
        bounded = list(spans)
        for a in reversed(self._orders.slots):
            edges = (edge for span in spans[a] for edge in span[:: max(1, room)])
            bounded[a] = spans_between(edges, self._indexing.shape[a])
            room //= _largest(spans, [a])
        return bounded

    def _wave_length(self, spans: Spans) -> int:
        """As many blocks as have a result no larger than `x`, and indices that fit a chunk."""
        by_result = self._x.array.size // _largest(spans, self._orders.loop)
        by_indices = _chunk_bytes() // (8 * _largest(spans, self._orders.slots))
        return max(1, min(by_result, by_indices))

    def _local(self) -> "partial[HostArray]":
        return partial(tasks.local, self._primitive, self._router)

    def _indices_of(self, block: Block) -> tuple[Shape, Any]:
        part = self._indices.under(block)
        return _origin(part), self._indices.read(part)

    def _route(self, graph: TaskGraph, block: Block) -> tuple[TaskRef, list[int]]:
        """Give the task that routes a block's indices, and the owners that they may reach."""
        part = self._indices.under(block)
        if part not in self._routes:
            origin, indices = self._indices_of(block)
            route = graph.step("route", self._router.route, indices, origin, shape_of(block))
            owners = list(range(len(self._owners)))
            if self._known is not None:
                region: Region = (*(slice(span.start, span.stop) for span in part), ...)
                owners = self._router.reached(self._known[region])
            self._routes[part] = route, owners
        return self._routes[part]

    def _ranking(self, block: Block) -> tuple[int, Shape]:
        slots = self._orders.slots
        steps = contiguous_strides(tuple(self._indexing.shape[a] for a in slots), 1)
        return sum(block[a].start * step for a, step in zip(slots, steps, strict=True)), steps


def _chunk_bytes() -> int:
    return parse_bytes(dask.config.get("array.chunk-size"))


def _largest(spans: Spans, axes: Iterable[int]) -> int:
    return math.prod(max(1, *map(len, spans[a])) for a in axes)


def _origin(part: Iterable[range]) -> Shape:
    return tuple(span.start for span in part)
