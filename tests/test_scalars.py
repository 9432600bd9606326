"""Python values given for the dtypes that only the host holds, or from unusual types."""

import re
from datetime import date, timedelta
from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

import gpuidx
from tests.helpers import assert_same_bits

NEW_YEAR = np.array(["2020-01-01"], "M8[ns]")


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
        ("m8[us]", pd.Timedelta(1500)),
        ("M8[us]", [NEW_YEAR[0] + np.timedelta64(1, "ns")]),
        ("M8[ns]", "9999-01-01T00:00:00.000000000"),
        ("m8[us]", timedelta.max),
        ("M8[s]", np.uint64(2**64 - 1)),
        ("u1,f4", ([1, 2], 0)),
        (ml_dtypes.float4_e2m1fn, 100),
        (ml_dtypes.float4_e2m1fn, np.nan),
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


@pytest.mark.parametrize(
    ("dtype", "value", "wanted"),
    [
        ("m8[ns]", pd.Timedelta(1500), np.timedelta64(1500, "ns")),
        ("M8[ns]", pd.Timestamp(1500), np.datetime64(1500, "ns")),
        ("M8[s]", pd.Timestamp("2020-01-01T01:00", tz="CET"), np.datetime64("2020-01-01")),
        ("M8[s]", pd.NaT, None),
        ("m8[s]", pd.NaT, None),
        ("m8[s]", np.datetime64("NaT", "s"), None),
        ("m8[ns],i4", (pd.Timedelta(1500), 1), (1500, 1)),
        ("M8[us],i4", (np.array(NEW_YEAR[0]), 1), ("2020-01-01", 1)),
    ],
)
def test_times_keep_their_value(dtype, value, wanted):
    x, wanted = np.zeros(1, dtype), np.array([wanted], dtype)
    assert_same_bits(gpuidx.scatter(x, [0], value), wanted)
    assert_same_bits(gpuidx.scatter(x, [0], [value]), wanted)
    assert_same_bits(gpuidx.gather(x, [9], mode="drop", fill_value=value), wanted)


@pytest.mark.parametrize(
    ("dtype", "updates", "wanted"),
    [
        ("M8[us]", [[*NEW_YEAR]], [["2020-01-01"]]),
        ("M8[us]", [[*NEW_YEAR], [np.datetime64("9999")]], [["2020"], ["9999"]]),
        ("M8[us]", [NEW_YEAR[0], np.datetime64("9999")], ["2020", "9999"]),
        ("M8[s]", ["9999", "2020-01-01T00:00:00.000000000"], ["9999", "2020"]),
        ("i8", [2**60 + 1, 2.0], [2**60 + 1, 2]),
        ("u8", [np.uint64(2**64 - 1), np.int8(1)], [2**64 - 1, 1]),
        ("i8", [np.array([2**60 + 1]), np.uint32([2])], [[2**60 + 1], [2]]),
    ],
)
def test_an_item_is_not_changed_by_its_neighbours(dtype, updates, wanted):
    wanted = np.array(wanted, dtype)
    assert_same_bits(gpuidx.replace_slice(np.zeros_like(wanted), updates, [], []), wanted)


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("u1", 1, 256),
        ("i8", 1.0, 2.0**63),
        ("i8", np.uint64(1), np.uint64(2**63)),
        ("?", 1, 2),
        ("f4", 1.0, 1e39),
        ("f2", np.float32(1), np.float32(7e4)),
        ("U2", "ab", "abc"),
        (ml_dtypes.int4, 7, 8),
    ],
)
def test_the_first_item_that_does_not_fit_is_named(dtype, good, bad):
    with pytest.raises(ValueError, match=f"updates is '?{re.escape(str(bad))}'?, which"):
        gpuidx.scatter(np.zeros(1, dtype), [0] * 100, [good] * 70 + [bad] + [good] * 29)


def test_a_float_that_underflows_is_rounded_whatever_numpy_is_set_to():
    with np.errstate(all="raise"):
        for tiny in 1e-300, [np.float64(1e-300)], [Decimal("1e-300")]:
            assert_same_bits(gpuidx.scatter(np.ones(1, "f2"), [0], tiny), np.zeros(1, "f2"))
