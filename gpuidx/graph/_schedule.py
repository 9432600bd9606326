"""A graph for inputs of given shapes: checked once, and then run on any back end's views."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpuidx._backend import Backend
from gpuidx._types import Shape
from gpuidx.graph import _cuts
from gpuidx.graph._nodes import WRITES, Graph, Node, Value, result_shapes
from gpuidx.graph._sizes import Size, evaluate, names_in
from gpuidx.graph._steps import Step, step_of


class _Entry(NamedTuple):
    step: Step
    operands: list[int]  # each the number of a register
    results: slice
    spent: list[int]  # operands that nothing reads afterwards
    node: Node


class Schedule:
    """Registers hold the inputs, the constants, None for what is left out, and then results."""

    def __init__(self, graph: Graph, input_shapes: Sequence[Shape]) -> None:
        sizes, origins = _bind(graph.inputs, input_shapes)
        given = [*graph.inputs.values(), *graph.constants, None]
        made = [value for node in graph.nodes for value in node.results]
        numbers = {value: number for number, value in enumerate([*given, *made])}
        shapes: dict[Any, Any] = {value: value and value.shape for value in given}
        shapes.update(zip(graph.inputs.values(), input_shapes, strict=True))
        last_reads = {value: node for node in graph.nodes for value in node.operands}

        self._entries = []
        for node in graph.nodes:
            known, operands = _with_sizes(node, sizes), [shapes[value] for value in node.operands]
            try:
                results = result_shapes(node.op, operands, known.options)
            except (IndexError, ValueError) as error:
                involved = dict.fromkeys(_names(node)) or origins
                why = ", ".join(f"{name} is {sizes[name]} ({origins[name]})" for name in involved)
                raise type(error)(f"{node.op}: {error}, since {why}") from None
            shapes.update(zip(node.results, results, strict=True))
            step = step_of(known, operands, results, node.results[0] in graph.outputs)
            first = numbers[node.results[0]]
            spent = {v for v in node.operands if last_reads[v] is node} - set(graph.outputs)
            self._entries.append(
                _Entry(
                    step,
                    [numbers[value] for value in node.operands],
                    slice(first, first + len(results)),
                    [numbers[value] for value in spent],
                    node,
                )
            )
        self._blank = [None] * (1 + len(made))
        self._outputs = [numbers[value] for value in graph.outputs]
        self._last_to_fail = max((i for i, n in enumerate(graph.nodes) if n.can_fail), default=0)
        self.output_shapes = [shapes[value] for value in graph.outputs]

    def run(self, backend: Backend[Any], given: list[Any]) -> list[Any]:
        """`given` holds the inputs and the constants."""
        registers = given + self._blank
        try:
            for step, operands, results, spent, node in self._entries:  # noqa: B007
                registers[results] = step(backend, None, *[registers[r] for r in operands])
                for register in spent:
                    registers[register] = None
        except (IndexError, ValueError) as error:
            raise type(error)(f"{node.op}: {error}") from None
        return [registers[register] for register in self._outputs]

    def run_into(self, backend: Backend[Any], given: list[Any], outs: Sequence[Any]) -> None:
        """A result goes straight to its buffer if nothing can fail later, or still needs what is
        there. Any other is copied at the end.
        """
        registers, waiting = given + self._blank, dict(zip(self._outputs, outs, strict=True))
        try:
            for position, entry in enumerate(self._entries):
                operands, out = [registers[r] for r in entry.operands], None
                if position >= self._last_to_fail and entry.node.op != "group":
                    out = self._straight(
                        backend, entry, registers, waiting.get(entry.results.start)
                    )
                if out is not None:
                    del waiting[entry.results.start]
                registers[entry.results] = entry.step(backend, out, *operands)
                for register in entry.spent:
                    registers[register] = None
        except (IndexError, ValueError) as error:
            raise type(error)(f"{entry.node.op}: {error}") from None
        for register, out in waiting.items():
            backend.copy(registers[register], out)

    def _straight(
        self, backend: Backend[Any], entry: _Entry, registers: list[Any], out: Any
    ) -> Any:
        """Give the view that the step may write, which is its own x to work in place; or None."""
        first, *others = entry.operands
        x = registers[first]
        if out is None or out.dtype != x.dtype:
            return None
        is_free = entry.node.op in WRITES and first in entry.spent and first not in others
        in_place = is_free and (out is x or backend.same(out, x))
        for number, view in enumerate(registers):
            is_exempt = view is None or (in_place and number == first)
            if not is_exempt and backend.may_overlap(view, out):
                return None
        return x if in_place else out


def _bind(
    inputs: Mapping[str, Value], shapes: Sequence[Shape]
) -> tuple[dict[str, int], dict[str, str]]:
    """Give each name's size, and where that came from."""
    sizes: dict[str, int] = {}
    origins: dict[str, str] = {}
    for (name, value), shape in zip(inputs.items(), shapes, strict=True):
        wanted: Any = value.shape
        if len(shape) != len(wanted) or any(
            type(w) is int and w != n for w, n in zip(wanted, shape, strict=True)
        ):
            raise ValueError(f"{name} must have shape {wanted}; its shape is {shape}")
        for axis, (size, extent) in enumerate(zip(wanted, shape, strict=True)):
            if isinstance(size, Size):
                here, (label,) = f"axis {axis} of {name}", size.operands
                origin = origins.setdefault(label, here)
                if sizes.setdefault(label, extent) != extent:
                    raise ValueError(
                        f"{label} is {sizes[label]} on {origin}, but {extent} on {here}"
                    )
    return sizes, origins


def _with_sizes(node: Node, sizes: Mapping[str, int]) -> Node:
    options = dict(node.options)
    if "cuts" in options:
        options["cuts"] = _cuts.with_sizes(options["cuts"], sizes)
    if "size" in options:
        options["size"] = evaluate(options["size"], sizes)
    return replace(node, options=options)


def _names(node: Node) -> list[str]:
    extents = [extent for value in node.operands if value for extent in value.shape]
    spans = (cut for chain in node.options.get("cuts", ()) for cut in chain)
    bounds = [bound for cut in spans for bound in _cuts.as_span(cut)]
    return list(names_in(*extents, *bounds, node.options.get("size")))
