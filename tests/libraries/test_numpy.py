"""What only NumPy arrays can hold or be."""

import fractions
import sys

import numpy as np
import pytest

import gpuidx
from gpuidx.conformance._cases import builders
from gpuidx.conformance._layouts import LAYOUTS
from gpuidx.conformance._random import Random
from tests.helpers import assert_same_bits, peak_bytes

ITEMS = {
    "object": (object, [[1], "b", None], 0),
    "text": (np.dtypes.StringDType(), ["a", "b" * 40, "c" * 300], ""),
    "record with objects": ([("a", "O"), ("b", "i2")], [("x", 1), (None, 2), (3.5, 3)], (0, 0)),
}


def items(name):
    dtype, values, zero = ITEMS[name]
    array = np.empty(3, dtype)
    for i, value in enumerate(values):
        array[i] = value
    return array, values, zero


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("name", ITEMS)
def test_items_that_hold_references_move(name, step):
    x, (a, b, c), zero = items(name)
    x = x[::step].copy()[::step]
    assert gpuidx.gather(x, [2, 9, 0], mode="drop").tolist() == [c, zero, a]
    assert gpuidx.gather(x, 0).tolist() == a
    assert gpuidx.scatter(x, [1, 1, 7], x[::-1], mode="drop").tolist() == [a, b, c]
    assert gpuidx.strided_slice(x, [None], [None], [-2]).tolist() == [c, a]
    assert gpuidx.replace_slice(x, x[:2], [1], [3], out=x).tolist() == [a, a, b]


def test_references_are_counted():
    item = object()
    x, before = np.array([item, None]), sys.getrefcount(item)
    results = [gpuidx.gather(x, [0] * 5), gpuidx.scatter(x, [1, 1], item)]
    assert sys.getrefcount(item) == before + 7
    results.clear()
    assert sys.getrefcount(item) == before


def test_the_padding_of_a_record_moves_with_it():
    padded = np.dtype([("a", "u1"), ("b", "u4")], align=True)
    x = np.arange(24, dtype=np.uint8).view(padded)
    assert gpuidx.gather(x[::-1], [0]).tobytes() == bytes(range(16, 24))
    assert gpuidx.scatter(x, [0], x[2:]).tobytes() == bytes([*range(16, 24), *range(8, 24)])


def test_a_memory_mapped_table_is_read_and_written_in_place(tmp_path):
    np.save(tmp_path / "table.npy", np.arange(12.0).reshape(4, 3))
    table = np.load(tmp_path / "table.npy", mmap_mode="r+")
    assert type(gpuidx.gather(table, [1])) is np.ndarray
    assert gpuidx.scatter(table, [3, 3], 1, reduction="add", out=table) is table
    table.flush()
    frozen = np.load(tmp_path / "table.npy", mmap_mode="r")
    assert gpuidx.gather(frozen, 3).tolist() == [11, 12, 13]
    with pytest.raises(ValueError, match="out is read-only"):
        gpuidx.scatter(frozen, [0], 1, out=frozen)


def test_a_masked_array_is_refused_in_any_position():
    masked = np.ma.array([0, 1], mask=[True, False])
    for arguments in (masked, [0], 1), (np.arange(2), masked, 1), (np.arange(2), [0, 1], masked):
        with pytest.raises(TypeError, match="masked array"):
            gpuidx.scatter(*arguments)


def test_numpy_scalars_serve_as_indices_options_and_values():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    result = gpuidx.scatter(
        x, np.uint8(2), np.float64(0.1), axis=np.int64(1), include_self=np.True_
    )
    assert_same_bits(result[:, 2], np.float32([0.1, 0.1]))
    assert gpuidx.strided_slice(x, np.array([1]), (np.int8(2),)).tolist() == [[3, 4, 5]]
    assert gpuidx.gather(x[0], range(2, -1, -1)).tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("f4", fractions.Fraction(1, 3)),
        ("f8", 10**300),
        ("i2", 7.0),
        ("M8[s]", np.datetime64("2020")),
    ],
)
def test_other_scalars_convert_as_numpy_does(dtype, value):
    assert_same_bits(gpuidx.scatter(np.zeros(1, dtype), 0, value), np.array([value], dtype))


@pytest.mark.parametrize(
    ("dtype", "value"), [("U2", "abc"), ("f8", 10**400), ("i8", 10**5000)], ids=range(3)
)
def test_a_scalar_that_would_be_cut_is_refused(dtype, value):
    with pytest.raises(ValueError, match="cannot hold"):
        gpuidx.scatter(np.zeros(1, dtype), 0, value)


def test_no_floating_point_warning_escapes_even_when_numpy_is_set_to_raise():
    x, updates = np.float16([6e4, 1e-7, np.inf]), np.float16([6e4, 1e-7, -np.inf])
    with np.errstate(all="raise"):
        for reduction in ("add", "mul", "mean", "min"):
            assert len(gpuidx.scatter(x, [0, 1, 2], updates, reduction=reduction)) == 3
        assert np.isinf(gpuidx.segment_reduce(x, [0, 1, 1, 3], weights=updates)[0])


@pytest.mark.parametrize("layout", ["transposed", "stepped", "cropped", "unaligned", "swapped"])
@pytest.mark.parametrize("function", [*builders.GATHERS, *builders.SCATTERS, "segment_reduce"])
def test_a_strided_x_is_not_copied_to_reach_a_few_places(function, layout):
    x = LAYOUTS[layout](np.zeros((200, 100, 4, 8), np.float16))
    small = builders.typical(Random(function), "scatter_nd", "float16").args
    indices = {"": [3, 1], "_elements": np.zeros((2, 2, 2, 2), int), "_nd": small[1][0]}
    arguments = [x, indices.get(function.removeprefix("gather").removeprefix("scatter"), [0, 2])]
    options = {"mode": "drop"}
    if function in builders.SCATTERS:
        arguments.append(1)
        options = {"reduction": "mean", "out": x}
    assert peak_bytes(lambda: getattr(gpuidx, function)(*arguments, **options)) < x.nbytes / 4
