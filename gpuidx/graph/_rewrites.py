"""Making a graph cheaper. None changes a bit, a shape, or whether a used result raises.

Calls whose operands are all constant never get here: they run as the function is traced.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gpuidx._backend import OutOfRangeError
from gpuidx._cpu.indices import check_indices, resolve
from gpuidx._errors import bad_index
from gpuidx._types import HostArray
from gpuidx.graph._cuts import Chain, shape_after
from gpuidx.graph._nodes import (
    GATHERS,
    SCATTERS,
    VIEWS,
    WRITES,
    Graph,
    Node,
    Value,
    indexing_of,
    node_of,
)


def optimized(graph: Graph) -> Graph:
    rewriter, renamed = _Rewriter(), dict[Value | None, Any]()
    for node in graph.nodes:
        operands = tuple(renamed.get(value, value) for value in node.operands)
        renamed.update(
            zip(node.results, rewriter.add(replace(node, operands=operands)), strict=True)
        )
    outputs: list[Value] = []
    for value in (renamed.get(value, value) for value in graph.outputs):
        # Each result is an array of its own.
        if value not in rewriter.makers or value in outputs:
            (value,) = rewriter.keep(
                node_of("strided_slice", [value], value.dtype, cuts=((),) * len(value.shape))
            )
        outputs.append(value)
    nodes = _used(rewriter.nodes, outputs)
    for node in nodes:
        _check_constant_indices(node)
    return Graph(graph.inputs, _in_place_where_possible(nodes, outputs), outputs)


class _Rewriter:
    """Each rule gives a value to use in place of a node's, or None."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.makers: dict[Value, Node] = {}
        self._rules: dict[str, Callable[[Node], Value | None]] = {
            "gather": self._gather,
            "strided_slice": self._slice,
            "reshape": self._reshape,
        }

    def add(self, node: Node) -> tuple[Value, ...]:
        better = self._rules[node.op](node) if node.op in self._rules else None
        return (better,) if better else self.keep(node)

    def keep(self, node: Node) -> tuple[Value, ...]:
        self.nodes.append(node)
        self.makers.update(dict.fromkeys(node.results, node))
        return node.results

    def _view(self, op: str, x: Value, **options: Any) -> Value:
        return self.add(node_of(op, [x], x.dtype, **options))[0]

    def _gather(self, node: Node) -> Value | None:
        x, indices = node.operands
        if indices.constant is None or node.options["batch_dims"]:
            return None
        axis, rank = node.options["axis"] % len(x.shape), len(x.shape)
        if not (picks := _evenly_spaced(indices.constant, x.shape[axis], node.options["mode"])):
            return None
        part = self._view(
            "strided_slice", x, cuts=tuple((picks,) * (a == axis) for a in range(rank))
        )
        # The indices have at most one axis that is longer than 1.
        own = indices.shape.index(len(picks)) if indices.shape else None
        listed = (axis if a == own else None for a in range(len(indices.shape)))
        return self._view("reshape", part, axes=(*range(axis), *listed, *range(axis + 1, rank)))

    def _slice(self, node: Node) -> Value | None:
        (x,), cuts = node.operands, node.options["cuts"]
        if not any(cuts):
            return x
        if not (maker := self.makers.get(x)) or maker.op not in VIEWS:
            return None
        (source,) = maker.operands
        if maker.op == "strided_slice":
            return self._view(
                "strided_slice", source, cuts=tuple(map(tuple.__add__, maker.options["cuts"], cuts))
            )
        # Slice ahead of the reshape, where there may be another slice to merge with.
        chains = dict(zip(axes := maker.options["axes"], cuts, strict=True))
        added = (chain for axis, chain in zip(axes, cuts, strict=True) if axis is None)
        if not all(_keeps_one(chain) for chain in added):
            return None
        part = self._view(
            "strided_slice", source, cuts=tuple(chains.get(a, ()) for a in range(len(source.shape)))
        )
        return self._view("reshape", part, axes=axes)

    def _reshape(self, node: Node) -> Value | None:
        (x,), axes = node.operands, node.options["axes"]
        if axes == tuple(range(len(x.shape))):
            return x
        if x.constant is not None:
            return Value(shape := node.results[0].shape, x.dtype, x.constant.reshape(shape))
        if (maker := self.makers.get(x)) and maker.op == "reshape":
            inner = maker.options["axes"]
            return self._view(
                "reshape", maker.operands[0], axes=tuple(a if a is None else inner[a] for a in axes)
            )
        return None


def _keeps_one(chain: Chain) -> bool:
    """Whether an extent of 1 is sure to come through whole."""
    return all(shape_after((1,), ((cut,),)) == (1,) for cut in chain)


def _evenly_spaced(indices: HostArray, size: Any, mode: Any) -> range | None:
    if not indices.size or indices.size != max(indices.shape, default=1):
        return None
    if type(size) is int:
        indices, found = resolve(indices, size, "pad" if mode == "pad" else "drop")
        if found is not None:
            return None
    elif mode != "raise":
        # Whether an index is ignored would depend on the size.
        return None
    listed = indices.reshape(-1).tolist()
    first, step = listed[0], listed[1] - listed[0] if len(listed) > 1 else 1
    picks = range(first, first + step * len(listed), step or 1)
    return picks if list(picks) == listed and (first < 0) == (listed[-1] < 0) else None


def _used(nodes: list[Node], outputs: list[Value]) -> list[Node]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.results):
            needed.update(node.operands)
            kept.append(node)
    return kept[::-1]


def _check_constant_indices(node: Node) -> None:
    if node.op not in GATHERS + SCATTERS or not node.can_fail:
        return
    indexing = indexing_of(node.op, [value.shape for value in node.operands], node.options)
    indices = node.operands[1].constant
    if indices is not None and all(type(size) is int for size in indexing.sizes):
        try:
            check_indices(indexing, indices)
        except OutOfRangeError:
            raise IndexError(f"{node.op}: {bad_index(indices, indexing)}") from None


def _in_place_where_possible(nodes: list[Node], outputs: list[Value]) -> list[Node]:
    """A slice that is not a result stays a view, so whatever reads it reads what it came from."""
    owners: dict[Value, Value] = {}
    last_reads: dict[Value, Node] = {}
    for node in nodes:
        read = [owners.get(value, value) for value in node.operands]
        last_reads.update(dict.fromkeys(read, node))
        if node.op in VIEWS and node.results[0] not in outputs:
            owners[node.results[0]] = read[0]
    intermediates = {value for node in nodes for value in node.results} - {*owners, *outputs}

    def is_free(node: Node) -> bool:
        x, *others = node.operands
        is_last = x in intermediates and last_reads[x] is node
        return is_last and all(owners.get(value, value) is not x for value in others)

    return [replace(node, in_place=node.op in WRITES and is_free(node)) for node in nodes]
