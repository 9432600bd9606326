"""One call of a public function."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpuidx._ops.arguments import Arguments
from gpuidx._ops.primitive import Primitive

CONTRACT_ERRORS = (IndexError, TypeError, ValueError, RuntimeError)


class Call(Arguments):
    """A subclass runs the primitive at once, records it, or makes tasks of it."""

    __slots__ = ()

    @abstractmethod
    def apply(self, function: str, primitive: Primitive, operands: Any, out: Any) -> Any:
        """Give the caller's `out`, a new array, or a tuple of them."""

    def close(self) -> None:
        pass


def name_error(function: str, error: Exception) -> None:
    if type(error) in CONTRACT_ERRORS:
        error.args = (f"{function}: {error}",)


@contextmanager
def naming_errors(function: str) -> Iterator[None]:
    try:
        yield
    except CONTRACT_ERRORS as error:
        name_error(function, error)
        raise
