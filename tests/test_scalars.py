"""Python values given for the dtypes that only the host holds, or from unusual types."""

from datetime import date
from decimal import Decimal

import numpy as np
import pytest

import gpuidx
from tests.helpers import assert_same_bits


@pytest.mark.parametrize(
    ("dtype", "shape", "updates"),
    [
        ("i4,i4", (2, 2), [(1, 2)]),
        ("i4,i4", (2, 2), [[(1, 2)], [(3, 4)]]),
        ("u1,f4", (2,), [(1, 2.0), (3, 4.0)]),
        ("u1,f4", (2,), np.array((1, 2), "i8,i8")[()]),
        ("u1,f4", (2,), 3),
        ("U2,(2,)f4", (2,), ("ab", [1, 2])),
        ("M8[ns]", (2,), ["2020-01-01", "NaT"]),
        ("M8[s]", (2,), [date(2020, 1, 1), None]),
        ("M8[D]", (2,), 7),
        ("m8[ms]", (2,), np.timedelta64(3, "h")),
        ("V3", (2,), b"abc"),
        ("f8", (2,), Decimal("inf")),
    ],
)
def test_values_are_read_as_numpy_reads_them(dtype, shape, updates):
    wanted = np.zeros(shape, dtype)
    wanted[[1, 0]] = updates
    assert_same_bits(gpuidx.scatter(np.zeros(shape, dtype), [1, 0], updates), wanted)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("M8[ns]", np.datetime64("9999-01-01")),
        ("M8[D]", "2020-01-01T12:00"),
        ("m8[s]", np.timedelta64(1500, "ms")),
        ("u1,f4", (1.5, 0)),
        ("u1,f4", (1, 1e300)),
        ("u1,f4", (1, 2, 3)),
        ("u1,U1", (1, "abc")),
        ("V2", b"abc"),
        ("f8", Decimal("1e400")),
    ],
)
def test_a_value_that_would_be_lost_is_refused(dtype, value):
    with pytest.raises(ValueError, match="cannot hold"):
        gpuidx.scatter(np.zeros(2, dtype), [0], value)


def test_lists_that_are_ragged_or_too_deep():
    with pytest.raises(ValueError, match="ragged"):
        gpuidx.scatter(np.zeros((2, 2), "i4,i4"), [0, 1], [[(1, 2)], (3, 4)])
    with pytest.raises(ValueError, match="indices has 40 axes"):
        gpuidx.gather(np.zeros(2), np.zeros((1,) * 40, int).tolist())


def test_a_scalar_is_no_out_even_where_it_is_x():
    scalar = np.float64(1)
    with pytest.raises(TypeError, match="out must be an array"):
        gpuidx.replace_slice(scalar, 2.0, [], [], out=scalar)
