"""What finite differences cannot judge: ties, NaNs, and the bits of backward sums."""

import math
from functools import partial
from unittest import mock

import cupy
import jax
import ml_dtypes
import numpy as np
import pytest
import torch

import gpuidx
from gpuidx._ops.eager import perform
from gpuidx._transforms import overlap
from tests.helpers import assert_same_bits
from tests.libraries.test_torch import to_numpy, to_tensor

NAN, TINY = math.nan, 1e-45


def by_torch(function, slopes, *arrays):
    leaves = [to_tensor(array).requires_grad_() for array in arrays]
    return [*map(to_numpy, torch.autograd.grad(function(*leaves), leaves, to_tensor(slopes)))]


def by_jax(function, slopes, *arrays):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(lambda s, *a: jax.vjp(function, *a)[1](s))(slopes, *arrays)


@pytest.fixture(params=[by_torch, by_jax])
def gradients(request):
    def listed(function, *lists, dtype=np.float32):
        found = request.param(function, *(np.array(values, dtype) for values in lists))
        return [np.asarray(each, np.float64).tolist() for each in found]

    return listed


def test_only_the_update_that_wins_an_overwrite_gets_a_gradient(gradients):
    found = gradients(
        lambda x, u: gpuidx.scatter(x, [0, 2, -3, 9], u, mode="drop"), [1, 2, 3], [0] * 3, [7] * 4
    )
    assert found == [[0, 2, 0], [0, 3, 1, 0]]


@pytest.mark.parametrize(
    ("x", "updates", "include_self", "wanted"),
    [
        (5, [5, 1, 5], True, [[2], [2, 0, 2]]),
        (5, [5, 1, 5], False, [[0], [3, 0, 3]]),
        (NAN, [9, -NAN, 1], True, [[3], [0, 3, 0]]),
        (NAN, [9, 2, 1], False, [[0], [6, 0, 0]]),
        (-0.0, [0.0, -0.0, 0.0], True, [[0], [3, 0, 3]]),
        (0, [TINY, 0, -1], True, [[0], [6, 0, 0]]),
        (-math.inf, [-math.inf] * 3, False, [[0], [2, 2, 2]]),
    ],
)
def test_ties_share_a_gradient_by_the_folds_ranking(gradients, x, updates, include_self, wanted):
    def scatter(x, u):
        return gpuidx.scatter(x, [0, 0, 0], u, reduction="max", include_self=include_self)

    assert gradients(scatter, [6], [x], updates) == wanted
    if not include_self:
        found = gradients(lambda u: gpuidx.segment_reduce(u, [0, 3], reduction="max"), [6], updates)
        assert found == wanted[1:]


def test_a_subnormal_wins_alone_where_subnormals_are_flushed(gradients):
    updates = np.float32([TINY, 3 * TINY, 0])
    torch.set_flush_denormal(True)
    try:
        scattered = gradients(lambda x, u: gpuidx.at(x)[[0, 0, 0]].max(u), [6], [0], updates)
        folded = gradients(
            lambda u: gpuidx.segment_reduce(u, [0, 3], reduction="max"), [6], updates
        )
    finally:
        torch.set_flush_denormal(False)
    assert (scattered, folded) == ([[0], [0, 6, 0]], [[0, 6, 0]])


@pytest.mark.parametrize(
    ("factors", "wanted"),
    [
        ([2, 3, 4, 5], [60, 40, 30, 24]),
        ([2, 0, 4, 5], [0, 40, 0, 0]),
        ([0, 3, 4, 5], [60, 0, 0, 0]),
        ([2, 0, 0, 5], [0, 0, 0, 0]),
        ([2, math.inf, 4, 5], [math.inf, 40, math.inf, math.inf]),
        ([1, 2.0**-100, 2.0**-100, 1], [0, 2.0**-100, 2.0**-100, 0]),
    ],
)
def test_a_factors_gradient_is_the_product_of_the_others(gradients, factors, wanted):
    found = gradients(
        lambda x, u: gpuidx.at(x)[[0, 0, 0]].multiply(u), [1], factors[:1], factors[1:]
    )
    assert found == [wanted[:1], wanted[1:]]
    found = gradients(lambda x: gpuidx.segment_reduce(x, [0, 4], reduction="mul"), [1], factors)
    assert found == [wanted]


@pytest.mark.parametrize("reduction", [None, "add", "mean", "min", "mul"])
def test_an_ignored_update_gets_no_gradient_and_spoils_none(gradients, reduction):
    def scatter(x, u):
        return gpuidx.scatter(x, [1, -1], u, reduction=reduction, include_self=False, mode="pad")

    assert gradients(scatter, [3, 4], [NAN, NAN], [0, NAN]) == [[3, 0], [4, 0]]


