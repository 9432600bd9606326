"""Defaults that must give the right number, and the dtype of a segment in each library."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import gpuidx
from gpuidx import graph
from gpuidx._libraries import Library
from gpuidx._rules.totals import Totals
from gpuidx.conformance._calls import call
from gpuidx.conformance._cases.registry import INTEGERS
from gpuidx.conformance._devices import Cpu
from gpuidx.conformance._random import Random
from tests.cuda.variants import ONLY_FOR_JAX
from tests.exact.judge import _nearest
from tests.helpers import CPU_PATHS, assert_same_bits, peak_bytes

FOLDS = {"add": "sum", "mul": "prod"}


def whole(values, reduction):
    return call("segment_reduce", values, [0, len(values)], reduction=reduction)


def into_zero(values, reduction):
    zeros, keys = np.zeros(1, values.dtype), np.zeros(len(values), int)
    return call("scatter", zeros, keys, values, reduction=reduction)


@pytest.mark.parametrize(
    ("fold", "values", "reduction", "right"),
    [
        (into_zero, np.full(1000, 288.1, "f4"), "mean", np.float32(288.1)),
        (whole, np.full(1000, 288.1, "f4"), "mean", np.float32(288.1)),
        (into_zero, np.array([10, 20]), "mean", 15),
        (into_zero, np.full(6, 17 * 10**17), "mean", 17 * 10**17),
        (whole, np.full(6, 17 * 10**17), "mean", 1.7e18),
        (whole, np.array([1, 2]), "mean", 1.5),
        (whole, np.uint8([200, 100]), "add", np.uint64(300)),
        (whole, np.ones(3, bool), "add", 3),
    ],
)
def test_with_no_option(device, fold, values, reduction, right):
    assert_same_bits(device.perform(fold(values, reduction)), [right])


@pytest.mark.parametrize("fold", [whole, into_zero])
def test_the_float32_mean_of_two_million_readings(fold):
    readings = np.tile(np.float32([1012.75, 1013.25]), 10**6)
    assert_same_bits(fold(readings, "mean").run(gpuidx), np.float32([1013]))


@pytest.mark.parametrize("reduction", FOLDS)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint32", "int32", "int64"])
def test_a_total_is_that_of_the_librarys_own_sum(dtype, reduction):
    values = Random(dtype).bits((9, 2), "uint8").astype(dtype)
    for library, x in (np, values), (torch, torch.from_numpy(values)), (jnp, jnp.asarray(values)):
        if library is torch and dtype == "uint32":
            wanted = getattr(torch, FOLDS[reduction])(x.to(torch.int64), 0)
        else:
            wanted = getattr(library, FOLDS[reduction])(x, 0)
        assert_same_bits(gpuidx.segment_reduce(x, [0, 9], reduction=reduction)[0], wanted)


def test_dtype_is_named_in_any_librarys_terms_and_jax_has_no_wider_than_it_holds():
    x = torch.tensor([256, 1], dtype=torch.bfloat16)
    for dtype in torch.float32, np.float32, "float32", jnp.float32:
        assert_same_bits(gpuidx.segment_reduce(x, [0, 2], dtype=dtype), np.float32([257]))
    assert gpuidx.segment_reduce(x, [0, 2], dtype=x.dtype).dtype is x.dtype
    with pytest.raises(TypeError, match="dtype must be float32 for"):
        gpuidx.segment_reduce(jnp.ones(2), [0, 2], dtype=np.float64)
    with jax.enable_x64():
        assert gpuidx.segment_reduce(jnp.ones(2, "int8"), [0, 2]).dtype == np.int64


def nearest_means(values, dtype):
    means = (Fraction(sum(row), len(row)) for row in values.tolist())
    return np.array([m and _nearest(abs(m), np.dtype(dtype)) * np.sign(m) for m in means], dtype)


def hard_means(dtype):
    """Rows of three, half of them nearly equal, so that some means lie beside a tie."""
    values = Random(dtype).bits((400, 3), dtype)
    values[::2, 1], values[::2, 2] = values[::2, 0], values[::2, 0] ^ 1
    return values


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("path", ["numpy", "compiled-1", "compiled-7"])
def test_a_mean_of_integers_is_the_nearest_float(monkeypatch, path, bits):
    monkeypatch.setattr(Library, "totals", Totals(bits))
    for dtype in (name for name in INTEGERS if 8 * np.dtype(name).itemsize <= bits):
        values = hard_means(dtype)
        by_row = call("segment_reduce", values.reshape(-1), np.arange(401) * 3, reduction="mean")
        for made in by_row, whole(values.T, "mean"):
            result = Cpu(**CPU_PATHS[path]).perform(made).reshape(-1)
            assert_same_bits(result, nearest_means(values, f"float{bits}"))


def test_the_kernels_that_widen_to_32_bits(emulated, monkeypatch):
    monkeypatch.setattr(Library, "totals", Totals(bits=32))
    for dtype in "int8", "int32", "uint32":
        values = hard_means(dtype)
        for reduction in "add", "mul", "mean":
            made = whole(values.T, reduction)
            result = made.map_arrays(emulated.put).run(gpuidx)
            assert_same_bits(emulated.get(result), made.run(gpuidx))
    assert len(ONLY_FOR_JAX) == 4
    assert {*emulated.kernels} >= ONLY_FOR_JAX


@pytest.mark.parametrize("path", ["numpy", "compiled-1"])
@pytest.mark.parametrize(("dtype", "asked"), [("int8", None), ("float16", "float64")])
def test_x_is_never_converted_whole(path, dtype, asked):
    made = call(
        "segment_reduce", np.ones((2**15, 128), dtype), [0, 2**15], dtype=asked, exact=False
    )
    assert peak_bytes(lambda: Cpu(**CPU_PATHS[path]).perform(made)) < made.args[0].size * 2


def test_a_gpu_allocates_only_the_result_and_its_pieces(emulated):
    x, offsets = emulated.put(np.ones((2**12, 16), "int8")), emulated.put(np.array([0, 2**12]))
    before = emulated.counts.bytes_allocated
    assert_same_bits(emulated.get(gpuidx.segment_reduce(x, offsets)), np.full((1, 16), 2**12))
    assert emulated.counts.bytes_allocated - before < 2**16


def statistics(small, halves, keys, weights):
    groups = gpuidx.group(keys, 3, mode="pad")
    return (
        gpuidx.segment_reduce(small, groups),
        gpuidx.segment_reduce(small, groups, reduction="mul"),
        gpuidx.segment_reduce(small, groups, reduction="mean", fill_value=np.nan),
        gpuidx.segment_reduce(halves, groups, indices=keys, weights=weights, dtype="float32"),
        gpuidx.segment_argmin(halves, groups, indices=keys, mode="pad"),
    )


def operands():
    random = Random("statistics")
    keys = random.below(3, (20,)) - 1
    halves, weights = random.numbers((4, 2), "float16"), random.numbers((20,), "float16")
    return random.bits((20,), "int8"), halves, keys, weights


def assert_all_same(results, wanted):
    for result, each in zip(results, wanted, strict=True):
        assert_same_bits(result, each)


def test_a_program_and_its_export_widen_and_check_the_lengths_of_named_sizes():
    arrays, module = operands(), {}
    shapes = ("p",), ("n", 2), ("k",), ("w",)
    program = graph.compile(statistics, *map(graph.Spec, shapes, (a.dtype for a in arrays)))
    exec(program.to_python(), module)
    for run in program, module["run"]:
        assert_all_same(run(*arrays), statistics(*arrays))
        for name, short in ("x", 0), ("weights", 3):
            with pytest.raises(ValueError, match=f"{name} must have an entry for each of the 20"):
                run(*(a[1:] if n == short else a for n, a in enumerate(arrays)))


def test_a_program_and_its_export_refuse_offsets_that_miss_an_end():
    def bags(x, offsets):
        return gpuidx.segment_reduce(x, offsets)

    program, module = graph.compile(bags, graph.Spec(("p",), int), graph.Spec((2,), int)), {}
    exec(program.to_python(), module)
    for run in program, module["run"]:
        with pytest.raises(ValueError, match="offsets must run from 0 to 4"):
            run(np.arange(4), np.array([0, 2]))


def test_under_jit():
    arrays = [*map(jnp.asarray, operands())]
    results = statistics(*arrays)
    assert [r.dtype.name for r in results] == ["int32", "int32", "float32", "float32", "int32"]
    assert_all_same(jax.jit(statistics)(*arrays), results)


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_under_torch_compile(dynamic):
    def step(groups, small, *others):
        return gpuidx.segment_reduce(small, groups, dtype=small.dtype), *statistics(small, *others)

    tensors = [*map(torch.from_numpy, operands())]
    arguments = gpuidx.group(tensors[2], 3), *tensors
    compiled = torch.compile(step, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert_all_same(compiled(*arguments), step(*arguments))


@pytest.mark.slow
def test_a_fill_that_changes_between_compiled_calls_reaches_only_the_empty_groups():
    def means(x, groups, indices, fill):
        return gpuidx.segment_reduce(x, groups, indices=indices, reduction="mean", fill_value=fill)

    arguments = torch.tensor([1, 2]), gpuidx.group(torch.tensor([2, 2]), 3), torch.tensor([1, 0])
    compiled = torch.compile(means, fullgraph=True, dynamic=True, backend="aot_eager")
    for fill in 2.5, 3.5:
        assert compiled(*arguments, fill).tolist() == [fill, fill, 1.5]


@pytest.mark.parametrize("reduction", ["add", "mean", "max", "mul"])
def test_the_gradient_of_a_wider_result_is_rounded_to_x(reduction):
    x = torch.tensor(Random("wider").numbers((6, 2), "float32"), requires_grad=True)
    options = {"indices": [0, 1, 1, 5, 2], "reduction": reduction}
    wide, converted = (
        gpuidx.segment_reduce(each, [0, 3, 5], dtype=torch.float64, **options)
        for each in (x, x.double())
    )
    assert_same_bits(wide.detach(), converted.detach())
    assert_same_bits(*(torch.autograd.grad((each**2).sum(), x)[0] for each in (wide, converted)))


def test_long_lists_beside_groups():
    keys = np.arange(70_000) % 3
    groups, sources = gpuidx.group(keys, 3), (keys // 2).tolist()
    sums = gpuidx.segment_reduce(
        np.array([1.0, 10.0]), groups, indices=sources, weights=[2] * 70_000
    )
    assert_same_bits(sums, np.bincount(keys) * [2.0, 2.0, 20.0])


def test_many_keys_under_gradients_jit_and_compile():
    """Past some size, a call is checked by its shapes before anything is put in order."""
    keys = np.arange(70_000) % 3

    def total(x, keys):
        return gpuidx.segment_reduce(x, gpuidx.group(keys, 3), indices=keys // 2).sum()

    wanted, x = [(keys < 2).sum(), (keys == 2).sum()], torch.ones(2, requires_grad=True)
    assert torch.autograd.grad(total(x, torch.from_numpy(keys)), x)[0].tolist() == wanted
    assert jax.jit(jax.grad(total))(jnp.ones(2), jnp.asarray(keys)).tolist() == wanted

    def sums(x, keys):
        return gpuidx.segment_reduce(x, gpuidx.group(keys, 3), indices=keys)

    program = graph.compile(sums, graph.Spec((3,), int), graph.Spec(keys.shape, int))
    assert [node.op for node in program.nodes].count("resolve") == 2
    assert_same_bits(program(np.ones(3, int), keys), np.bincount(keys))
