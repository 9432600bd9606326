"""ONNX's indexing operators, run by gpuidx. It needs the extra `onnx`."""

try:
    import onnx  # noqa: F401
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        "gpuidx.onnx needs the package onnx; install gpuidx[onnx]", name="onnx"
    ) from missing

from gpuidx.onnx._backend import Backend
from gpuidx.onnx._reference import Evaluator, reference_ops

__all__ = ["Backend", "Evaluator", "reference_ops"]
