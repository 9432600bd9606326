"""ONNX models that are deep, loosely described, malformed, or sent to other processes."""

import copy
import cProfile
import itertools
import pickle
import pstats

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from gpuidx.onnx import Backend, Evaluator, reference_ops
from tests.exact.judge import rounded_once
from tests.helpers import assert_same_bits, peak_bytes
from tests.onnx.helpers import X, model_of, node

ROWS = {"x": ("f4", [3, 4])}
KINDS = pytest.mark.parametrize("shape", [[3, 4], None], ids=["compiled", "node by node"])


@KINDS
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))])
def test_a_prepared_model_and_its_results_are_copied(place, shape, duplicate):
    model = model_of([node("Gather", "x", "i", output="0/y")], {"x": ("f4", shape)}, i=[2, 0, 1])
    prepared = Backend.prepare(model, place)
    prepared.run([X])
    twin = duplicate(prepared)
    assert str(twin.program) == str(prepared.program)
    assert_same_bits(duplicate(twin.run([X]))["0/y"], X[[2, 0, 1]])


@pytest.mark.parametrize("name", ["*", "-1", "?", "None"])
def test_a_placeholder_ties_no_dimensions(name):
    model = model_of([node("Gather", "x", "i")], {"x": ("f4", [name, name])}, i=[1])
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    assert_same_bits(Backend.run_model(model, [X])[0], wanted)


def test_a_name_ties_them():
    model = model_of([node("Gather", "x", "i")], {"x": ("f4", ["n", "n"])}, i=[1])
    with pytest.raises(ValueError, match="n is 3 on axis 0 of x, but 4 on axis 1"):
        Backend.run_model(model, [X])


def test_the_default_domain_may_be_imported_by_its_name():
    model = model_of([node("Gather", "x", "i")], ROWS, i=1)
    model.opset_import[0].domain = "ai.onnx"
    assert_same_bits(Backend.run_model(model, [X])[0], X[1])


def chain(count, op, *others, shape=("n",), **constants):
    nodes = [node(op, f"v{k}", *others, output=f"v{k + 1}") for k in range(count)]
    return model_of(nodes, {"v0": ("f4", shape)}, 18, **constants)


def slices(count, start, end, step):
    bounds = {"start": [start], "end": [end], "axis": [0], "step": [step]}
    return chain(count, "Slice", *bounds, **bounds)


DEEP = {
    "forwards": lambda count: slices(count, 1, 2**62, 1),
    "backwards": lambda count: slices(count, -2, -(2**62), -1),
    "scatters": lambda count: chain(count, "ScatterND", "i", "u", i=[[3]], u=np.float32([1])),
}


