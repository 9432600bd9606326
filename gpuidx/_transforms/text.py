"""A primitive as JSON, so that torch's graphs can hold it, be cached by it, and be saved."""

import json
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from gpuidx._ops.primitive import Primitive
from gpuidx._ops.segments import Cutting
from gpuidx._rules.dtypes import Fold, Writing
from gpuidx._rules.keys import BY_KEY
from gpuidx._rules.modes import ParsedMode, parse_mode
from gpuidx._rules.shapes import ADDRESSINGS, Addressing
from gpuidx._transforms.mapping import OVER_A_BATCH
from gpuidx._transforms.window import PlainWindow

ADDRESSINGS_BY_NAME = {each.reader: each for each in (*ADDRESSINGS, BY_KEY, OVER_A_BATCH)}


def to_text(function: str, primitive: Primitive) -> tuple[str, list[Any]]:
    """Give the symbolic sizes in the primitive too. The text holds only their numbers."""
    symbols: list[Any] = []

    def plain(value: Any) -> Any:
        if value is None or isinstance(value, int | str):
            return value
        if type(value) is tuple:
            return [*map(plain, value)]
        if isinstance(value, ParsedMode):
            return {"mode": value.name}
        if isinstance(value, Addressing):
            return {"addressing": value.reader}
        if isinstance(value, np.ndarray):
            return {"scalar": value.tobytes().hex()}
        if isinstance(value, tuple):
            return {type(value).__name__: [*map(plain, value)]}
        if is_dataclass(value):
            return {type(value).__name__: [plain(getattr(value, f.name)) for f in fields(value)]}
        symbols.append(value)
        return {"symbol": len(symbols) - 1}

    return json.dumps([function, plain(primitive)]), symbols


def from_text(text: str, sizes: tuple[Any, ...]) -> tuple[str, Primitive]:
    records = {
        kind.__name__: kind for kind in (Cutting, Fold, Writing, PlainWindow)
    } | primitive_kinds()

    def built(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(built, value))
            case {"mode": name}:
                return parse_mode(name)
            case {"addressing": name}:
                return ADDRESSINGS_BY_NAME[name]
            case {"scalar": digits}:
                # Only its bits matter: a fill is read as the dtype of x.
                return np.asarray(np.void(bytes.fromhex(digits)))
            case {"symbol": number}:
                return sizes[number]
            case dict():
                ((name, parts),) = value.items()
                return records[name](*built(parts))
        return value

    return built(json.loads(text))


def primitive_kinds(base: Any = Primitive) -> dict[str, Any]:
    """`slots=True` makes a second class of each name, which comes later and so is the one kept."""
    kinds: dict[str, Any] = {}
    for child in base.__subclasses__():
        kinds |= {child.__name__: child, **primitive_kinds(child)}
    return kinds
