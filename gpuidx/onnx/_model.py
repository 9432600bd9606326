"""A model's graph, read into plain Python, with everything that is constant folded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpuidx._rules.shapes import check_rank
from gpuidx._rules.types import DType, HostArray
from gpuidx.graph._nodes import Value
from gpuidx.graph._sizes import named
from gpuidx.graph._traced import Traced
from gpuidx.graph._tracer import Tracer
from gpuidx.onnx._operators import FIRST_HOST_INPUT, OPERATORS, REQUIRED_INPUTS, NeedsValuesError

Fetch = Callable[[str], Any]

_LISTED_CONSTANTS = {
    f"value_{kind}{plural}": dtype
    for kind, dtype in {"float": np.float32, "int": np.int64, "string": object}.items()
    for plural in ("", "s")
}
_CONSTANTS = ("value", "sparse_value", *_LISTED_CONSTANTS)
_NAMED_ERRORS = (IndexError, TypeError, ValueError, onnx.checker.ValidationError)


class Operation(NamedTuple):
    op_type: str
    label: str
    inputs: Sequence[str]  # "" for one that is left out
    attributes: dict[str, Any]
    output: str

    def run(self, on_device: Fetch, on_host: Fetch) -> Any:
        first = FIRST_HOST_INPUT.get(self.op_type, len(self.inputs))
        with naming(self.label):
            inputs = [
                (on_device if position < first else on_host)(name) if name else None
                for position, name in enumerate(self.inputs)
            ]
            return OPERATORS[self.op_type](*inputs, **self.attributes)


class Input(NamedTuple):
    dtype: DType
    shape: tuple[int | str, ...] | None


class Model:
    def __init__(self, graph: Any) -> None:
        if not graph.output:
            raise ValueError("the model has no outputs; its file may be empty or cut short")
        for number, node in enumerate(graph.node):
            if not is_supported(node):
                raise NotImplementedError(
                    f"{_label(node, number)} is not an operator that gpuidx runs; those are "
                    f"Constant, {', '.join(OPERATORS)}. gpuidx.onnx.Evaluator runs whole models"
                )
        self.constants = dict(_initializers(graph))
        self.inputs = {i.name: _input(i) for i in graph.input if i.name not in self.constants}
        self.outputs = [output.name for output in graph.output]
        self.operations: list[Operation] = []
        known = {"", *self.constants, *self.inputs}
        for number, node in enumerate(graph.node):
            label = _label(node, number)
            _check_wiring(label, node, known)
            self._add(label, node)
            known.add(node.output[0])
        if missing := [name for name in self.outputs if not name or name not in known]:
            raise ValueError(f"nothing makes the output {missing[0]!r}")
        if any(map(self._is_constant, self.operations)):
            self.check_shapes(*(each.shape for each in self.inputs.values()))
            self.operations = [each for each in self.operations if not self._fold(each)]

    def check_shapes(self, *shapes: tuple[int | str, ...] | None) -> None:
        """Refuse what the inputs' shapes make wrong in any node, before one of them allocates."""
        tracer = Tracer(constants_may_change=False)
        values = {name: Value(array.shape, array.dtype) for name, array in self.constants.items()}
        for (name, (dtype, _)), shape in zip(self.inputs.items(), shapes, strict=True):
            if shape is not None:
                extents: Any = tuple(named(n) if isinstance(n, str) else n for n in shape)
                values[name] = Value(extents, dtype)
        traced = {name: Traced(tracer, value) for name, value in values.items()}
        for operation in self.operations:
            with suppress(NeedsValuesError):
                traced[operation.output] = operation.run(among(traced), among(self.constants))

    def _add(self, label: str, node: Any) -> None:
        with naming(label):
            attributes = {each.name: _attribute(each) for each in node.attribute}
            if node.op_type == "Constant":
                self.constants[node.output[0]] = _constant(attributes)
                return
        inputs, output = list(node.input), node.output[0]
        self.operations.append(Operation(node.op_type, label, inputs, attributes, output))

    def _is_constant(self, operation: Operation) -> bool:
        return all(name in self.constants for name in operation.inputs if name)

    def _fold(self, operation: Operation) -> bool:
        if is_constant := self._is_constant(operation):
            fetch = self.constants.__getitem__
            self.constants[operation.output] = operation.run(fetch, fetch)
        return is_constant


