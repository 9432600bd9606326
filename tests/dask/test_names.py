"""Dask takes two tasks of one name for the same task."""

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest

import gpuidx
from tests.helpers import assert_same_bits, run_python

SQUARE = np.arange(4.0).reshape(2, 2)
PAYLOAD = np.uint64(0x7FF8000000000001).view(np.float64)
WRITES = {
    "scatter": lambda x, value: gpuidx.scatter(x, [0, 1], value),
    "replace_slice": lambda x, value: gpuidx.replace_slice(x, value, [], []),
    "fill": lambda x, value: gpuidx.gather(x, [0, 9], mode="drop", fill_value=value),
}


def assert_each_keeps_its_bits(call, x, values):
    lazy = [call(da.from_array(x, 1), value) for value in values]
    assert len({each.name for each in lazy}) == len(values)
    for result, value in zip(dask.compute(*lazy, scheduler="sync"), values, strict=True):
        assert_same_bits(result, call(x, value))


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("f8", [np.nan, -np.nan, PAYLOAD]),
        ("c16", [complex(0, np.nan), complex(0, -np.nan)]),
        (ml_dtypes.bfloat16, [np.nan, -np.nan]),
        ("f4,f4", [(np.nan, 0), (-np.nan, 0)]),
    ],
)
def test_scalars_that_print_alike(write, dtype, values):
    assert_each_keeps_its_bits(WRITES[write], np.zeros((2, 2), dtype), values)


def test_arrays_that_have_the_same_memory():
    assert_each_keeps_its_bits(WRITES["scatter"], np.zeros((2, 2)), [SQUARE, SQUARE.T])


def test_tables_that_differ_only_in_dtype():
    dtypes = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, [("a", "u1")], [("b", "u1")]
    indices = da.from_array(np.array([1]))
    lazy = [gpuidx.gather(np.uint8([1, 2]).view(dtype), indices) for dtype in dtypes]
    assert [each.dtype for each in dask.compute(*lazy)] == list(map(np.dtype, dtypes))


@pytest.mark.parametrize("x", [SQUARE, SQUARE.T, np.zeros(2, "M8[s]"), np.zeros((2, 0))])
def test_the_same_call_has_the_same_name(x):
    indices = da.from_array(np.array([1]))
    assert gpuidx.gather(x, indices).name == gpuidx.gather(x.copy(), indices).name


@pytest.mark.slow
def test_query_planning_is_refused_in_any_position():
    code = """
import dask.array as da, numpy as np, gpuidx
lazy, known = da.zeros(3, dtype=int), np.zeros(3, int)
for operands in (lazy, known, 1), (known, lazy, 1), (known, known, lazy):
    try:
        gpuidx.scatter(*operands)
    except TypeError as error:
        print(error)
"""
    printed = run_python(code, DASK_ARRAY__QUERY_PLANNING="True")
    for name in "x", "indices", "updates":
        assert f"scatter: {name} was made with Dask's array.query-planning on" in printed
