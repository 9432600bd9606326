"""A key of several arrays costs a GPU what one array does."""

from unittest import mock

import numpy as np
import pytest

from gpuidx import at
from gpuidx._backends.cuda import choose, launch_plan, replanning, tuning
from gpuidx.conformance._calls import call
from gpuidx.conformance._cases import CASES
from gpuidx.conformance._rehearsal import launches_of
from tests.cuda.test_replanning import AFRESH, afresh, blank, planned_by
from tests.helpers import FORCING, assert_same_bits, kernels_run

SHAPE = (6, 5, 7, 8)


def numbers(shape, size=99, dtype="float32"):
    return np.random.default_rng(size).integers(size, size=shape).astype(dtype)


KEYS = {
    "alike": (numbers(40, 6, "int64"), numbers(40, 5, "int64")),
    "unlike": (numbers((9, 1), 6, "int8") - 6, numbers(4, 5, "uint64"), numbers((), 7, "int32")),
    "apart": (numbers((3, 4), 6, "int16"), slice(None, None, -2), 3, numbers(4, 8, "uint8")),
}


def put_key(gpu, key):
    return tuple(gpu.put(part) if isinstance(part, np.ndarray) else part for part in key)


def cost(gpu, work):
    before = gpu.counts
    work()
    spent = gpu.counts - before
    return spent.launches, spent.syncs, spent.allocations


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_one_launch_no_temporary_and_no_wait(emulated, key):
    host = numbers(SHAPE)
    updates = numbers(host[key].shape, 50)
    x, values = emulated.put(host), emulated.put(updates)
    selected = at(x)[put_key(emulated, key)]
    assert cost(emulated, lambda: selected.set(values, mode="drop", out=x)) == (1, 0, 0)
    assert cost(emulated, lambda: selected.add(values, exact=False, mode="drop", out=x)) == (
        1,
        0,
        0,
    )
    assert cost(emulated, lambda: selected.get(mode="drop", out=values)) == (1, 0, 0)
    host[key] = updates
    np.add.at(host, key, updates)
    assert_same_bits(emulated.get(x), host)
    assert_same_bits(emulated.get(values), host[key])


@pytest.mark.parametrize("target", ["new", "in place", "apart"])
@pytest.mark.parametrize("between", [slice(None), slice(1, 4)])
def test_raise_waits_once_and_launches_what_one_array_does(emulated, target, between):
    x, indices = emulated.put(numbers(SHAPE)), emulated.put(numbers(40, 6, "int32"))
    out = {"new": None, "in place": x, "apart": emulated.put(numbers(SHAPE))}[target]
    one, several = at(x)[indices, between], at(x)[indices, between, indices]
    for work in lambda key: key.get(), lambda key: key.set(1, out=out):
        spent = cost(emulated, lambda work=work: work(several))
        assert spent == cost(emulated, lambda work=work: work(one))
        assert spent[1] == 1


@pytest.mark.parametrize("forcing", ["few", "tables", "sorted", "passes", "wide"])
def test_each_way_to_scatter_follows_unlike_arrays(emulated, forcing):
    host, key = numbers(SHAPE, dtype="int32"), KEYS["unlike"]
    with tuning.override(**FORCING[forcing]):
        result = at(emulated.put(host))[put_key(emulated, key)].add(3, mode="drop")
    np.add.at(host, key, 3)
    assert_same_bits(emulated.get(result), host)
    assert "resolve_indices" not in kernels_run(emulated)


def test_a_bad_index_is_named_in_its_own_array_and_nothing_is_written(gpu):
    host = numbers(SHAPE)
    x, key = gpu.put(host), (np.array([[0], [1]]), slice(1, 3), np.array([2, -7, 7], np.int8))
    with pytest.raises(IndexError, match=r"indices\[2\] is 7, but axis 2 of x has size 7"):
        at(x)[put_key(gpu, key)].set(1, out=x)
    assert_same_bits(gpu.get(x), host)


def test_an_array_of_the_key_may_lie_in_out(gpu):
    host, rows = numbers((2, 3000), 3000, "int32"), np.ones(3000, np.int8)
    x, updates = gpu.put(host), numbers(3000, 2000, "int32")
    at(x)[gpu.put(rows), x[1]].set(gpu.put(updates), out=x)
    host[rows, host[1].copy()] = updates
    assert_same_bits(gpu.get(x), host)
    at(x)[gpu.put(rows), x[0, ::-1]].get(out=x[0])
    host[0] = host[rows, host[0, ::-1]]
    assert_same_bits(gpu.get(x), host)


@pytest.mark.parametrize(
    ("name", "stacked"), [("dtypes", 0), ("strides", 0), ("eight", 0), ("nine", 9), ("wide", 8)]
)
def test_only_arrays_that_cannot_be_packed_are_stacked(emulated, name, stacked):
    launches = launches_of(CASES[f"at/unlike_arrays/{name}/get/wrap"].build(), 0)
    assert [each.kernel.file for each in launches] == ["resolve_indices.cu"] * stacked + [
        "gather.cu"
    ]


@pytest.mark.parametrize(
    "columns", [lambda n: (n,), lambda n: (n // 100, 1)], ids=["alike", "outer"]
)
def test_new_counts_replay_a_plan(emulated, columns):
    replaying = {plan: replanning.planned(plan) for plan in AFRESH.values()}
    calls = [
        call("at.get", blank(50, 60, 8), blank(n, dtype="i8"), blank(*columns(n), dtype="i2"))
        for n in range(9000, 16_000, 70)
    ]
    wanted = [planned_by(afresh, made) for made in calls]
    with mock.patch.object(choose, "Builder", wraps=launch_plan.Builder) as builder:
        assert [planned_by(replaying.get, made) for made in calls] == wanted
    assert 2 <= builder.call_count <= 9
