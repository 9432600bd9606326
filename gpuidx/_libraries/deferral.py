"""Operands that have no values yet, traced or lazy, take a whole call elsewhere."""

from collections.abc import Callable
from typing import Any, NoReturn

from gpuidx._libraries import Library


class DeferredError(Exception):
    def __init__(self, call: Any) -> None:
        self.call = call


class TransformedError(DeferredError, TypeError):
    """The operand is traced, mapped or needs gradients. Whatever cannot start over refuses it."""

    def __init__(self, name: str, library: str, array: Any) -> None:
        super().__init__(TRANSFORMED_CALLS[library](array))
        self.args = (f"{name} is traced or needs gradients, and only its values will do here",)


# By the name of a library: what opens a call for such an operand. A higher layer fills this.
TRANSFORMED_CALLS: dict[str, Callable[[Any], Any]] = {}


class Deferring(Library):
    """Raises as soon as a call looks at one of its operands, so other calls pay nothing.

    `open_call` takes that operand, and gives the call that is to start over in its place.
    """

    def __init__(self, open_call: Callable[[Any], Any]) -> None:
        self._open_call = open_call

    def device(self, name: str, array: Any) -> NoReturn:
        raise DeferredError(self._open_call(array))

    def open(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("these arrays have no memory")

    view = wrap = open
