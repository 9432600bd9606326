"""The operators as plug-ins for onnx's own evaluator, which runs the rest of a model."""

from typing import Any

from onnx.reference.op_run import OpRun

from gpuidx.onnx._operators import OPERATORS


def _plug_in(name: str) -> type[OpRun]:
    def run(self: Any, *inputs: Any, **attributes: Any) -> tuple[Any]:
        given = {name: value for name, value in attributes.items() if value is not None}
        return (OPERATORS[name](*inputs, **given),)

    return type(name, (OpRun,), {"op_domain": "", "_run": run})


reference_ops = [_plug_in(name) for name in OPERATORS]
