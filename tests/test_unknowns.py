"""A mode or operator that a layer has not been taught must fail there, not pass for another."""

import dataclasses
from unittest import mock

import numpy as np
import pytest

import gpuidx
from gpuidx import graph
from gpuidx._ops.eager import perform
from gpuidx._ops.gathers import Gather
from gpuidx._rules import shapes
from gpuidx._rules.modes import MODES, ParsedMode
from gpuidx.conformance._calls import call
from tests.helpers import assert_same_bits, in_dask

X, INDICES = np.arange(4.0), np.array([1, 9])
SPECS = graph.Spec((4,), "float64"), graph.Spec((2,), "int64")


@pytest.fixture
def reflect():
    with mock.patch.dict(MODES, reflect=ParsedMode("reflect", True, "reflect")):
        yield "reflect"


@pytest.mark.parametrize("function", ["gather", "scatter"])
def test_a_device_refuses_a_meaning_that_it_does_not_know(device, reflect, function):
    updates = [1.0] * (function == "scatter")
    with pytest.raises(
        (AssertionError, NotImplementedError, KeyError, ValueError), match="reflect"
    ):
        device.perform(call(function, X, INDICES, *updates, mode=reflect))


def test_exported_source_refuses_it_too(reflect):
    program, module = graph.compile(lambda x, i: gpuidx.gather(x, i, mode=reflect), *SPECS), {}
    exec(program.to_python(), module)
    with pytest.raises(KeyError, match="reflect"):
        module["run"](X, INDICES)


@dataclasses.dataclass(eq=False)
class Planted(Gather):
    pass


def planted(x, indices):
    return perform("planted", Planted.checked, None, x, indices, shapes.ELEMENTS, (0,), "drop", 0)


def test_a_program_runs_a_new_primitive_but_export_and_dask_refuse_it():
    program = graph.compile(planted, *SPECS)
    assert_same_bits(program(X, INDICES), [1.0, 0.0])
    with pytest.raises(KeyError, match="Planted"):
        program.to_python()
    with pytest.raises(TypeError, match="planted: Dask arrays are not supported"):
        planted(in_dask(X), INDICES)
