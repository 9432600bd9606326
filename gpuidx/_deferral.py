"""Operands that have no values yet, traced or lazy, take a whole call elsewhere."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn, ParamSpec, TypeVar

from gpuidx._libraries import Library

P = ParamSpec("P")
T = TypeVar("T")

# Takes the public function and all its arguments by name, defaults included.
Handler = Callable[[Callable[..., Any], dict[str, Any]], Any]


class DeferredError(Exception):
    def __init__(self, handler: Handler) -> None:
        self.handler = handler


class Deferring(Library):
    """Raises as soon as a call looks at one of its operands, so other calls pay nothing."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    def device(self, *_: Any, **__: Any) -> NoReturn:
        raise DeferredError(self._handler)

    open = view = wrap = device


def deferrable(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def public(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except DeferredError as deferred:
            handler = deferred.handler
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        return handler(function, bound.arguments)

    return public
