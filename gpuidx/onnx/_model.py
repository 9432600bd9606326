"""A model's graph, read into plain Python, with everything that is constant folded."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from gpuidx._rules.types import DType, HostArray
from gpuidx.onnx._operators import FIRST_HOST_INPUT, OPERATORS

Fetch = Callable[[str], Any]

_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": object}


class Operation(NamedTuple):
    op_type: str
    label: str
    inputs: Sequence[str]  # "" for one that is left out
    attributes: dict[str, Any]
    output: str

    def run(self, on_device: Fetch, on_host: Fetch) -> Any:
        first = FIRST_HOST_INPUT.get(self.op_type, len(self.inputs))
        inputs = [
            (on_device if position < first else on_host)(name) if name else None
            for position, name in enumerate(self.inputs)
        ]
        try:
            return OPERATORS[self.op_type](*inputs, **self.attributes)
        except (IndexError, TypeError, ValueError) as error:
            if type(error) in (IndexError, TypeError, ValueError):
                error.args = (f"{self.label}: {error}",)
            raise


class Input(NamedTuple):
    dtype: DType
    shape: tuple[int | str, ...] | None


class Model:
    def __init__(self, graph: Any) -> None:
        for number, node in enumerate(graph.node):
            if not is_supported(node):
                raise NotImplementedError(
                    f"{_label(node, number)} is not an operator that gpuidx runs; those are "
                    f"Constant, {', '.join(OPERATORS)}. gpuidx.onnx.reference_ops runs whole models"
                )
        self.constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self.constants.update({each.values.name: _dense(each) for each in graph.sparse_initializer})
        self.inputs = {i.name: _input(i) for i in graph.input if i.name not in self.constants}
        self.outputs = [output.name for output in graph.output]
        self.operations = []
        for number, node in enumerate(graph.node):
            if node.op_type == "Constant":
                self.constants[node.output[0]] = _constant(*node.attribute)
                continue
            attributes = {each.name: _attribute(each) for each in node.attribute}
            operation = Operation(
                node.op_type, _label(node, number), list(node.input), attributes, node.output[0]
            )
            if all(name in self.constants for name in node.input if name):
                fetch = self.constants.__getitem__
                self.constants[operation.output] = operation.run(fetch, fetch)
            else:
                self.operations.append(operation)


def is_supported(node: Any) -> bool:
    return node.domain in ("", "ai.onnx") and node.op_type in (*OPERATORS, "Constant")


def _label(node: Any, number: int) -> str:
    kind = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return f"{kind} (node {node.name!r})" if node.name else f"{kind} (node {number})"


def _attribute(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def _constant(attribute: Any) -> HostArray:
    value = _attribute(attribute)
    if attribute.name == "value":
        return numpy_helper.to_array(value)
    if attribute.name == "sparse_value":
        return _dense(value)
    if attribute.name == "value_strings":
        value = [text.decode() for text in value]
    return np.array(
        value, _CONSTANT_DTYPES[attribute.name.removeprefix("value_").removesuffix("s")]
    )


def _dense(sparse: Any) -> HostArray:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
    dense[tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, dense.shape)] = (
        values
    )
    return dense


def _input(info: Any) -> Input:
    if not info.type.tensor_type.elem_type:
        raise TypeError(f"the input {info.name!r} is not a tensor of a known type")
    tensor = info.type.tensor_type
    shape = tuple(
        _extent(dim, f"{info.name}.shape[{axis}]") for axis, dim in enumerate(tensor.shape.dim)
    )
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return Input(dtype, shape if tensor.HasField("shape") else None)


def _extent(dim: Any, own_name: str) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    # A size with no name, or named "?", is tied to no other.
    return own_name if dim.dim_param in ("", "?") else dim.dim_param