def test_no_nan_leaks_from_behind_padding_or_from_outside_the_segments(gradients):
    def bags(x, w):
        return gpuidx.segment_reduce(x, [1, 3, 4], indices=[2, 0, -1, 9, 2], weights=w, mode="pad")

    found = gradients(bags, [2, NAN], [5, NAN, NAN], [NAN, 3, NAN, NAN, NAN])
    assert found == [[6, 0, 0], [0, 10, 0, 0, 0]]


def test_segments_that_overlap_have_no_gradient(gradients):
    with pytest.raises(Exception, match="segment_reduce: segments that overlap have no gradient"):
        gradients(lambda x: gpuidx.segment_reduce(x, [0, 2, 1, 3], mode="drop"), [1] * 3, [1] * 3)


def test_an_overlap_in_a_replay_of_a_cuda_graph_is_reported_by_the_next_check(gpu):
    def check():
        return perform("f", lambda call: (overlap.OverlapCheck(), (call.first("x", flag),)), None)

    with mock.patch.object(overlap, "_notes", []), cupy.cuda.Stream(non_blocking=True) as stream:
        flag = gpu.put(np.array(False))
        check()
        stream.begin_capture()
        passed_on = check()
        graph = stream.end_capture()
        for is_set in True, False:
            gpuidx.replace_slice(flag, is_set, [], [], out=flag)
            graph.launch(stream)
            assert gpu.get(passed_on) == is_set
        with pytest.raises(ValueError, match="offsets decrease in an earlier replay"):
            check()
        check()


@pytest.mark.parametrize(("exact", "wanted"), [(False, 1), (True, 2)])
def test_backward_sums_are_in_order_or_exact(gradients, exact, wanted):
    def bags(x):
        return gpuidx.segment_reduce(x, None, indices=[[0]] * 4, exact=exact)

    def spread(x, u):
        return gpuidx.scatter(x, [0, 1, 2, 3], u, reduction="add", exact=exact)

    slopes = [1e8, 1, -1e8, 1]
    assert gradients(bags, slopes, [0]) == [[wanted]]
    assert gradients(spread, slopes, [0] * 4, [0])[1] == [wanted]


@pytest.mark.parametrize(
    "call",
    [
        lambda v: gpuidx.gather(v, [0] * 4),
        lambda v: gpuidx.at(v[None])[[0] * 4, 0].get(),
        lambda v: gpuidx.scatter(gpuidx.gather(0 * v, [0] * 4), range(4), v, exact=False),
        lambda v: gpuidx.replace_slice(gpuidx.gather(0 * v, [0] * 4), v, [0], [4]),
        lambda v: gpuidx.at(gpuidx.gather(0 * v, [0] * 4))[range(4)].max(v),
        lambda v: gpuidx.segment_reduce(v, None, indices=[[0]] * 4, reduction="min", exact=False),
        lambda v: gpuidx.segment_reduce(v, gpuidx.group(range(4), 4), indices=[0] * 4),
    ],
)
def test_backward_sums_of_reads_overwrites_and_extremes_are_exact(gradients, call):
    assert gradients(call, [1e8, 1, -1e8, 1], [5]) == [[2]]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_mean_of_more_updates_than_a_16_bit_float_can_count(gradients, dtype):
    def mean(x, u):
        return gpuidx.scatter(x, [0] * 2**17, u, reduction="mean", include_self=False)

    assert gradients(mean, [1024], [0], [1], dtype=dtype) == [[0], [1024]]


@pytest.mark.parametrize("by", [by_torch, by_jax])
@pytest.mark.parametrize(
    "dtypes",
    [
        ("float16", "float16", "float32"),
        ("bfloat16", "float32", "float32"),
        ("bfloat16", "bfloat16", "float64"),
        ("float16", "float32", "float64"),
        ("float32", "float32", "float64"),
    ],
)
def test_a_segment_that_is_folded_in_a_wider_float(by, dtypes):
    def folds(x, w):
        own = getattr(torch, dtypes[2]) if by is by_torch else dtypes[2]
        fold = partial(gpuidx.segment_reduce, x, [0, 1, 3], indices=[0, 1, 1], dtype=own)
        return fold(weights=w) + fold(reduction="max") + fold(reduction="mean")

    x, w, slopes = map(np.array, ([2, 3], [1, 2, 4], [5, 7]), dtypes)
    with jax.enable_x64():
        for_x, for_w = by(folds, slopes, x, w)
    assert_same_bits(for_x, np.array([15, 56], x.dtype))
    assert_same_bits(for_w, np.array([10, 21, 21], w.dtype))


def test_both_libraries_give_the_same_bits():
    random = np.random.default_rng(0)
    indices, offsets = random.integers(0, 9, 500, np.int32), np.int32([0, 100, 100, 500])
    x, slopes = (random.standard_normal((n, 40)).astype(ml_dtypes.bfloat16) for n in (9, 3))
    weights = random.standard_normal(500, np.float32)

    def bags(x, w):
        return gpuidx.segment_reduce(x, offsets, indices=indices, weights=w)

    for found in zip(*(by(bags, slopes, x, weights) for by in (by_torch, by_jax)), strict=True):
        assert_same_bits(*found)
