"""Checks on options that are words or flags."""

import numpy as np

# What other libraries call each value of an option.
_SYNONYMS: dict[str, dict[str | None, tuple[str, ...]]] = {
    "reduction": {
        "add": ("sum",),
        "mul": ("prod", "product", "multiply"),
        "min": ("amin", "minimum"),
        "max": ("amax", "maximum"),
        "mean": ("avg", "average"),
        None: ("none", "set", "update", "replace", "assign"),
    },
    "mode": {"drop": ("fill", "ignore", "promise_in_bounds")},
}


def choice(name: str, value: object, choices: tuple[str, ...], also: str = "") -> str:
    """Give the plain string, since a subclass could write anything at all as its repr."""
    if not (isinstance(value, str) and value in choices):
        listed = ", ".join(map(repr, choices))
        advice = _advice(name, value, (*choices, None) if also else choices)
        raise ValueError(f"{name} must be one of {also}{listed}; got {value!r}{advice}")
    return choices[choices.index(value)]


def _advice(name: str, value: object, choices: tuple[str | None, ...]) -> str:
    """The value may also be a function, such as `np.add`."""
    word = str(getattr(value, "__name__", value)).lower()
    for ours in choices:
        if word == ours or word in _SYNONYMS.get(name, {}).get(ours, ()):
            return f". Use {name}={ours!r}"
    return ""


def flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise ValueError(f"{name} must be True or False; got {value!r}")
    return bool(value)
