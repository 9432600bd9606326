"""onnx's own node cases, and what they leave out."""

import warnings
from functools import cache

import cupy
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from gpuidx.onnx import Backend, reference_ops
from tests.helpers import assert_same_bits
from tests.onnx.helpers import X, model_of, node

OPERATORS = {each.__name__ for each in reference_ops}


@cache
def node_cases():
    """They are made as their modules are imported, and making all operators' takes long."""
    from onnx.backend.test.case import node

    with warnings.catch_warnings(action="ignore"):
        for name in OPERATORS:
            __import__(f"{node.__name__}.{name.lower()}")
    return [c for c in node._NodeTestCases if {n.op_type for n in c.model.graph.node} <= OPERATORS]


def test_the_node_cases_cover_every_operator():
    assert {case.model.graph.node[0].op_type for case in node_cases()} == OPERATORS
    assert len(node_cases()) >= 37


def test_every_node_case(place):
    for case in node_cases():
        for inputs, (wanted,) in case.data_sets:
            assert_same_bits(Backend.prepare(case.model, place).run(inputs)[0], wanted)
            assert_same_bits(Backend.run_node(case.model.graph.node[0], inputs, place)[0], wanted)


def test_every_node_case_with_all_but_its_data_folded(place):
    for case in node_cases():
        (data, *rest), (wanted,) = case.data_sets[0]
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        for info, array in zip(model.graph.input[1:], rest, strict=True):
            model.graph.initializer.append(numpy_helper.from_array(array, info.name))
        prepared = Backend.prepare(model, place)
        assert prepared.program.outputs[0].shape == wanted.shape
        assert_same_bits(prepared.run([data])[0], wanted)


def test_every_node_case_in_the_reference_evaluator():
    for case in node_cases():
        inputs, (wanted,) = case.data_sets[0]
        feeds = {info.name: each for info, each in zip(case.model.graph.input, inputs, strict=True)}
        evaluator = ReferenceEvaluator(case.model, new_ops=reference_ops)
        assert type(evaluator.rt_nodes_[0]) in reference_ops
        assert_same_bits(evaluator.run(None, feeds)[0], wanted)


def test_constants_fold_and_named_dimensions_carry_over(place):
    nodes = [
        node("Constant", output="list", value_ints=[3, 0, 2]),
        node("Gather", "list", "one", output="index"),
        node("Gather", "x", "index", output="column", axis=2),
        node("Gather", "column", "i", axis=1),
    ]
    inputs = {"x": ("f4", ["batch", None, 4]), "i": ("i8", ["n"])}
    prepared = Backend.prepare(model_of(nodes, inputs, one=2), place)
    assert prepared.program.outputs[0].shape == ("batch", "n")
    assert [each.op for each in prepared.program.nodes] == ["strided_slice", "reshape", "gather"]
    assert prepared.run({"i": np.array([-1]), "x": X[None]})["y"].tolist() == [[10]]


def test_slice_with_its_bounds_as_attributes(place):
    model = model_of([node("Slice", "x", starts=[1], ends=[9], axes=[1])], {"x": ("f4", [3, 4])}, 9)
    assert_same_bits(Backend.run_model(model, [X], place)[0], X[:, 1:])
    evaluator = ReferenceEvaluator(model, new_ops=reference_ops)
    assert_same_bits(evaluator.run(None, {"x": X})[0], X[:, 1:])


@pytest.mark.parametrize("step", [-2, -1, 1, 3])
def test_slice_clamps_as_onnx_runtime_does(step):
    slicing, data = [node("Slice", "x", "start", "end", "", "step")], {"x": ("f4", ["n"])}
    late = model_of(slicing, {**data, "start": ("i8", [1]), "end": ("i8", [1])}, 13, step=[step])
    session, prepared = (
        onnxruntime.InferenceSession(late.SerializeToString()),
        Backend.prepare(late),
    )
    assert prepared.program is None
    for start in -(2**63), -5, -4, -1, 0, 3, 4, 2**63 - 1:
        for end in -(2**63), -6, -4, -1, 0, 4, 99:
            feeds = {"x": X[0], "start": np.array([start]), "end": np.array([end])}
            (wanted,) = session.run(None, feeds)
            early = model_of(slicing, data, 13, start=[start], end=[end], step=[step])
            assert_same_bits(prepared.run(feeds)[0], wanted)
            assert_same_bits(Backend.run_model(early, [X[0]])[0], wanted)


