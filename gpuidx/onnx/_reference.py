"""The operators as plug-ins for onnx's own evaluator, which runs the rest of a model."""

from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from gpuidx.onnx._operators import OPERATORS


def _plug_in(name: str) -> type[OpRun]:
    def run(self: Any, *inputs: Any, **attributes: Any) -> tuple[Any]:
        given = {name: value for name, value in attributes.items() if value is not None}
        return (OPERATORS[name](*_with_one_string_type(inputs), **given),)

    return type(name, (OpRun,), {"op_domain": "", "_run": run})


def _with_one_string_type(inputs: tuple[Any, ...]) -> list[Any]:
    """ONNX has one, which the evaluator holds as objects or as NumPy's strings of any width."""
    arrays = [each for each in inputs if isinstance(each, (np.ndarray, np.str_))]
    dtypes = {each.dtype for each in arrays if each.dtype.kind in "OUT"}
    if len(dtypes) < 2:
        return list(inputs)
    common = np.result_type(*dtypes)
    return [np.asarray(i, common) if getattr(i, "dtype", None) in dtypes else i for i in inputs]


reference_ops = [_plug_in(name) for name in OPERATORS]


class Evaluator(ReferenceEvaluator):  # type: ignore[misc]
    """onnx's `ReferenceEvaluator` with `reference_ops`, in a model's local functions too.

    onnx hands `new_ops` on to subgraphs but not to functions, for which it only reuses the class.
    """

    def __init__(self, *arguments: Any, new_ops: Any = None, **options: Any) -> None:
        super().__init__(*arguments, new_ops=[*(new_ops or ()), *reference_ops], **options)
