"""What a function is handed while it is traced: arrays and sizes that have no values."""

from collections.abc import Iterator
from typing import Any, NoReturn, Protocol

from gpuidx._rules.types import DType
from gpuidx.graph._nodes import Value
from gpuidx.graph._sizes import Extent, Size, combine


class Recorder(Protocol):
    """What they hand their operations to."""

    def extent(self, name: str, value: Any) -> Extent: ...
    def value_of(self, traced: "Traced") -> Value: ...
    def subscript(self, x: "Traced", subscript: Any) -> "Traced": ...
    def assign(self, x: "Traced", subscript: Any, updates: Any) -> None: ...


def _shown(extent: Extent, tracer: Recorder) -> Any:
    return TracedSize(extent, tracer) if isinstance(extent, Size) else extent


class TracedSize:
    """An extent that depends on a name. It can bound a slice, but nothing can branch on it."""

    __array_ufunc__ = None

    def __init__(self, size: Size, tracer: Recorder) -> None:
        self.size, self.tracer = size, tracer

    def __repr__(self) -> str:
        return repr(self.size)

    def __neg__(self) -> Any:
        return 0 - self

    def __add__(self, other: Any) -> Any:
        return self.combined("+", self, other)

    def __sub__(self, other: Any) -> Any:
        return self.combined("-", self, other)

    def __rsub__(self, other: Any) -> Any:
        return self.combined("-", other, self)

    def __mul__(self, other: Any) -> Any:
        return self.combined("*", self, other)

    def __floordiv__(self, other: Any) -> Any:
        if isinstance(other, TracedSize) or not other:
            raise ValueError(f"the size {self} can be divided only by a whole number other than 0")
        return self.combined("//", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def _refuse_operator(self, *_: Any) -> NoReturn:
        raise TypeError(f"the size {self} takes only +, -, * and // by a whole number")

    __mod__ = __rmod__ = __pow__ = __truediv__ = __rtruediv__ = __rfloordiv__ = _refuse_operator

    def combined(self, operation: str, *operands: Any) -> Any:
        extents = (self.tracer.extent("what a named size is combined with", o) for o in operands)
        return _shown(combine(operation, *extents), self.tracer)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"the size {self} is known only when the program is called, so it cannot be branched "
            "on or used as a number; give the Spec a whole number"
        )

    __bool__ = __index__ = __int__ = __float__ = __array__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = _refuse


class Traced:
    """An array. It follows NumPy in which slices are views, and so see later assignments."""

    __array_ufunc__ = None

    def __init__(
        self, tracer: Recorder, value: Value, base: "Traced | None" = None, is_input: bool = False
    ) -> None:
        self.tracer, self.value = tracer, value
        self.base, self.base_value = base, None if base is None else base.value
        self.is_input = is_input

    @property
    def shape(self) -> tuple[Extent, ...]:
        return tuple(_shown(extent, self.tracer) for extent in self.value.shape)

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.value.shape}>"

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a 0-d array has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Traced"]:
        return iter([self[i] for i in range(len(self))])

    def __getitem__(self, key: Any) -> "Traced":
        return self.tracer.subscript(self, key)

    def __setitem__(self, key: Any, updates: Any) -> None:
        self.tracer.assign(self, key, updates)

    def copy(self) -> "Traced":
        return Traced(self.tracer, self.tracer.value_of(self))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"`.{name}` cannot be traced; {_WHAT_CAN}")

    def _refuse_value(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"{self} has no values yet, so it cannot be branched on, passed to NumPy, or "
            f"assigned into a NumPy array; {_WHAT_CAN}"
        )

    def _refuse_operator(self, *_: Any) -> NoReturn:
        raise TypeError(f"arithmetic and comparisons cannot be traced; {_WHAT_CAN}")

    __bool__ = __index__ = __int__ = __float__ = __complex__ = _refuse_value
    __array__ = __array_function__ = __contains__ = _refuse_value
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_operator
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = _refuse_operator
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __matmul__ = __neg__ = _refuse_operator
    __pow__ = __abs__ = __invert__ = __and__ = __or__ = __xor__ = _refuse_operator
    __hash__ = object.__hash__


_WHAT_CAN = "a program holds only gpuidx's functions, slicing, assignment to slices, and `.copy()`"