def test_slice_bounds_that_another_node_computes(place):
    nodes = [node("Gather", "all", "i", output="start"), node("Slice", "x", "start", "end")]
    model = model_of(nodes, {"x": ("f4", [3, 4]), "i": ("i8", [1])}, all=[2, 1], end=[3])
    assert_same_bits(Backend.run_model(model, [X, np.array([1])], place)[0], X[1:])


def cache_write(place, start, mode):
    writing = node("TensorScatter", "cache", "new", "at", axis=1, mode=mode)
    inputs = [np.zeros((1, 3), np.float32), np.float32([[1, 2]]), np.array([start])]
    return Backend.run_node(writing, inputs, place)[0].tolist()


def test_a_circular_cache_write_does_not_overflow(place):
    assert cache_write(place, 2**63 - 1, "circular") == [[0, 1, 2]]
    assert cache_write(place, -1, "circular") == [[2, 0, 1]]


@pytest.mark.parametrize("start", [-1, 2, 2**63 - 1])
def test_a_linear_cache_write_must_fit(place, start):
    with pytest.raises(
        IndexError, match=rf"TensorScatter \(node 0\): write_indices\[0\] is {start}"
    ):
        cache_write(place, start, "linear")


def test_arrays_that_are_on_the_gpu_stay_there(gpu):
    model = model_of([node("Gather", "x", "i")], {"x": ("f4", [3, 4]), "i": ("i8", [1])})
    (result,) = Backend.run_model(model, [gpu.put(X), np.array([2])], "CUDA:0")
    assert isinstance(result, cupy.ndarray)
    assert_same_bits(gpu.get(result), X[2:])


def test_strings_and_sparse_constants():
    values, places = (numpy_helper.from_array(np.array(each), "s") for each in ([1], [1]))
    nodes = [
        node("Constant", output="i", sparse_value=helper.make_sparse_tensor(values, places, [3])),
        node("Gather", "x", "i"),
    ]
    model = model_of(nodes, {"x": (object, [2])})
    assert Backend.run_model(model, [np.array(["a", "b"])])[0].tolist() == ["a", "b", "a"]


def test_another_operator_is_named_with_its_node():
    model = model_of([node("Relu", "x", name="first")], {"x": ("f4", [3])})
    assert not Backend.is_compatible(model)
    with pytest.raises(NotImplementedError, match=r"Relu \(node 'first'\) is not"):
        Backend.prepare(model)


@pytest.mark.parametrize("shape", [[3, 4], None], ids=["compiled", "node by node"])
@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([X], ValueError, "got 1 arrays"),
        ({"x": X, "j": X}, ValueError, r"inputs are \['x', 'i'\]"),
        ([X.astype(float), np.array([0])], TypeError, "x must .* float32, not float64"),
        ([X, np.array([0, 0])], ValueError, r"i must have shape \(1,\)"),
        ([X, np.array([3])], IndexError, r"indices\[0\] is 3"),
    ],
)
def test_bad_inputs(shape, inputs, error, message):
    model = model_of([node("Gather", "x", "i")], {"x": ("f4", shape), "i": ("i8", [1])})
    with pytest.raises(error, match=message):
        Backend.run_model(model, inputs)


def test_updates_are_not_broadcast():
    with pytest.raises(ValueError, match=r"updates must have shape \(2, 4\)"):
        Backend.run_node(node("ScatterND", "x", "i", "u"), [X, np.array([[0], [1]]), X[0]])


def test_devices(emulated):
    supported = [
        Backend.supports_device(name) for name in ("CPU", "CUDA", "CUDA:1", "CUDA:2", "TPU")
    ]
    assert supported == [True, True, True, False, False]
