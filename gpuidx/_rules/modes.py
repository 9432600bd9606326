"""What an index means. A call parses its `mode` once, and all later code reads the record."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gpuidx._rules.options import choice

Stray = Literal["raise", "ignore", "clip", "wrap"]


@dataclass(frozen=True, eq=False)
class ParsedMode:
    name: str
    counts_from_end: bool  # whether -1 is the last entry
    stray: Stray  # what becomes of an index that names no entry
    raises: bool = field(init=False)
    moves: bool = field(init=False)  # whether such an index is moved to an entry

    def __post_init__(self) -> None:
        object.__setattr__(self, "raises", self.stray == "raise")
        object.__setattr__(self, "moves", self.stray in ("clip", "wrap"))

    def __reduce__(self) -> tuple[Any, ...]:
        # There is one of each, so that caches can go by identity.
        return parse_mode, (self.name,)


RAISE = ParsedMode("raise", counts_from_end=True, stray="raise")
DROP = ParsedMode("drop", counts_from_end=True, stray="ignore")
PAD = ParsedMode("pad", counts_from_end=False, stray="ignore")
CLIP = ParsedMode("clip", counts_from_end=False, stray="clip")
WRAP = ParsedMode("wrap", counts_from_end=True, stray="wrap")

MODES = {mode.name: mode for mode in (RAISE, DROP, PAD, CLIP, WRAP)}


def parse_mode(name: Any) -> ParsedMode:
    try:
        return MODES[name]
    except (KeyError, TypeError):
        return MODES[choice("mode", name, tuple(MODES))]
