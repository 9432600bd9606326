"""Compiled and exported programs against the shared cases, and against the eager calls."""

import math
import random
from unittest import mock

import numpy as np
import pytest

import gpuidx
from gpuidx import graph
from gpuidx.conformance import _devices
from gpuidx.conformance._calls import observe
from gpuidx.conformance._cases import CASES
from gpuidx.conformance._verdicts import stored_digests
from tests.graph.helpers import Compiling, exported
from tests.helpers import assert_same_bits

SMALL = [case for case in CASES.values() if not case.name.startswith(("large/", "size/"))]


def differing(cases, perform):
    outcomes = ((case.name, observe(case.build(), perform)) for case in cases)
    return {name: o.error for name, o in outcomes if o.digest() != stored_digests()[name]}


def is_for_programs(case):
    """A program words its own errors about arrays, and may find them when it is compiled."""
    if case.name.startswith("error/"):
        return case.name.startswith("error/range/")
    # It counts no mask, and cannot take a multiple of a named size from an int.
    is_counted = "mask" in case.name and not case.name.endswith("at/mask/set_scalar/raise")
    return (
        not (is_counted and case.name.removeprefix("default/").startswith("at/"))
        and "huge_ints" not in case.name
    )


@pytest.mark.parametrize("named", [False, True], ids=["whole", "named"])
@pytest.mark.slow
def test_each_case_as_a_program(device, named):
    cases = [case for case in SMALL if is_for_programs(case)]
    if device.name != "cpu":
        cases = [case for case in cases if not case.needs_host][named::7]
    with mock.patch.object(_devices, "gpuidx", Compiling(named=named)):
        assert differing(cases, device.perform) == {}


@pytest.mark.slow
def test_each_case_as_exported_source():
    cases = [case for case in SMALL if is_for_programs(case) and "out" not in case.build().kwargs]
    compiling = Compiling(exported, named=True)
    assert differing(cases, lambda call: call.run(compiling)) == {}


class RandomFunction:
    """Draws each step from the shapes of its first, eager run. Every value is used."""

    def __init__(self, seed):
        self._random, self._steps = random.Random(seed), []
        self._also_returned = self._random.randrange(12)

    def __call__(self, *inputs):
        values = list(inputs[:2])
        for number in range(6):
            if number == len(self._steps):
                self._steps.append(self._draw(values))
            values.append(self._steps[number](values, inputs[2]))
        read = {step.source for step in self._steps}
        return [
            value for i, value in enumerate(values) if i not in read or i % 5 == self._also_returned
        ]

    def _draw(self, values):
        draw = self._random
        source = draw.choice([len(values) - 1, len(values) - 1, draw.randrange(len(values))])
        shape = values[source].shape
        kinds = [self._subscript, self._subscript, self._assignment]
        kinds += [self._constant_gather, self._constant_gather, self._gather, self._scatter] * bool(
            shape
        )
        run = draw.choice(kinds)(shape)

        def step(values, indices):
            return run(values[source], indices)

        step.source = source
        return step

    def _index(self, size):
        return (
            self._random.randint(-size, size - 1) if size and self._random.random() < 0.98 else size
        )

    def _key(self, shape):
        draw, key = self._random, []
        for size in shape[: draw.randint(0, len(shape))]:
            bounds = (
                draw.choice([None, None, draw.randint(-size - 1, size + 1)]) for _ in range(2)
            )
            part = slice(*bounds, draw.choice([None, 1, 2, -1, -2]))
            key += [None] * (draw.random() < 0.2) + [
                self._index(size) if size and draw.random() < 0.3 else part
            ]
        return (*key, ...)

    def _subscript(self, shape):
        key = self._key(shape)
        return lambda x, indices: x[key]

    def _assignment(self, shape):
        key, reads_itself = self._key(shape), self._random.random() < 0.5

        def run(x, indices):
            y = gpuidx.strided_slice(x, [], [])
            part = y[key]
            y[key] = part[(slice(None, None, -1),) * part.ndim] if reads_itself else -1.5
            return y

        return run

    def _constant_gather(self, shape):
        draw = self._random
        axis = draw.randrange(len(shape))
        first, step = self._index(shape[axis]), draw.choice([1, -1, 2, 0])
        listed = [first + step * i for i in range(draw.randint(1, 3))]
        if draw.random() < 0.9:
            listed = [i for i in listed if -shape[axis] <= i < shape[axis]] or [first]
        constant = draw.choice([first, listed, np.array([listed])])
        options = {
            "axis": np.array([axis]),
            "mode": draw.choice(["raise", "raise", "drop", "pad"] if shape[axis] else ["drop"]),
        }
        return lambda x, indices: gpuidx.gather(x, constant, **options, fill_value=7)

    def _gather(self, shape):
        axis, mode = (
            self._random.randrange(len(shape)),
            self._random.choice(["raise", "drop", "pad"]),
        )
        return lambda x, indices: gpuidx.gather(x, indices, axis=axis, mode=mode)

    def _scatter(self, shape):
        reduction, reads_itself = (
            self._random.choice([None, "add", "max"]),
            self._random.random() < 0.5,
        )

        def run(x, indices):
            updates = x[:1] if reads_itself else 0.1
            return gpuidx.scatter(x, indices, updates, reduction=reduction, mode="drop")

        return run


