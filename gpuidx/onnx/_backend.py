"""onnx's standard backend interface."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import gpuidx
from gpuidx._backends.cuda.discovery import NoGpuError, gpu_names
from gpuidx._rules.dtypes import same_type
from gpuidx.graph import Program, Spec
from gpuidx.graph._program import trace
from gpuidx.graph._tracer import Tracer
from gpuidx.onnx._model import Model, is_supported
from gpuidx.onnx._operators import NeedsValuesError


class Backend(base.Backend):  # type: ignore[misc]
    """Runs models that are made of ONNX's indexing operators, on "CPU", "CUDA" or "CUDA:N"."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            _ordinal(device)
        except (NoGpuError, ValueError):
            return False
        return True

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **options: Any) -> bool:
        return all(map(is_supported, model.graph.node)) and cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **options: Any) -> "Prepared":
        if not isinstance(model, onnx.ModelProto):
            raise TypeError(f"the model must be an onnx.ModelProto, not {type(model).__name__}")
        if cls.is_compatible(model):
            _check_nodes(model)
        return Prepared(Model(model.graph), device)

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        feeds = dict(inputs) if isinstance(inputs, Mapping) else _by_name(names, inputs)
        if strays := [name for name, array in feeds.items() if not hasattr(array, "dtype")]:
            raise TypeError(f"{strays[0]} must be an array, not {type(feeds[strays[0]]).__name__}")
        described = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
            for name, array in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        return Prepared(Model(helper.make_graph([node], "node", described, outputs)), device).run(
            feeds
        )


class Prepared(base.BackendRep):  # type: ignore[misc]
    """A model that is ready to run.

    `program` is the model as a `gpuidx.graph.Program`. It is None where that would depend on values
    that come with a call, such as a Slice's bounds; the nodes then run one by one.
    """

    def __init__(self, model: Model, device: str) -> None:
        try:
            self._ordinal = _ordinal(device)
        except NoGpuError as why:
            raise RuntimeError(f"CUDA is unavailable: {why}") from None
        self._model, self._placed = model, dict[str, Any]()
        self._results = base.namedtupledict("Outputs", model.outputs)
        self.program = self._traced()

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Take a list of the inputs, or a dict of them by name.

        The results are NumPy arrays, unless an input is already on the GPU.
        """
        feeds = self._feeds(inputs)
        with self._device():
            if self.program:
                results = self.program(*map(self._to_device, feeds.values()))
            else:
                results = self._one_by_one(feeds)
            if all(isinstance(array, np.ndarray) for array in feeds.values()):
                results = map(self._to_host, results)
            return self._results(*results)

    def _traced(self) -> Program | None:
        model = self._model

        def constant(name: str) -> Any:
            if name not in model.constants:
                raise NeedsValuesError
            return model.constants[name]

        def function(*inputs: Any) -> list[Any]:
            values = {**model.constants, **dict(zip(model.inputs, inputs, strict=True))}
            for operation in model.operations:
                values[operation.output] = operation.run(values.__getitem__, constant)
            return [values[name] for name in model.outputs]

        specs = {name: Spec(s, dtype) for name, (dtype, s) in model.inputs.items() if s is not None}
        try:
            return trace(function, specs, Tracer()) if len(specs) == len(model.inputs) else None
        except NeedsValuesError:
            return None

    def _one_by_one(self, feeds: dict[str, Any]) -> list[Any]:
        model = self._model
        given, made = {**model.constants, **feeds}, dict[str, Any]()

        def on_device(name: str) -> Any:
            held = self._placed if name in model.constants else made
            if name not in held:
                held[name] = self._to_device(given[name])
            return held[name]

        def on_host(name: str) -> Any:
            return self._to_host(given[name] if name in given else made[name])

        for operation in model.operations:
            made[operation.output] = operation.run(on_device, on_host)
        # A result is never an input or a constant itself.
        return [
            gpuidx.strided_slice(on_device(n), [], []) if n in given else made[n]
            for n in model.outputs
        ]

    def _feeds(self, inputs: Any) -> dict[str, Any]:
        wanted = self._model.inputs
        if not isinstance(inputs, Mapping):
            inputs = _by_name(
                list(wanted), inputs if isinstance(inputs, list | tuple) else [inputs]
            )
        if inputs.keys() != wanted.keys():
            raise ValueError(f"the model's inputs are {list(wanted)}; got {list(inputs)}")
        feeds = {}
        for name, (dtype, shape) in wanted.items():
            array = inputs[name]
            if isinstance(array, np.generic) or (dtype.hasobject and isinstance(array, np.ndarray)):
                array = np.asarray(array, dtype if array.dtype.kind in "UST" else None)
            if not self.program:
                _check_input(name, array, dtype, shape)
            feeds[name] = array
        return feeds

    def _device(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._ordinal is None else _cupy().cuda.Device(self._ordinal)

    def _to_device(self, array: Any) -> Any:
        if self._ordinal is None or not isinstance(array, np.ndarray):
            return array
        if array.dtype.hasobject:
            raise TypeError("a tensor of strings cannot run on CUDA")
        return _cupy().asarray(array)

    def _to_host(self, array: Any) -> Any:
        return array if isinstance(array, np.ndarray) else _cupy().asnumpy(array)


def _cupy() -> Any:
    import cupy

    return cupy


def _ordinal(device: str) -> int | None:
    if not (match := re.fullmatch(r"CPU|CUDA(?::([0-9]+))?", device)):
        raise ValueError(f"device must be 'CPU', 'CUDA' or 'CUDA:N'; got {device!r}")
    if device == "CPU":
        return None
    if (ordinal := int(match[1] or 0)) >= len(gpu_names()):
        raise NoGpuError(f"there is no {device}")
    return ordinal


def _by_name(names: list[str], inputs: Any) -> dict[str, Any]:
    if len(inputs) != len(names):
        raise ValueError(f"the inputs are {names}; got {len(inputs)} arrays")
    return dict(zip(names, inputs, strict=True))


def _check_input(name: str, array: Any, dtype: Any, shape: Any) -> None:
    found = getattr(array, "dtype", type(array).__name__)
    if not (isinstance(found, np.dtype) and same_type(found, dtype)):
        raise TypeError(f"{name} must be a NumPy or CuPy array of dtype {dtype}, not {found}")
    if shape is not None and (
        len(shape) != array.ndim
        or any(type(w) is int and w != n for w, n in zip(shape, array.shape, strict=True))
    ):
        raise ValueError(f"{name} must have shape {shape}; its shape is {array.shape}")


def _check_nodes(model: Any) -> None:
    """onnx's check of a whole model would also refuse inputs and outputs of unknown rank."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {each.domain: each.version for each in model.opset_import}
    graph = model.graph
    known = {each.name for each in (*graph.input, *graph.initializer)} | {""}
    known.update(each.values.name for each in graph.sparse_initializer)
    for node in graph.node:
        # Scatter is deprecated from opset 11, but is the same operator.
        if node.op_type != "Scatter":
            onnx.checker.check_node(node, context)
        if missing := set(node.input) - known:
            raise ValueError(f"{node.op_type} reads {missing.pop()!r} before anything makes it")
        known.update(node.output)
    if missing := {output.name for output in graph.output} - known:
        raise ValueError(f"nothing makes the output {missing.pop()!r}")
