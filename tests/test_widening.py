"""Updates of a narrower dtype than x. The oracle is arithmetic on the values, never `can_cast`."""

import itertools

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import torch

import gpuidx
from gpuidx import at, graph
from gpuidx.conformance._calls import call
from gpuidx.conformance._cases import CASES
from tests.graph.helpers import Compiling, exported
from tests.helpers import assert_same_bits, in_dask, peak_bytes
from tests.transforms.test_gradient_rules import by_jax, by_torch

FLOAT8 = [
    f"float8_{name}"
    for name in ("e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz")
]
NUMPYS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
NUMBERS = [*map(np.dtype, [*NUMPYS, ml_dtypes.bfloat16, *FLOAT8])]


def telling_values(dtype):
    """Every item of a small dtype, and the edges of a large one."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.min + 1, 0, 1, limits.max], dtype)
    limits = np.finfo(dtype)
    edges = np.array([limits.min, limits.smallest_subnormal, 1 + limits.eps, np.inf, -0.0], dtype)
    return np.append(edges, dtype.type(1j)) if dtype.kind == "c" else edges


def are_equal(first, second):
    """As Python's numbers, which compare exactly."""
    listed = (
        each.tolist() if each.dtype.kind in "biu" else each.astype(complex).tolist()
        for each in (first, second)
    )
    return all(a == b or (a != a and b != b) for a, b in zip(*listed, strict=True))


def written(updates, dtype):
    return gpuidx.replace_slice(np.zeros(np.shape(updates), dtype), updates, [], [])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("narrow", NUMBERS, ids=str)
def test_a_dtype_is_taken_exactly_if_no_value_of_it_can_change(narrow):
    values = telling_values(narrow)
    for wide in NUMBERS:
        source = values if narrow.kind in "biufc" else values.astype(float)
        cast = (source if wide.kind in "biufc" else source.real.astype(float)).astype(wide)
        if are_equal(values, cast):
            assert are_equal(written(values, wide), values), wide
        else:
            with pytest.raises(TypeError, match=f"dtype of x, {wide}, not {narrow}"):
                written(values, wide)


@pytest.mark.parametrize("narrow", ["f2", ml_dtypes.bfloat16, "i2", "u1", *FLOAT8], ids=str)
def test_every_item_gets_the_same_bits_on_each_device_and_in_exported_source(device, narrow):
    updates = telling_values(np.dtype(narrow))
    for wide in "f4", "f8":
        writing = call("replace_slice", np.zeros(len(updates), wide), updates, [], [])
        wanted = writing.run(Compiling(exported))
        assert_same_bits(device.perform(writing), wanted)


@pytest.mark.parametrize(
    ("narrow", "wide"), [("M8[s]", "M8[ms]"), ("U1", "U2"), ("i4", "m8[s]"), ("i4", "O")]
)
def test_only_numbers_are_converted(narrow, wide):
    with pytest.raises(TypeError, match="never cast"):
        written(np.zeros(2, narrow), wide)


HOLDERS = {
    "list": lambda array: [array],
    "beside a list": lambda array: [array, [0, 0]],
    "beside another dtype": lambda array: [array, np.zeros(2, bool)],
    "Series in a list": lambda array: [pd.Series(array)],
    "tensor in a list": lambda array: [torch.from_numpy(array)],
    "Series": pd.Series,
    "buffer": memoryview,
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_an_array_is_judged_by_its_dtype_whatever_holds_it(holder):
    def write(array):
        return at(np.zeros((2, 2)))[...].set(holder(array))[0]

    assert_same_bits(write(np.float32([0.1, 2])), np.float32([0.1, 2]).astype(float))
    with pytest.raises(TypeError, match="dtype of x, float64, not int64"):
        write(np.int64([1, 2]))


def test_scalars_are_judged_by_their_value():
    assert written([np.int64(3), np.float64(0.5)], "f4").tolist() == [3, 0.5]


def test_a_broadcast_is_not_expanded():
    x, indices = np.zeros((2, 1000)), np.zeros(5000, np.int64)
    updates = np.broadcast_to(np.ones(1000, np.float32), (5000, 1000))
    peak = peak_bytes(lambda: gpuidx.scatter(x, indices, updates, reduction="max", out=x))
    assert peak < updates.nbytes / 4
    assert x.sum() == 1000


def test_subnormals_arrive_while_torch_flushes_them():
    updates, wanted = np.float32([1e-45, -1e-40]), np.float32([1e-45, -1e-40]).astype(float)
    torch.set_flush_denormal(True)
    try:
        result = written(updates, float)
    finally:
        torch.set_flush_denormal(False)
    assert_same_bits(result, wanted)


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float8_e4m3fn, torch.bool])
def test_tensors(narrow):
    updates = torch.tensor([1.5, -2, 0]).to(narrow)
    assert torch.equal(gpuidx.scatter(torch.ones(3), [0, 1, 2], updates), updates.float())


def test_on_dask():
    from tests.dask import helpers as on_dask

    names = [name for name in CASES if name.startswith(("widen/fold", "widen/layout"))]
    for seed, name in enumerate(names):
        on_dask.assert_matches_reference(CASES[name].build, seed, name)
    x, row = in_dask(np.zeros((4, 2)), 2), in_dask(np.int8([1, 2]), 1)
    assert on_dask.computed(at(x)[1:3].add(row)).sum(axis=0).tolist() == [2, 4]


def test_an_assignment_in_a_program():
    def assign(x, row):
        y = x.copy()
        y[1] = row
        return y

    program = graph.compile(assign, graph.Spec(("n", 2), "f8"), graph.Spec((2,), "f2"))
    for run in program, exported(program):
        assert run(np.zeros((2, 2)), np.float16([1.5, 2])).tolist() == [[0, 0], [1.5, 2]]


WRITES = {
    "slice": lambda x, u: gpuidx.replace_slice(x, u, [1], [3]),
    **{
        method: lambda x, u, method=method: getattr(at(x)[[0, 0, 2], :], method)(u)
        for method in ("set", "add", "max", "mean")
    },
}


@pytest.mark.parametrize(("by", "write"), [*itertools.product([by_torch, by_jax], WRITES)])
def test_a_gradient_is_that_of_the_wide_call_rounded_once(by, write):
    x, updates = np.float32([[1, 9], [2, 2], [3, 0]]), np.float16([3, 0.1])
    slopes = np.float32([[2049, 0.3], [1, 1], [1.5, 0.3]])
    for_x, for_updates = by(WRITES[write], slopes, x, updates)
    wide_x, wide_updates = by(WRITES[write], slopes, x, updates.astype(np.float32))
    assert_same_bits(for_x, wide_x)
    assert_same_bits(for_updates, np.asarray(wide_updates).astype(np.float16))


@pytest.mark.parametrize(("by", "write"), [*itertools.product([by_torch, by_jax], WRITES)])
def test_integer_updates_leave_x_its_gradient(by, write):
    x, slopes = np.float32([[1, 9], [2, 2], [3, 0]]), np.ones((3, 2), np.float32)
    (narrow,), (wide,) = (
        by(lambda x, u=u: WRITES[write](x, u), slopes, x)
        for u in (np.int8([3, 1]), np.float32([3, 1]))
    )
    assert_same_bits(narrow, wide)


def test_real_updates_of_a_complex_x_get_a_real_gradient():
    x, updates = torch.zeros(2, dtype=torch.complex64), torch.ones(1, requires_grad=True)
    gpuidx.scatter(x, [1], updates).backward(torch.tensor([0, 2 + 3j]))
    assert updates.grad.tolist() == [2]
