"""Refusing the derivative of segments that overlap."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuidx._ops.primitive import AnyBackend, Primitive
from gpuidx._rules.modes import DROP
from gpuidx._rules.types import DType, Shape


@dataclass(eq=False, slots=True)
class OverlapCheck(Primitive):
    """Passes a flag on, and refuses one that is set if it can be read without a wait."""

    name = "check_overlap"
    mode = DROP  # it reads no indices

    def plan(self, *operands: Any) -> None:
        pass

    def results(self, plan: None, x: Any) -> list[tuple[Shape, DType]]:
        return [(x.shape, x.dtype)]

    def run(
        self, backend: AnyBackend, plan: None, out: Any, fresh: bool, *views: Any
    ) -> tuple[Any]:
        (flag,) = views
        if isinstance(flag, np.ndarray) and flag:
            raise ValueError("segments that overlap have no gradient, and offsets decrease here")
        out = backend.empty(flag.shape, flag.dtype) if out is None else out
        backend.copy(flag, out)
        return (out,)
