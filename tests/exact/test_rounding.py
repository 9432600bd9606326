"""Exact sums are the true ones, rounded once, in any order and on every device."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuidx
from gpuidx._backends.cpu import settings as cpu_settings
from gpuidx._backends.cpu.compiled import loops
from gpuidx._backends.cuda import tuning
from gpuidx.conformance._calls import call
from gpuidx.conformance._cases.registry import FLOATS
from gpuidx.conformance._devices import Cpu
from gpuidx.conformance._hard_sums import KINDS, hard_sums
from gpuidx.conformance._random import Random, dtype_named
from tests.exact.judge import calls_that_fold, rounded_once
from tests.helpers import CPU_PATHS, FORCING, assert_same_bits

SUMS = [(dtype, reduction) for dtype in FLOATS for reduction in ("add", "mean")]
MEANS = [(dtype, "mean") for dtype in ("int8", "int32", "uint32", "int64", "uint64")]
LARGEST, LEAST = float(np.finfo(np.float64).max), 5e-324

# The dtype, the reduction, the values and the answer.
BY_HAND = {
    "a tie goes to even": ("float32", "add", [2**24, 1], 2**24),
    "upwards too": ("float32", "add", [2**24 + 2, 1], 2**24 + 4),
    "a double would round twice": ("float32", "add", [2**24, 1, 2.0**-149], 2**24 + 2),
    "so would a float32": ("float16", "add", [2048, 1, 2.0**-24], 2050),
    "and for bfloat16": ("bfloat16", "add", [256, 1, 2.0**-133], 258),
    "so would two doubles": ("float64", "add", [2**53, 1, LEAST], 2**53 + 2),
    "just under a tie": ("float64", "add", [2**53 + 2, 1, -LEAST], 2**53 + 2),
    "all else cancels": ("float64", "add", [LARGEST, 1, LEAST, -1, -LARGEST], LEAST),
    "a partial sum overflows": ("float64", "add", [LARGEST, LARGEST, -LARGEST], LARGEST),
    "the sum overflows, not the mean": ("float64", "mean", [LARGEST] * 3, LARGEST),
    "a tie with infinity": ("float64", "add", [LARGEST, 2.0**970], math.inf),
    "just under it": ("float64", "add", [LARGEST, 2.0**970, -LEAST], LARGEST),
    "one infinity wins": ("float64", "add", [LARGEST, LARGEST, -math.inf], -math.inf),
    "two give NaN": ("float32", "mean", [math.inf, 1, -math.inf], math.nan),
    "a NaN loses its sign": ("float16", "add", [-math.nan, 1], math.nan),
    "negative zeros": ("float64", "mean", [-0.0] * 3, -0.0),
    "any other zero": ("float32", "add", [-0.0, -1, 1], 0.0),
    "a mean that underflows": ("float64", "mean", [1, -LEAST, 2.0**-60, -1, -(2.0**-60)], -0.0),
    "a subnormal tie": ("float64", "mean", [LEAST, 2 * LEAST], 2 * LEAST),
    "a mean past 64 bits": ("int64", "mean", [17 * 10**17] * 6, 17 * 10**17),
    "is floored": ("int64", "mean", [-(2**63), -(2**63), 1 - 2**63], -(2**63)),
    "an integer sum still wraps": ("int64", "add", [2**63 - 1, 1], -(2**63)),
    "parts add apart": ("complex64", "add", [1e30 + 1j, 1 - 1e30j, -1e30 + 1e30j], 1 + 1j),
}


def assert_every_way_gives(device, values, reduction, order, wanted):
    for made in calls_that_fold(values, reduction, order).values():
        assert_same_bits(device.perform(made).reshape(-1), wanted)


@pytest.mark.parametrize("name", BY_HAND)
@pytest.mark.parametrize("compiled", [False, True])
def test_by_hand(device, name, compiled):
    dtype, reduction, values, answer = BY_HAND[name]
    column, wanted = np.array(values, dtype_named(dtype))[:, None], np.array([answer], dtype)
    order = np.arange(len(values))[:: -1 if compiled else 1]
    with cpu_settings.override(compiled=compiled):
        assert_every_way_gives(device, column, reduction, order, wanted)


@pytest.mark.parametrize(("dtype", "reduction"), SUMS + MEANS)
def test_hard_sums_against_fractions_on_each_cpu_path(dtype, reduction):
    for length, count in (8, 280), (150, 21):
        values = hard_sums(Random("fractions"), dtype, "mixed", reduction, [length, count])
        wanted = rounded_once(values, reduction)
        for path in "numpy", "compiled-1", "compiled-2", "compiled-3", "compiled-7":
            device = Cpu(**CPU_PATHS[path])
            assert_every_way_gives(device, values, reduction, np.arange(length), wanted)


@pytest.mark.parametrize("kind", ["cancelling", "ties", "overflowing"])
@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_the_hard_sums_defeat_a_sum_in_doubles(dtype, kind):
    values = hard_sums(Random("hard"), dtype, kind, "add", [8, 100])
    with np.errstate(all="ignore"):
        estimates = values.astype(np.float64).sum(axis=0).astype(values.dtype)
    assert (estimates != rounded_once(values, "add")).sum() >= 3


@settings(max_examples=settings.default.max_examples // 3)
@given(
    fold=st.sampled_from(SUMS + MEANS),
    kind=st.sampled_from(KINDS),
    half_length=st.integers(4, 40),
    count=st.integers(1, 9),
    forcing=st.sampled_from(
        ["default", "few", "parts", "tables", "buckets", "long_runs", "pieces"]
    ),
    path=st.sampled_from(list(CPU_PATHS)),
    data=st.data(),
)
def test_shuffling_changes_no_bit(device, fold, kind, half_length, count, forcing, path, data):
    dtype, reduction = fold
    random = Random(data.draw(st.text(max_size=4)))
    values = hard_sums(random, dtype, kind, reduction, [2 * half_length, count])
    order = np.array(data.draw(st.permutations(range(len(values)))))
    with tuning.override(**FORCING[forcing]), cpu_settings.override(**CPU_PATHS[path]):
        assert_every_way_gives(device, values, reduction, order, rounded_once(values, reduction))


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_weighted_term_is_rounded_before_the_exact_sum(device, dtype):
    random, wide = Random("weights"), "float64" if dtype == "float64" else "float32"
    values, weights = random.numbers((300, 5), dtype), random.numbers((300,), wide)
    wanted = rounded_once(values.astype(wide) * weights[:, None], "add", values.dtype)
    made = call("segment_reduce", values, [0, 300], weights=weights, exact=True)
    assert_same_bits(device.perform(made)[0], wanted)


@pytest.mark.skipif(not loops, reason="NumPy alone would take minutes")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [2**26 - 1, 2**26 + 2**13 + 1])
@pytest.mark.slow
def test_a_mean_on_each_side_of_the_count_whose_products_no_longer_fit_a_double(dtype, count):
    """One odd value moves the mean of the others to a tie, or as near to one as it can."""
    value = np.array(0.1, dtype)
    step = Fraction(float(np.spacing(value)))
    odd = value.dtype.type(Fraction(float(value)) + step * count / 2)
    true = (Fraction(float(value)) * (count - 1) + Fraction(float(odd))) / count
    near = [value, np.nextafter(value, value + 1)]
    wanted = min(near, key=lambda each: abs(Fraction(float(each)) - true))
    indices = np.broadcast_to(0, count - 1)
    mean = gpuidx.scatter(np.array([odd]), indices, value, reduction="mean", include_self=True)
    assert_same_bits(mean[0], wanted)
