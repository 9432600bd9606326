"""The right answer by `Fraction`. It searches the dtype's values, so it rounds by no formula."""

import bisect
import math
from fractions import Fraction

import numpy as np

from gpuidx.conformance._calls import call


def rounded_once(values, reduction, dtype=None):
    """Give the exact sum or mean of each column of a matrix."""
    dtype = values.dtype if dtype is None else dtype
    divisor = len(values) if reduction == "mean" else 1
    if dtype.kind in "iu":
        return np.array([sum(column) // divisor for column in values.T.tolist()], dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        columns = values.T.astype(np.float64).tolist()
        return np.array([_result(column, divisor, dtype) for column in columns]).astype(dtype)


def _result(values, divisor, dtype):
    if any(map(math.isnan, values)) or {math.inf, -math.inf} <= set(values):
        return math.nan
    if infinite := list(filter(math.isinf, values)):
        return infinite[0]
    true = sum(map(Fraction, values)) / divisor
    if not true:
        return -0.0 if all(str(value) == "-0.0" for value in values) else 0.0
    return _nearest(abs(true), dtype) * (1 if true > 0 else -1)


def _nearest(size, dtype):
    word = np.dtype(f"u{dtype.itemsize}")
    infinity = int(np.array(math.inf, dtype).view(word))

    def number(bits):
        return float(word.type(bits).view(dtype))

    def worth(bits):
        """Infinity is reached as if it were one more step."""
        return Fraction(number(bits)) if bits < infinity else 2 * worth(bits - 1) - worth(bits - 2)

    above = bisect.bisect_left(range(infinity), size, key=number)
    return number(min(above - 1, above, key=lambda bits: (abs(worth(bits) - size), bits % 2)))


def calls_that_fold(values, reduction, order):
    """Ways to fold each column of a matrix, whose rows come in the given order."""
    (length, count), rows = values.shape, values[order]
    options, zeros = {"reduction": reduction}, np.zeros(count, values.dtype)
    places, with_x = np.tile(np.arange(count), length), {**options, "include_self": True}
    as_x = {**options, "dtype": values.dtype}
    return {
        "one row": call("scatter", rows[:1], np.zeros(length - 1, int), rows[1:], **with_x),
        "flat": call("scatter", zeros, places, rows.reshape(-1), include_self=False, **options),
        "lines": call(
            "scatter_elements",
            rows[:1].T,
            np.zeros((count, length - 1), int),
            rows[1:].T,
            axis=1,
            **with_x,
        ),
        "one segment": call("segment_reduce", values, [0, length], indices=order, **as_x),
        "segments": call(
            "segment_reduce", rows.T.reshape(-1), np.arange(count + 1) * length, **as_x
        ),
    }
