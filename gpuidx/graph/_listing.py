"""A graph as text, for people."""

from collections.abc import Iterator
from typing import Any

from gpuidx.graph import _cuts
from gpuidx.graph._nodes import Graph, Node, Value

_USUAL = {"batch_dims": 0, "mode": "raise", "include_self": True}


def listing(graph: Graph) -> str:
    names: dict[Any, str] = {value: name for name, value in graph.inputs.items()}
    lines = [f"program({', '.join(f'{names[v]}: {_type(v)}' for v in graph.inputs.values())}):"]
    for value in graph.constants:
        names[value] = f"%{len(names) - len(graph.inputs)}"
        lines.append(f"    {names[value]}: {_type(value)} = constant")
    for node in graph.nodes:
        arguments = [names.get(value, "None") for value in node.operands] + list(_options(node))
        for value in node.results:
            names[value] = f"%{len(names) - len(graph.inputs)}"
        results = ", ".join(f"{names[value]}: {_type(value)}" for value in node.results)
        lines.append(f"    {results} = {node.op}({', '.join(arguments)})")
    return "\n".join([*lines, f"    return {', '.join(names[value] for value in graph.outputs)}"])


def _type(value: Value) -> str:
    return f"{value.dtype}[{', '.join(map(str, value.shape))}]"


def _options(node: Node) -> Iterator[str]:
    if "cuts" in node.options:
        yield _cuts.show(node.options["cuts"])
    for name, value in node.plain_options.items():
        if name != "axes" and value is not None and _USUAL.get(name) != value:
            yield f"{name}={value!r}"
    if (fill := node.options.get("fill")) is not None:
        yield f"fill_value={fill[()]!s}"
    if node.in_place:
        yield "in place"
