"""How a function that builds calls becomes a family of named cases."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gpuidx.conformance._calls import HostCall
from gpuidx.conformance._cases.options import with_released_options
from gpuidx.conformance._random import Random

MODES = ("raise", "drop", "pad")
ALL_MODES = (*MODES, "clip", "wrap")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
HOST_DTYPES = ("float8_e4m3fn", "float8_e5m2", "S5", "U3", "datetime64[s]", "record")
DTYPES = ("bool", *INTEGERS, *FLOATS, *COMPLEX, "V3", "V32", *HOST_DTYPES)
FOLDS = (
    *itertools.product(INTEGERS + FLOATS, ("add", "mul", "min", "max", "mean")),
    *itertools.product(["bool"], ("add", "mul", "min", "max")),
    *itertools.product(COMPLEX, ["add"]),
)

DEFAULT = "default/"  # begins the name of each case that grades the defaults

_HOST_ONLY = {*HOST_DTYPES, "swapped", "read_only_out"}

Builder = Callable[..., HostCall]


class Case(NamedTuple):
    name: str
    builder: Builder
    parameters: tuple[Any, ...]
    tuning: dict[str, int]  # for a kernel that no size which fits a test would reach

    def build(self) -> HostCall:
        call = self.builder(Random(self.name), *self.parameters)
        return call if self.name.startswith(DEFAULT) else with_released_options(call)

    @property
    def is_large(self) -> bool:
        return self.name.startswith("large/")

    @property
    def needs_host(self) -> bool:
        return not _HOST_ONLY.isdisjoint(self.name.split("/"))

    @property
    def needs_ml_dtypes(self) -> bool:
        return "bfloat16" in self.name or "float8" in self.name


CASES: dict[str, Case] = {}


def family(prefix: str, *choices: Iterable[Any], **tuning: int) -> Callable[[Builder], Builder]:
    """Add a case for each combination of choices. A tuple among them gives several parameters."""

    def register(builder: Builder) -> Builder:
        for combination in itertools.product(*choices):
            parameters = tuple(
                parameter
                for choice in combination
                for parameter in (choice if isinstance(choice, tuple) else (choice,))
            )
            name = "/".join([prefix, *map(str, parameters)])
            assert name not in CASES, name
            CASES[name] = Case(name, builder, parameters, tuning)
        return builder

    return register
