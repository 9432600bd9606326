"""What gathers and scatters share."""

from dataclasses import dataclass
from typing import Any

from gpuidx._ops.arguments import Arguments
from gpuidx._ops.primitive import AnyBackend, Fetch, Primitive
from gpuidx._rules.dtypes import as_dtype
from gpuidx._rules.errors import bad_index
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.shapes import Addressing, Indexing
from gpuidx._rules.types import DType, HostArray


@dataclass(eq=False, slots=True)
class Indexed(Primitive):
    """Its first operands are x and indices, and its plan is an `Indexing`."""

    addressing: Addressing
    axes: tuple[int, ...]  # the values of that one's options
    mode: ParsedMode

    @property
    def axis_options(self) -> dict[str, int]:
        return dict(zip(self.addressing.options, self.axes, strict=True))

    def error(self, plan: Indexing, fetch: Fetch, *views: Any) -> Exception:
        return bad_index(fetch("indices", views[1]), plan)


def read_axes(arguments: Arguments, addressing: Addressing, axes: Any) -> tuple[int, ...]:
    for axis in axes:
        if type(axis) is not int:
            return tuple(map(arguments.integer, addressing.options, axes))
    return axes


def placed(backend: AnyBackend, fill: HostArray, dtype: DType) -> Any:
    return backend.from_host(as_dtype(fill, dtype))