@pytest.mark.parametrize("kind", DEEP)
def test_a_deep_model_runs_as_in_onnx_runtime(kind):
    model, x = DEEP[kind](1200), np.arange(1205, dtype=np.float32)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (wanted,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run([], {"v0": x})
    assert len(wanted) >= 5
    assert_same_bits(Backend.run_model(model, [x])[0], wanted)


@pytest.mark.parametrize("kind", DEEP)
def test_the_work_of_preparing_grows_in_step_with_the_nodes(kind):
    def calls(count):
        model = DEEP[kind](count)
        with cProfile.Profile() as profile:
            Backend.prepare(model)
        return pstats.Stats(profile).total_calls

    assert calls(256) < 4.4 * calls(64)


def test_a_table_that_many_nodes_read_is_one_constant_and_is_not_compared_each_time():
    table = np.zeros(10**6, np.uint8)
    nodes = [node("Gather", "table", "i", output=f"y{k}") for k in range(20)]
    model = model_of(nodes, {"i": ("i8", [2])}, table=table)
    assert peak_bytes(lambda: Backend.prepare(model)) < 2.5 * table.nbytes


def test_node_by_node_only_what_is_still_needed_is_kept():
    prepared = Backend.prepare(chain(30, "ScatterND", "i", "u", shape=None, i=[[3]], u=X[0, :1]))
    x = np.zeros(10**5, np.float32)
    assert peak_bytes(lambda: prepared.run([x])) < 4 * x.nbytes


def tensor(name="", **fields):
    return onnx.TensorProto(name=name, **fields)


def sparse(position):
    values, places = (numpy_helper.from_array(np.array([each]), "s") for each in (1, position))
    return helper.make_sparse_tensor(values, places, [3])


MALFORMED_NODES = {
    "no value": node("Constant"),
    "two values": node("Constant", value_int=1, value_float=1.0),
    "unknown type": node("Constant", value=tensor(data_type=99, raw_data=b"1")),
    "too few values": node("Constant", value=tensor(data_type=1, dims=[3], float_data=[1])),
    "text that is not UTF-8": node("Constant", value_strings=[b"\xff"]),
    "sparse index out of range": node("Constant", sparse_value=sparse(7)),
    "unknown attribute": node("Gather", "x", "i", depth=1),
    "attribute of the wrong type": node("Gather", "x", "i", axis=0.5),
    "axis out of range": node("Gather", "x", "i", axis=2),
    "input missing": node("Gather", "x"),
    "input left out": node("Scatter", "x", "", "x"),
    "too many inputs": node("Scatter", "x", "i", "x", "x"),
    "input that nothing makes": node("Gather", "x", "nothing"),
    "no output": helper.make_node("Scatter", ["x", "i", "x"], []),
    "float indices": node("Gather", "x", "x"),
    "constant index out of range": node("Gather", "x", "bad"),
    "unknown reduction": node("ScatterND", "x", "i", "row", reduction="median"),
    "step of 0": node("Slice", "x", "i", "i", "i", "i"),
    "float bounds": node("Slice", "x", "row", "row"),
}


@KINDS
@pytest.mark.parametrize("fault", MALFORMED_NODES)
def test_a_malformed_node_is_named(fault, shape):
    culprit = copy.deepcopy(MALFORMED_NODES[fault])
    culprit.name = "culprit"
    nodes = [culprit, node("Gather", "y", "zero", output="z")]
    model = model_of(nodes, {"x": ("f4", shape)}, i=[0], zero=0, bad=[0, 0, 9], row=X[0])
    errors = IndexError, TypeError, ValueError, onnx.checker.ValidationError
    with pytest.raises(errors, match=rf"^{culprit.op_type} \(node 'culprit'\)"):
        Backend.run_model(model, [X])


def test_a_malformed_input_or_initializer_is_named():
    model = model_of([node("Gather", "x", "i")], ROWS, i=[0])
    for code in 99, 0:
        model.graph.input[0].type.tensor_type.elem_type = code
        with pytest.raises(TypeError, match=f"the input 'x': .* element type is {code}"):
            Backend.prepare(model)
    with pytest.raises(ValueError, match="the input 'x': it has 17 axes"):
        Backend.prepare(model_of([node("Gather", "x", "i")], {"x": ("f4", [1] * 17)}, i=0))
    for fields in {"data_type": 99}, {"data_type": 7, "dims": [2], "int64_data": [0]}:
        model.graph.initializer[0].CopyFrom(tensor("i", **fields))
        with pytest.raises((TypeError, ValueError), match="the initializer 'i': "):
            Backend.prepare(model)


def test_a_compiled_model_names_the_node_that_a_call_fails_in(place):
    nodes = [node("Gather", "x", "two", output="row"), node("Gather", "row", "i")]
    prepared = Backend.prepare(
        model_of(nodes, {"x": ("f4", ["n", 4]), "i": ("i8", [])}, two=2), place
    )
    with pytest.raises(IndexError, match=r"^Gather \(node 0\): gather: indices is 2"):
        prepared.run([X[:2], np.array(0)])
    with pytest.raises(IndexError, match=r"^Gather \(node 1\): gather: indices is 4"):
        prepared.run([X, np.array(4)])


def test_a_masked_input_is_refused(place):
    with pytest.raises(TypeError, match="x is a masked array"):
        Backend.run_node(node("Gather", "x", "i"), [np.ma.array(X), np.array(0)], place)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e8m0fnu", "int4", "float4_e2m1fn"])
def test_a_cache_of_narrow_numbers(place, dtype):
    cache, new = (np.array(each).astype(dtype) for each in ([[1, 1, 1]], [[2, 4]]))
    writing, wanted = node("TensorScatter", "cache", "new", "at", axis=1), np.array([[1, 2, 4]])
    compiled = model_of([writing], {"new": (new.dtype, [1, 2])}, cache=cache, at=[1])
    assert_same_bits(Backend.run_model(compiled, [new], place)[0], wanted.astype(dtype))
    (result,) = Backend.run_node(writing, [cache, new, np.array([1])], place)
    assert_same_bits(result, wanted.astype(dtype))


def test_the_evaluator_reaches_local_functions_and_subgraphs():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "own": 1]>
        main (float16[1] x, int64[n] i, float16[n] u, bool c) => (float16[1] y) {
            y = own.outer(x, i, u, c)
        }
        <domain: "own", opset_import: ["": 18]>
        inner <how> (x, i, u) => (y) { y = ScatterElements<reduction: string = @how>(x, i, u) }
        <domain: "own", opset_import: ["": 18, "own": 1]>
        outer (x, i, u, c) => (y) {
            once = own.inner<how = "add">(x, i, u)
            y = If(c) <
                then_branch = yes () => (float16[1] z) {
                    z = ScatterElements<reduction = "add">(once, i, u)
                },
                else_branch = no () => (float16[1] z) { z = Identity(once) }
            >
        }""")
    # onnx's own operator rounds each sum to float16, and so stays at 2048.
    feeds = {"x": np.float16([2048]), "i": np.zeros(4, int), "u": np.ones(4, np.float16)}
    for condition, wanted in (False, 2052), (True, 2056):
        assert Evaluator(model).run(None, {**feeds, "c": np.array(condition)})[0] == [wanted]


@pytest.mark.parametrize("dtype", [object, "U1", "T"])
@pytest.mark.parametrize(("op", "indices"), [("ScatterElements", [1]), ("ScatterND", [[1]])])
def test_strings_of_any_numpy_type_meet_in_the_evaluator(op, indices, dtype):
    nodes = [node("Constant", output="u", value_strings=["long"]), node(op, "x", "i", "u")]
    evaluator = ReferenceEvaluator(
        model_of(nodes, {"x": (object, [2])}, i=indices), new_ops=reference_ops
    )
    assert evaluator.run(None, {"x": np.array(["a", "b"], dtype)})[0].tolist() == ["a", "long"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("op", ["ScatterElements", "ScatterND"])
def test_a_mean_is_the_true_one_even_beside_an_infinity(place, op, dtype):
    top = float(ml_dtypes.finfo(dtype).max)
    values = [top, -top, np.inf, -np.inf, np.nan, 0.0, -0.0, 0.1]
    x, *updates = groups = np.array(list(itertools.product(values, repeat=3)), dtype).T
    indices, updates = np.tile(np.arange(len(x)), 2), np.concatenate(updates)
    wanted = rounded_once(groups, "mean")
    feeds = {"x": x, "i": indices[:, None] if op == "ScatterND" else indices, "u": updates}
    mean = node(op, *feeds, reduction="mean")
    model = model_of([mean], {name: (each.dtype, each.shape) for name, each in feeds.items()}, 29)
    assert_same_bits(Backend.run_node(mean, feeds, place)[0], wanted)
    assert_same_bits(Backend.run_model(model, feeds, place)[0], wanted)


@pytest.mark.parametrize("op", ["ScatterElements", "ScatterND"])
def test_the_mean_of_large_integers_does_not_wrap(place, op):
    x, indices = np.array([17 * 10**17, -1]), np.array([0] * 5 + [1])
    updates = np.array([17 * 10**17] * 5 + [-2])
    feeds = {"x": x, "i": indices[:, None] if op == "ScatterND" else indices, "u": updates}
    mean = node(op, *feeds, reduction="mean")
    model = model_of([mean], {name: (each.dtype, each.shape) for name, each in feeds.items()}, 29)
    assert_same_bits(Backend.run_node(mean, feeds, place)[0], [17 * 10**17, -2])
    assert_same_bits(Backend.run_model(model, feeds, place)[0], [17 * 10**17, -2])


def test_an_empty_file_is_named():
    with pytest.raises(ValueError, match="no outputs; its file may be empty"):
        Backend.prepare(onnx.load_from_string(b""))
