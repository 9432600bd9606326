"""ONNX Runtime's operators, each in a session of its own."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from bench.peers import Run

_OPSET, _IR_VERSION = 18, 8


def _session(nodes: list[Any], arrays: tuple[Any, ...], **constants: list[int]) -> list[Run]:
    """The nodes read `x`, `indices` and `updates`, and write `y`."""
    feeds = dict(zip(["x", "indices", "updates"], arrays, strict=False))

    def described(name: str, array: Any, shape: Any) -> Any:
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), shape
        )

    graph = helper.make_graph(
        nodes,
        "workload",
        [described(name, array, array.shape) for name, array in feeds.items()],
        [described("y", arrays[0], None)],
        [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if nodes[0].op_type == "ScatterND" and nodes[0].attribute:
        # Its threads race on duplicates, and lose updates.
        options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return [lambda: session.run(None, feeds)[0]]


def _operator(name: str, *arrays: Any, **attributes: Any) -> list[Run]:
    inputs = ["x", "indices", "updates"][: len(arrays)]
    return _session([helper.make_node(name, inputs, ["y"], **attributes)], arrays)


class OnnxRuntime:
    def gather(self, x: Any, indices: Any, axis: int = 0) -> list[Run]:
        return _operator("Gather", x, indices, axis=axis)

    def gather_elements(self, x: Any, indices: Any, axis: int) -> list[Run]:
        return _operator("GatherElements", x, indices, axis=axis)

    def gather_nd(self, x: Any, indices: Any) -> list[Run]:
        return _operator("GatherND", x, indices)

    def scatter(
        self, x: Any, indices: Any, updates: Any, reduction: str | None = None, **in_place: Any
    ) -> list[Run]:
        if in_place or (reduction and x.dtype == np.float16):
            return []
        if x.ndim == 1:
            return self.scatter_elements(x, indices, updates, 0, reduction)
        return _operator("ScatterND", x, indices[:, None], updates, reduction=reduction)

    def scatter_elements(
        self, x: Any, indices: Any, updates: Any, axis: int, reduction: str | None
    ) -> list[Run]:
        return _operator("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)

    def strided_slice(self, x: Any, *bounds: Any, axes: list[int]) -> list[Run]:
        parts = map(slice, *bounds)
        kept = [range(x.shape[axis])[part] for axis, part in zip(axes, parts, strict=True)]
        constants = {
            "starts": [each.start for each in kept],
            "stops": [each.stop if each.stop >= 0 else -(2**62) for each in kept],
            "axes": axes,
            "steps": [each.step for each in kept],
        }
        return _session([helper.make_node("Slice", ["x", *constants], ["y"])], (x,), **constants)

    def replace_slice(self, *operands: Any, axes: list[int]) -> list[Run]:
        return []

    def segment_reduce(self, x: Any, offsets: Any, indices: Any) -> list[Run]:
        nodes = [
            helper.make_node("Gather", ["x", "indices"], ["rows"]),
            helper.make_node("ReduceSum", ["rows", "axes"], ["y"], keepdims=0),
        ]
        return _session(nodes, (x, indices.reshape(len(offsets) - 1, -1)), axes=[1])