def among(values: Mapping[str, Any]) -> Fetch:
    def fetch(name: str) -> Any:
        if name not in values:
            raise NeedsValuesError
        return values[name]

    return fetch


def is_supported(node: Any) -> bool:
    return node.domain in ("", "ai.onnx") and node.op_type in (*OPERATORS, "Constant")


def check_schemas(model: Any) -> None:
    """onnx's check of a whole model would also refuse inputs and outputs of unknown rank."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    versions = {each.domain: each.version for each in model.opset_import}
    if "ai.onnx" in versions:  # the default domain's other name
        versions.setdefault("", versions["ai.onnx"])
    context.opset_imports = versions
    for number, node in enumerate(model.graph.node):
        # Scatter is deprecated from opset 11, but is the same operator.
        if node.op_type != "Scatter":
            with naming(_label(node, number)):
                onnx.checker.check_node(node, context)


@contextmanager
def naming(label: str) -> Iterator[None]:
    """Say in an error which part of the model it is about."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(f"{label}: its text is not UTF-8: {error}") from None
    except _NAMED_ERRORS as error:
        if type(error) in _NAMED_ERRORS:
            error.args = (f"{label}: {error}",)
        raise


def _label(node: Any, number: int) -> str:
    kind = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return f"{kind} (node {node.name!r})" if node.name else f"{kind} (node {number})"


def _check_wiring(label: str, node: Any, known: set[str]) -> None:
    required = REQUIRED_INPUTS.get(node.op_type, 0)
    if len([name for name in node.input[:required] if name]) < required:
        raise ValueError(f"{label} needs {required} inputs; it has {list(node.input)}")
    if missing := [name for name in node.input if name not in known]:
        raise ValueError(f"{label} reads {missing[0]!r} before anything makes it")
    if not node.output:
        raise ValueError(f"{label} has no output")


def _attribute(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def _initializers(graph: Any) -> Iterator[tuple[str, HostArray]]:
    for tensor in graph.initializer:
        with naming(f"the initializer {tensor.name!r}"):
            yield tensor.name, _array(tensor)
    for sparse in graph.sparse_initializer:
        with naming(f"the initializer {sparse.values.name!r}"):
            yield sparse.values.name, _dense(sparse)


def _constant(attributes: dict[str, Any]) -> HostArray:
    if len(attributes) != 1 or not attributes.keys() <= {*_CONSTANTS}:
        raise ValueError(f"it needs one of {', '.join(_CONSTANTS)}; it has {list(attributes)}")
    ((name, value),) = attributes.items()
    if name not in _LISTED_CONSTANTS:
        return _array(value) if name == "value" else _dense(value)
    if name == "value_strings":
        value = [text.decode() for text in value]
    return np.array(value, _LISTED_CONSTANTS[name])


def _array(tensor: Any) -> HostArray:
    _dtype(tensor.data_type)
    return numpy_helper.to_array(tensor)


def _dense(sparse: Any) -> HostArray:
    values, indices = _array(sparse.values), _array(sparse.indices)
    check_rank("it", shape := tuple(sparse.dims))
    flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
    places, values = np.unravel_index(flat, shape), values.reshape(flat.shape)
    dense = np.full(shape, "", object) if values.dtype == object else np.zeros(shape, values.dtype)
    dense[places] = values
    return dense


def _dtype(code: int) -> DType:
    if code not in helper.get_all_tensor_dtypes():
        raise TypeError(f"it is not a tensor of a known type; its element type is {code}")
    return helper.tensor_dtype_to_np_dtype(code)


def _input(info: Any) -> Input:
    tensor = info.type.tensor_type
    shape: Any = tuple(
        _extent(dim, f"{info.name}.shape[{axis}]") for axis, dim in enumerate(tensor.shape.dim)
    )
    with naming(f"the input {info.name!r}"):
        check_rank("it", shape)
        return Input(_dtype(tensor.elem_type), shape if tensor.HasField("shape") else None)


def _extent(dim: Any, own_name: str) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    # Exporters write "?", "*", "-1" or "None" for any size at all, which is tied to no other.
    name = dim.dim_param if isinstance(dim.dim_param, str) else ""  # bytes, unless UTF-8
    return name if name != "None" and any(map(str.isalpha, name)) else own_name
