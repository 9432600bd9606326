"""Cutting an operator's loop into blocks that each lie within one chunk of every operand.

So no operand is ever rechunked or joined: a task slices its part out of one chunk.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, product
from operator import getitem
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, List, Task, TaskRef
from dask.tokenize import tokenize

from gpuidx._dask import tasks
from gpuidx._rules.types import Region, Shape

Block = tuple[range, ...]  # the coordinates that it covers on each axis
Spans = list[list[range]]  # how each axis is cut
Axes = Sequence[int | None]  # the axis of an operand that each loop axis walks


def spans_between(edges: Iterable[int], extent: int) -> list[range]:
    inside = sorted({0, extent, *(edge for edge in edges if 0 < edge < extent)})
    return [range(*pair) for pair in pairwise(inside)] or [range(0)]


def each_block(spans: Spans) -> Iterable[tuple[Shape, Block]]:
    """Give each block with its number on each axis, in row-major order."""
    numbers = product(*(range(len(along)) for along in spans))
    return zip(numbers, product(*spans), strict=True)


def shape_of(block: Block) -> Shape:
    return tuple(map(len, block))


class Chunked:
    """A Dask array, as a loop sees it."""

    def __init__(self, array: da.Array, axes: Axes) -> None:
        self.array, self.axes = array, axes
        self.edges = [[0, *accumulate(sizes)] for sizes in array.chunks]

    @classmethod
    def broadcast(cls, array: da.Array, shape: Shape) -> "Chunked":
        own = enumerate(shape, array.ndim - len(shape))
        return cls(array, [a if a >= 0 and array.shape[a] == n else None for a, n in own])

    def edges_on(self, loop_axis: int) -> list[int]:
        axis = self.axes[loop_axis]
        return [] if axis is None else self.edges[axis]

    def under(self, block: Block, others: dict[int, range] | None = None) -> Block:
        """What a block of the loop covers. Axes that it does not walk are `others`, or whole."""
        covered = dict(zip(self.axes, block, strict=True)) | (others or {})
        return tuple(covered.get(axis, range(edges[-1])) for axis, edges in enumerate(self.edges))

    def locate(self, part: Block) -> tuple[Shape, Region]:
        """The chunk that holds a part of the array, and where in it. The part may be strided."""
        located = list(map(_within_chunk, self.edges, part))
        return tuple(number for number, _ in located), (*(cut for _, cut in located), ...)

    def key(self, number: Shape) -> tuple[Any, ...]:
        return self.array.name, *number

    def chunk(self, number: Shape) -> TaskRef | Task:
        chunk = TaskRef(self.key(number))
        return chunk if number else Task(None, tasks.boxed, chunk, self.array.dtype)

    def read(self, part: Block) -> Task:
        number, region = self.locate(part)
        return Task(None, getitem, self.chunk(number), region)


def _within_chunk(edges: list[int], picks: range) -> tuple[int, slice]:
    if not picks:
        return 0, slice(0)
    number = bisect_right(edges, picks[0]) - 1
    stop = picks.stop - edges[number]
    return number, slice(picks.start - edges[number], stop if stop >= 0 else None, picks.step)


class TaskGraph:
    """The tasks of one call. `identity` is whatever decides their values beside the operands."""

    def __init__(self, function: str, operands: list[Chunked], *identity: Any) -> None:
        self._arrays = [operand.array for operand in operands]
        self._function, self._token = function, tokenize(*self._arrays, *identity)
        self._tasks: dict[Any, Any] = {}
        self._name = f"{function}-{self._token}"

    def step(self, stage: str, work: Any, *arguments: Any) -> TaskRef:
        key = (f"{self._function}-{stage}-{self._token}", len(self._tasks))
        self._tasks[key] = Task(key, work, *arguments)
        return TaskRef(key)

    def chunk(self, number: Shape, work: Any, *arguments: Any) -> None:
        key = (self._name, *number)
        self._tasks[key] = Task(key, work, *arguments)

    def result(self, spans: Spans) -> da.Array:
        return self._array([shape_of(tuple(along)) for along in spans])

    def rewritten(
        self, x: Chunked, write: Any, writes: Iterable[tuple[Block, Sequence[Any]]]
    ) -> da.Array:
        """Give `x` after ``write(part, *arguments)`` on each part. One task owns each chunk."""
        by_chunk: dict[Shape, list[List]] = {}
        for part, arguments in writes:
            number, region = x.locate(part)
            by_chunk.setdefault(number, []).append(List(region, *arguments))
        for number in product(*map(range, x.array.numblocks)):
            if number in by_chunk:
                self.chunk(number, tasks.rewrite, x.chunk(number), write, *by_chunk[number])
            else:
                self._tasks[self._name, *number] = Alias((self._name, *number), x.key(number))
        return self._array(x.array.chunks)

    def _array(self, chunks: Sequence[Shape]) -> da.Array:
        graph = HighLevelGraph.from_collections(self._name, self._tasks, self._arrays)
        return da.Array(graph, self._name, tuple(chunks), dtype=self._arrays[0].dtype)
