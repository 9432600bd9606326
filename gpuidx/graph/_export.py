"""A graph as Python source that needs only NumPy.

Whatever came from the user is written by `ascii` or in base64, so it can only ever be data.
"""

import ast
import base64
import keyword
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpuidx._types import DType, HostArray
from gpuidx.graph._cuts import Span
from gpuidx.graph._nodes import GATHERS, SCATTERS, Graph, Node, Value
from gpuidx.graph._sizes import Size

_RULES = {"": "_along_axis", "_elements": "_elements", "_nd": "_tuples"}


def source(graph: Graph, is_single: bool) -> str:
    names: dict[Any, str] = {None: "None"}
    for number, (name, value) in enumerate(graph.inputs.items()):
        # Every other name in `run` starts with an underscore.
        is_safe = name.isascii() and name.isidentifier() and name[0] != "_"
        names[value] = name if is_safe and not keyword.iskeyword(name) else f"_input{number}"
    parameters = ", ".join(names[value] for value in graph.inputs.values())
    constants, body = [], ["_sizes = {}"]
    for name, value in graph.inputs.items():
        body.append(f"_check_input({name!a}, {names[value]}, {_spec(value)}, _sizes)")
    for value in graph.constants:
        names[value] = f"_v{len(names)}"
        constants.append(f"{names[value]} = {_array(value.constant)}\n")
    for node in graph.nodes:
        names.update({value: f"_v{len(names) + i}" for i, value in enumerate(node.results)})
        fill = node.options.get("fill")
        if fill is not None:
            constants.append(f"{names[node.results[0]]}_fill = {_array(fill)}\n")
        arguments = [names[value] for value in node.operands]
        arguments += _options(node, None if fill is None else f"{names[node.results[0]]}_fill")
        results = ", ".join(names[value] for value in node.results)
        body.append(f"{results} = {_function(node)}({', '.join(arguments)})")
    returned = ", ".join(names[value] for value in graph.outputs)
    body.append(f"return {returned}" if is_single else f"return ({returned},)")
    own = "".join(constants) + f"\n\ndef run({parameters}):\n" + "".join(f"    {b}\n" for b in body)
    return f"{_helpers_for(own)}\n\n\n{own.lstrip()}"


def _function(node: Node) -> str:
    return "_read" if node.op in GATHERS else "_write" if node.op in SCATTERS else f"_{node.op}"


def _options(node: Node, fill: str | None) -> Iterator[str]:
    if node.op in GATHERS + SCATTERS:
        suffix = node.op.removeprefix("gather").removeprefix("scatter")
        yield _RULES.get(suffix, "_broadcast_elements")
    if "cuts" in node.options:
        chains = (", ".join(map(_cut, chain)) for chain in node.options["cuts"])
        yield f"[{', '.join(f'[{chain}]' for chain in chains)}]"
    yield from (f"{name}={_literal(value)}" for name, value in node.plain_options.items())
    if fill:
        yield f"fill={fill}"


def _cut(cut: Span | range) -> str:
    if isinstance(cut, Span):
        return f"({', '.join(map(_literal, cut))})"
    return f"_picks({cut.start}, {cut.stop}, {cut.step})"


def _literal(value: Any) -> str:
    if type(value) is int and abs(value) > 2**64:
        return hex(value)  # Python refuses to read a decimal of thousands of digits
    if not isinstance(value, Size):
        return ascii(value)
    if value.operation == "name":
        return f"_sizes[{value.operands[0]!a}]"
    operands = map(_literal, value.operands)
    if value.operation.isalpha():
        return f"_{value.operation}({', '.join(operands)})"
    return f"({f' {value.operation} '.join(operands)})"


def _spec(value: Value) -> str:
    shape = tuple(each if type(each) is int else str(each) for each in value.shape)
    return f"{shape!a}, {str(value.dtype)!a}"


def _array(array: Any) -> str:
    if array.dtype.hasobject:
        return _objects(array)
    text = base64.b64encode(array.tobytes()).decode()
    return f"_constant({text!a}, {_dtype(array.dtype)}, {array.shape})"


def _objects(array: HostArray) -> str:
    items = array.reshape(-1).tolist()
    if array.dtype not in (np.dtype("O"), np.dtype("T")):
        raise TypeError(f"to_python: a constant of dtype {array.dtype} cannot be exported")
    if not {*map(type, items)} <= {str, bytes, int, bool, type(None)}:
        raise TypeError("to_python: a constant holds objects other than text, integers and None")
    return f"np.array({items!a}, {array.dtype.kind!a}).reshape({array.shape})"


def _dtype(dtype: DType) -> str:
    if dtype.isbuiltin == 2:
        return f"_extension({dtype.name!a})"
    description = ast.literal_eval(ascii(np.lib.format.dtype_to_descr(dtype)))
    return f"np.lib.format.descr_to_dtype({description!a})" if dtype.names else ascii(description)


def _helpers_for(code: str) -> str:
    """Give the imports, and the functions that `code` needs."""
    header, helpers = _helpers()
    needed, waiting = set[str](), _names_in(ast.parse(code))
    while waiting := (waiting & helpers.keys()) - needed:
        needed |= waiting
        waiting = {name for helper in waiting for name in helpers[helper][1]}
    return "\n\n\n".join([header, *(helpers[name][0] for name in helpers if name in needed)])


@cache
def _helpers() -> tuple[str, dict[str, tuple[str, set[str]]]]:
    """What comes ahead of the functions; and each one's text, with the names that it uses."""
    text = Path(__file__).with_name("_standalone.py").read_text("utf-8")
    (_, first, *rest), lines = ast.parse(text).body, text.splitlines()
    functions = [each for each in rest if isinstance(each, ast.FunctionDef)]
    return "\n".join(lines[first.lineno - 1 : functions[0].lineno - 1]).strip(), {
        each.name: ("\n".join(lines[each.lineno - 1 : each.end_lineno]), _names_in(each))
        for each in functions
    }


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