def outcome(run, *inputs):
    try:
        return [np.array(result) for result in run(*inputs)]
    except (IndexError, ValueError):
        return "refused"


def assert_same_outcome(actual, wanted):
    assert isinstance(actual, str) == isinstance(wanted, str), (actual, wanted)
    for result, right in zip(actual, wanted, strict=True) if isinstance(wanted, list) else ():
        assert_same_bits(result, right)


def inputs_of(n, m):
    values = np.arange(1, 1 + 4 * n * m + 5 * n, dtype=np.float32) / 7
    return (
        values[: 4 * n * m].reshape(n, 4, m),
        values[4 * n * m :].reshape(5, n),
        np.array([1, -1, 1]),
    )


def random_programs(seeds):
    for seed in seeds:
        function = RandomFunction(seed)
        if outcome(function, *inputs_of(5, 3)) != "refused":
            specs = [graph.Spec(shape, "float32") for shape in (("n", 4, "m"), (5, "n"))]
            yield function, graph.compile(function, *specs, graph.Spec((3,), "int64"))


def test_random_programs_give_what_their_eager_calls_do():
    seen, refusals = set(), 0
    for function, program in random_programs(range(400)):
        run = exported(program)
        seen.update((node.op, node.in_place) for node in program.nodes)
        for sizes in (5, 3), (7, 6), (2, 1), (0, 3):
            wanted = outcome(function, *inputs_of(*sizes))
            refusals += wanted == "refused"
            assert_same_outcome(outcome(program, *inputs_of(*sizes)), wanted)
            assert_same_outcome(outcome(run, *inputs_of(*sizes)), wanted)
            for spec, result in zip(
                program.outputs, wanted if wanted != "refused" else (), strict=False
            ):
                names = {"n": sizes[0], "m": sizes[1], "ceil": math.ceil}
                assert tuple(eval(str(extent), names) for extent in spec.shape) == result.shape
    assert refusals > 100
    assert {("scatter", True), ("replace_slice", True), ("reshape", False)} <= seen


def test_random_programs_on_a_gpu_and_into_buffers(gpu):
    for function, program in random_programs(range(60)):
        inputs = [gpu.put(array) for array in inputs_of(5, 3)]
        wanted = outcome(function, *inputs_of(5, 3))
        assert_same_outcome([gpu.get(result) for result in program(*inputs)], wanted)
        # An input serves as a buffer wherever it fits, though other results still need it.
        spare = {array.shape: array for array in inputs[:2]}
        outs = [
            spare.pop(w.shape) if w.shape in spare else gpu.put(np.zeros_like(w)) for w in wanted
        ]
        assert all(a is b for a, b in zip(program(*inputs, out=outs), outs, strict=True))
        assert_same_outcome([gpu.get(out) for out in outs], wanted)
