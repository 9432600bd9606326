"""Folding rows into 2-D states in order, in a few NumPy calls. NaN keeps whatever bits it gets."""

from typing import Any

import numpy as np

from gpuidx._backends.cpu import settings
from gpuidx._backends.cpu.folds import Operation
from gpuidx._rules.types import HostArray

_UFUNCS: dict[Operation, Any] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}
_WIDE_ROW = 8


def combine(operation: Operation, states: HostArray, rows: HostArray) -> None:
    """Fold each row into the state beside it."""
    if (zeros := _zeros(operation, rows)) is None:
        _UFUNCS[operation](states, rows, out=states)
        return
    ties = zeros & (states == 0)
    winners = (np.bitwise_and if operation == "max" else np.bitwise_or)(_bits(states), _bits(rows))
    _UFUNCS[operation](states, rows, out=states)
    np.copyto(_bits(states), winners, where=ties)


def fold_rows(operation: Operation, states: HostArray, keys: HostArray, rows: HostArray) -> None:
    """Fold each row into the state that its key names."""
    if len(keys) == 1:
        combine(operation, states[keys[0]], rows[0])
        return
    if rows.shape[1] >= _WIDE_ROW and rows.size >= settings.current.vector_items:
        later = _repeats(keys)
        if 2 * len(later) < len(keys):
            _fold_first_of_each(operation, states, keys, rows)
            keys, rows = keys[later], rows[later]
    if len(keys):
        _fold_one_by_one(operation, states, keys, rows)


def _repeats(keys: HostArray) -> HostArray:
    """The positions whose key has come before, those of each key in order."""
    bits = len(keys).bit_length()
    tagged = np.sort(keys << bits | np.arange(len(keys)))
    ordered = tagged >> bits
    return tagged[1:][ordered[1:] == ordered[:-1]] & (1 << bits) - 1


def _fold_first_of_each(
    operation: Operation, states: HostArray, keys: HostArray, rows: HostArray
) -> None:
    folded = states.take(keys, 0)
    combine(operation, folded, rows)
    # Written backwards, so that the first of a key stays.
    row = f"V{folded[0].nbytes}"
    states.view(row)[:, 0][keys[::-1].copy()] = folded.view(row)[::-1, 0]


def _fold_one_by_one(
    operation: Operation, states: HostArray, keys: HostArray, rows: HostArray
) -> None:
    if operation == "add" and rows.dtype.kind == "f" and rows.shape[1] % 2 == 0:
        # A complex sum is two sums, at the price of one.
        pairs = f"c{2 * rows.itemsize}"
        states, rows = states.view(pairs), np.ascontiguousarray(rows).view(pairs)
    # `at` is several times faster on flat arrays than on rows.
    width = rows.shape[1]
    if width > 1:
        keys = (keys[:, None] * width + np.arange(width)).reshape(-1)
    states, rows = states.reshape(-1), rows.reshape(-1)
    if (zeros := _zeros(operation, rows)) is None:
        _UFUNCS[operation].at(states, keys, rows)
        return
    winner = np.array(0.0 if operation == "max" else -0.0, rows.dtype)
    tied = keys[zeros]
    won = tied[(_bits(states[tied]) == _bits(winner)) | (_bits(rows[zeros]) == _bits(winner))]
    _UFUNCS[operation].at(states, keys, rows)
    states[won[states[won] == 0]] = winner


def _zeros(operation: Operation, rows: HostArray) -> HostArray | None:
    """Where NumPy's min or max might take -0 and +0 for a tie, if anywhere."""
    if rows.dtype.kind != "f" or operation not in ("min", "max"):
        return None
    zeros = rows == 0
    return zeros if zeros.any() else None


def _bits(floats: HostArray) -> HostArray:
    return floats.view(f"u{floats.itemsize}")
