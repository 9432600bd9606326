"""A replayed plan launches, byte for byte, what planning afresh would."""

import operator
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuidx._backends.cuda import choose, launch_plan, replanning, tuning
from gpuidx._backends.cuda.tracing import Tape
from gpuidx.conformance._calls import call
from gpuidx.conformance._cases import CASES
from gpuidx.conformance._rehearsal import launches_of

PLANNERS = ("copy", "gather", "scatter", "group", "segment_reduce")
AFRESH = {name: getattr(choose, name).__wrapped__.__wrapped__ for name in PLANNERS}


@contextmanager
def planning(decorate):
    with mock.patch.multiple(choose, **{name: decorate(plan) for name, plan in AFRESH.items()}):
        yield


def planned_by(decorate, made):
    """Give the launches, and the sizes of the scratch."""
    scratch_sizes = []

    def noting(plan):
        def run(*arguments):
            result = decorate(plan)(*arguments)
            scratch_sizes.append(result.scratch_sizes)
            return result

        return run

    with planning(noting):
        return launches_of(made, 0), scratch_sizes


def afresh(plan):
    return plan


def with_every_size_open(plan):
    def run(*arguments):
        _, sizes = replanning.split(arguments)
        try:
            return replanning.trace(plan, arguments, [True] * len(sizes)).plan_for(sizes)
        except (IndexError, TypeError, ValueError) as error:
            raise AssertionError("a rehearsal would take this for a refusal") from error

    return run


@pytest.mark.parametrize("part", range(4))
@pytest.mark.slow
def test_every_way_through_the_planner_can_be_traced(emulated, part):
    for name, case in list(CASES.items())[part::4]:
        if not case.needs_host:
            with tuning.override(**case.tuning):
                made = case.build()
                assert planned_by(with_every_size_open, made) == planned_by(afresh, made), name


def blank(*shape, dtype="float32"):
    return np.empty(shape, dtype)


def scatter(reduction, dtype="float32", function="scatter", **options):
    def build(count, places, width):
        shapes = {
            "scatter": ((places, width), (count,), (count, width)),
            "scatter_elements": ((places, width), (count, width), (count, width)),
        }[function]
        x, indices, updates = map(np.empty, shapes, (dtype, "int64", dtype))
        return call(function, x, indices, updates, reduction=reduction, out=x, **options)

    return build


def segments(reduction):
    def build(count, places, width):
        offsets = blank(places + 1, dtype="int32")
        return call("segment_reduce", blank(count, width), offsets, reduction=reduction)

    return build


BUILDERS = {
    "gather": lambda n, places, width: call("gather", blank(places, width), blank(n, dtype="i8")),
    "slice": lambda n, places, width: call("strided_slice", blank(n, width).T, [0], [places]),
    "group": lambda n, places, width: call("group", blank(n, dtype="i4"), places, mode="pad"),
    "add": scatter("add", mode="drop"),
    "exact mean": scatter("mean", exact=True),
    "max": scatter("max", "int8"),
    "overwrite": scatter(None, "float16"),
    "elements": scatter("add", function="scatter_elements"),
    "segment sums": segments("add"),
    "segment maxima": segments("max"),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_sizes_that_wander_across_thresholds(emulated, name):
    random, replaying = np.random.default_rng(0), {}
    for plan in AFRESH.values():
        replaying[plan] = replanning.planned(plan)
    sizes = np.array([10.0, 7, 3])
    for _ in range(400):
        sizes = np.clip(sizes + random.normal(0, [1, 1, 0.4]), 0, [21, 19, 6])
        made = BUILDERS[name](*map(int, 2**sizes))
        assert planned_by(replaying.get, made) == planned_by(afresh, made), 2**sizes


@pytest.mark.parametrize("name", BUILDERS)
def test_new_counts_are_seldom_planned(emulated, name):
    counts = np.random.default_rng(0).permutation(np.arange(9000, 16_000))[:200].tolist()
    with (
        planning(replanning.planned),
        mock.patch.object(choose, "Builder", wraps=launch_plan.Builder) as builder,
    ):
        assert all(launches_of(BUILDERS[name](n, n // 4, 64), 0) for n in counts)
    assert 2 <= builder.call_count <= 9


ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.or_, operator.and_, min, max]
STEPS = st.sampled_from(
    [
        *ARITHMETIC,
        *(lambda a, b, apply=apply: apply(b, a) for apply in ARITHMETIC),
        lambda a, b: a // b + a % b if b else -a,
        lambda a, b: (a << abs(b) % 5) - (7 >> abs(a).bit_length()),
        lambda a, b: a + len(range(b % 3)),
        lambda a, b: 1 if a == b else 2 * a if a >= b else b,
    ]
)
NUMBERS = st.lists(st.integers(-4, 4), min_size=3, max_size=3)


@given(NUMBERS, NUMBERS, st.lists(st.tuples(STEPS, st.integers(0, 4)), max_size=6))
def test_a_replay_gives_what_the_code_would_or_gives_up(traced, others, steps):
    def code(first, *rest):
        for step, operand in steps:
            first = step(first, [*rest, 0, 1, -3][operand])
        return (first,)

    tape = Tape(traced, [True, True, False])
    replay = tape.compiled(code(*tape.inputs))
    assert replay(*traced) == (code(*traced),)
    for inputs in others, [*others[:2], traced[2]]:
        assert replay(*inputs) in (None, (code(*inputs),))
