"""Programs that are pickled or copied, and programs of thousands of operators."""

import copy
import multiprocessing
import pickle

import ml_dtypes
import numpy as np
import pytest

import gpuidx
from gpuidx import graph
from gpuidx.conformance import _reference
from gpuidx.graph import Spec
from tests.graph.helpers import Compiling, exported
from tests.helpers import OPERATORS, assert_same_bits, assert_same_results, every_operator

LINE = Spec(("n",), "int64")


def pickled(program):
    return pickle.loads(pickle.dumps(program))


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy, copy.copy])
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_copy_gives_the_same_results_listing_and_source(operator, duplicate):
    def checked_copy(program):
        twin = duplicate(program)
        assert twin is not program
        assert (str(twin), twin.to_python()) == (str(program), program.to_python())
        return twin

    call = every_operator("copies")[operator]
    assert_same_results(call.run(Compiling(checked_copy, named=True)), np.asarray, call)


def test_a_program_that_has_run_on_a_gpu_is_copied_with_its_constants(gpu):
    table = np.arange(4).astype(ml_dtypes.bfloat16)
    program = graph.compile(lambda i: gpuidx.gather(table, i, mode="pad", fill_value=9), LINE)
    ids = np.array([3, -1])
    wanted = gpu.get(program(gpu.put(ids)))
    assert wanted.tolist() == [3, 9]
    assert_same_bits(gpu.get(pickled(program)(gpu.put(ids))), wanted)
    assert_same_bits(exported(pickled(program))(ids), wanted)


@pytest.mark.slow
def test_a_worker_process_runs_a_program():
    program, ids = graph.compile(lambda i: gpuidx.group(i, i.shape[0]), LINE), np.array([2, 0, 2])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        groups = pool.apply(program, (ids,))
    assert isinstance(groups, gpuidx.Groups)
    for found, wanted in zip(groups, _reference.group(ids, 3), strict=True):
        assert_same_bits(found, wanted)


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x[1:],
        lambda x: x[: x.shape[0] - 1],
        lambda x: gpuidx.gather(x[None, 1:], [0, 0, 0])[1],
    ],
    ids=["plain", "bounded by its own size", "between other operators"],
)
def test_a_deep_program_runs_prints_exports_and_pickles(step):
    def function(x):
        for _ in range(400):
            x = step(x)
        return x

    program, x = graph.compile(function, LINE), np.arange(403)
    for run in program, exported(program), pickled(program), copy.deepcopy(program):
        assert_same_bits(run(x), function(x))
    assert program.outputs[0].shape[0].startswith("size_")
    assert max(map(len, str(program).splitlines())) < 20_000


def test_long_sizes_are_equal_only_if_they_are_made_alike():
    def shortened(x, first):
        x = x[first:]
        for _ in range(200):
            x = x[1:]
        return x

    program = graph.compile(lambda x: [shortened(x, first) for first in (1, 1, 2)], LINE)
    one, same, other = program.outputs
    assert one == same != other
