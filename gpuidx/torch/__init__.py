"""Runs the indexed writes of an unchanged torch model in gpuidx."""

import torch as _torch

# Earlier ones cannot hand a call back to the kernel that was replaced.
if _torch.__version__ < "2.9":
    raise ImportError(f"gpuidx.torch needs torch 2.9 or later, not {_torch.__version__}")

# An exported program that is loaded needs these.
from gpuidx._transforms import torch_call as _operators  # noqa: F401
from gpuidx.torch._inductor import compile_graph as _compile_graph
from gpuidx.torch._switch import Switch, enable

__all__ = ["Switch", "enable"]

# An installed gpuidx is listed already, by its entry point. A bare clone is not.
if "gpuidx" not in _torch.compiler.list_backends():
    _torch._dynamo.register_backend(_compile_graph, "gpuidx")
