"""Checks on options that are words or flags."""

import numpy as np


def choice(name: str, value: object, choices: tuple[str, ...], also: str = "") -> str:
    """Give the plain string, since a subclass could write anything at all as its repr."""
    if not (isinstance(value, str) and value in choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {also}{listed}; got {value!r}")
    return choices[choices.index(value)]


def flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise ValueError(f"{name} must be True or False; got {value!r}")
    return bool(value)
