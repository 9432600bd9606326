"""Integers that record what is done with them, so that it can be done again with other values.

Arithmetic becomes a line of Python. Whatever lets a value steer the code, such as a comparison,
becomes a guard: a line that gives up unless it comes out as it did.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

Replay = Callable[..., tuple[tuple[int, ...], ...] | None]


class Tape:
    def __init__(self, values: Sequence[int], varies: Sequence[bool]) -> None:
        self._parameters = [f"p{number}" for number in range(len(values))]
        named = list(zip(self._parameters, values, varies, strict=True))
        self.inputs: list[Any] = [TapedInt(self, name, v) if free else v for name, v, free in named]
        self._lines = dict.fromkeys(_guard(f"{name} == {v}") for name, v, free in named if not free)
        self._results: dict[str, TapedInt] = {}

    def compute(self, expression: str, value: int) -> "TapedInt":
        if expression not in self._results:
            result = self._results[expression] = TapedInt(self, f"v{len(self._results)}", value)
            self._lines[f"{result.name} = {expression}"] = None
        return self._results[expression]

    def require(self, condition: str, holds: bool) -> bool:
        self._lines[_guard(condition if holds else f"not {condition}")] = None
        return holds

    def compiled(self, *results: Sequence[Any]) -> Replay:
        """Give a function from other inputs to these tuples, or to None if a guard fails."""
        tuples = "".join(f"({''.join(f'{_text(n)}, ' for n in each)}), " for each in results)
        lines = [f"def replay({', '.join(self._parameters)}):", *self._lines, f"return {tuples}"]
        namespace: dict[str, Replay] = {}
        exec("\n    ".join(lines), namespace)
        return namespace["replay"]


def _guard(condition: str) -> str:
    return f"if not {condition}: return None"


def _text(number: Any) -> str:
    return number.name if isinstance(number, TapedInt) else f"({number:d})"


def _value(number: Any) -> int:
    return number.value if isinstance(number, TapedInt) else number


def _arithmetic(sign: str, apply: Callable[[int, int], int], neutral: int | None = None) -> Any:
    def forwards(left: Any, right: Any) -> Any:
        if not (isinstance(left, int | TapedInt) and isinstance(right, int | TapedInt)):
            return NotImplemented
        if isinstance(right, int) and right == neutral:
            return left
        tape = (left if isinstance(left, TapedInt) else right).tape  # type: ignore[union-attr]
        expression = f"{_text(left)} {sign} {_text(right)}"
        return tape.compute(expression, apply(_value(left), _value(right)))

    def backwards(right: Any, left: Any) -> Any:
        return forwards(right, left) if sign in "+*|&" else forwards(left, right)

    return forwards, backwards


def _comparison(sign: str, apply: Callable[[int, int], bool]) -> Any:
    def compare(left: "TapedInt", right: Any) -> Any:
        if not isinstance(right, int | TapedInt):
            return NotImplemented
        holds = apply(left.value, _value(right))
        return left.tape.require(f"{left.name} {sign} {_text(right)}", holds)

    return compare


class TapedInt:
    """It is no `int`, so nothing uses its value unseen, and has no hash, so no cache keeps it."""

    __slots__ = ("name", "tape", "value")

    def __init__(self, tape: Tape, name: str, value: int) -> None:
        self.tape, self.name, self.value = tape, name, value

    __add__, __radd__ = _arithmetic("+", operator.add, neutral=0)
    __sub__, __rsub__ = _arithmetic("-", operator.sub, neutral=0)
    __mul__, __rmul__ = _arithmetic("*", operator.mul, neutral=1)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv, neutral=1)
    __mod__, __rmod__ = _arithmetic("%", operator.mod)
    __lshift__, __rlshift__ = _arithmetic("<<", operator.lshift, neutral=0)
    __rshift__, __rrshift__ = _arithmetic(">>", operator.rshift, neutral=0)
    __or__, __ror__ = _arithmetic("|", operator.or_, neutral=0)
    __and__, __rand__ = _arithmetic("&", operator.and_)
    __eq__, __ne__ = _comparison("==", operator.eq), _comparison("!=", operator.ne)
    __lt__, __le__ = _comparison("<", operator.lt), _comparison("<=", operator.le)
    __gt__, __ge__ = _comparison(">", operator.gt), _comparison(">=", operator.ge)

    def __neg__(self) -> "TapedInt":
        return self.tape.compute(f"-{self.name}", -self.value)

    def __abs__(self) -> "TapedInt":
        return self.tape.compute(f"abs({self.name})", abs(self.value))

    def bit_length(self) -> "TapedInt":
        return self.tape.compute(f"{self.name}.bit_length()", self.value.bit_length())

    def __bool__(self) -> bool:
        return self.tape.require(self.name, bool(self.value))

    def __index__(self) -> int:
        self.tape.require(f"{self.name} == {self.value}", True)
        return self.value

    def __repr__(self) -> str:
        return str(operator.index(self))
