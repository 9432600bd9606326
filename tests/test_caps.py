"""What shapes alone can refuse is refused at once, under a cap on memory and time."""

import json
import resource
import signal
import sys
from functools import cache, partial, reduce
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from onnx import helper, numpy_helper

import gpuidx
from gpuidx import at, graph
from gpuidx.onnx import Backend
from tests.helpers import run_python
from tests.onnx.helpers import model_of, node

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")

SPARE_BYTES, SECONDS = 2**27, 3
HUGE = 2**40


def vast(value, *shape):
    return np.broadcast_to(value, shape)


def holding_itself():
    (listed := []).append(listed)
    return listed


def nested(item, depth):
    """It has 100**depth items, and takes no memory."""
    return reduce(lambda inner, _: [inner] * 100, range(depth), item)


def prepared(nodes, inputs, **constants):
    return Backend.prepare(model_of(nodes, inputs, **constants))


def sparse(shape):
    values, places = (numpy_helper.from_array(np.array(each), "s") for each in ([1], [0]))
    return node(
        "Constant", output="s", sparse_value=helper.make_sparse_tensor(values, places, shape)
    )


def cache_model(cache, update, *starts):
    inputs = {"cache": ("f4", cache), "update": ("f4", update)}
    constants = {"starts": starts} if starts else {}
    return prepared([node("TensorScatter", *inputs, *constants)], inputs, **constants)


def second_node_fails(x_shape):
    nodes = [node("Gather", "x", "i", output="rows"), node("GatherElements", "rows", "j")]
    inputs = {"x": ("f8", x_shape), "i": ("i8", ["i"]), "j": ("i8", ["j", "k"])}
    return prepared(nodes, inputs).run([X, vast(0, HUGE), vast(0, 1, 9)])


X, WIDE, ROWS = np.zeros((3, 3)), vast(0.0, HUGE, 3), np.zeros(40_000, int)
LAZY = da.from_array(X)
OUTER, TOO_MANY = (ROWS[:, None], ROWS), (vast(0, 50_000, 1), vast(0, 50_000))
MASK = vast(True, HUGE)
FOLDED = node("Gather", "table", "ids", output="rows")
BIG_CONSTANTS = {"table": np.zeros((1, 2**15)), "ids": np.zeros(2**15, int)}

REFUSED = {
    "too many indices": (lambda: at(X)[TOO_MANY].add(1), "the limit is"),
    "too many indices, on Dask": (lambda: at(LAZY)[TOO_MANY].add(1), "the limit is"),
    "too many indices, in a program": (
        lambda: graph.compile(lambda x: at(x)[TOO_MANY].add(1), graph.Spec((3, 3), "f8")),
        "the limit is",
    ),
    "a constant of a program": (
        lambda: graph.compile(lambda x: at(x)[vast(0, HUGE)].add(1), graph.Spec((3, 3), "f8")),
        "the limit is",
    ),
    "too many in ranges": (lambda: at(X)[range(HUGE), range(HUGE)].set(1), "the limit is"),
    "updates": (lambda: at(X)[OUTER].add(np.ones(2)), "must broadcast"),
    "updates, on Dask": (lambda: at(LAZY)[OUTER].add(np.ones(2)), "must broadcast"),
    "the dtype of updates": (lambda: at(X)[OUTER].set(np.ones(1, complex)), "never cast"),
    "the shape of out": (lambda: at(X)[OUTER].get(out=X), "out must have shape"),
    "the dtype of out": (lambda: at(X)[OUTER].set(1, out=X.astype("f4")), "out must have the"),
    "an out that repeats": (lambda: at(X)[OUTER].set(1, out=vast(0.0, 3, 3)), "out"),
    "a fill": (lambda: at(X)[OUTER].get(fill_value="a"), "fill_value"),
    "an option": (lambda: at(X)[OUTER].add(1, include_self="no"), "include_self"),
    "an int": (lambda: at(X[..., None])[(*OUTER, 1)].get(), "valid indices"),
    "arrays that do not broadcast": (lambda: at(X)[vast(0, HUGE), [0, 1]].get(), "broadcast"),
    "a key that holds itself": (lambda: at(X)[holding_itself()].get(), "axes"),
    "a key that holds itself later": (lambda: at(X)[[[0], holding_itself()]].get(), "axes"),
    "a mask": (lambda: at(X)[MASK].get(), "a mask has extent"),
    "a mask, for a scalar": (lambda: at(X)[MASK].set(1), "a mask has extent"),
    "a mask, on Dask": (lambda: at(LAZY)[MASK].get(), "a mask has extent"),
    "a second mask": (lambda: at(WIDE)[MASK, np.ones(2, bool)].get(), "a mask has extent"),
    "a listed mask": (lambda: at(X[None, None])[nested([True] * 10**5, 3)].get(), "a mask has"),
    "updates, through a mask": (lambda: at(WIDE)[MASK].set(np.ones(2)), "must broadcast"),
    "too many in a mask": (lambda: at(WIDE)[MASK].set(1), "the limit is"),
    "nested indices": (lambda: gpuidx.scatter(X, nested(0, 6), 1), "the limit is"),
    "nested indices, wrapped": (lambda: at(X)[nested(0, 6)].set(1, mode="wrap"), "the limit is"),
    "nested indices, on Dask": (lambda: gpuidx.scatter(LAZY, nested(0, 6), 1), "the limit is"),
    "nested updates": (lambda: gpuidx.scatter(X, 0, nested(1.0, 6)), "must broadcast"),
    "narrower updates": (lambda: at(X)[0].set([vast(True, HUGE)]), "must broadcast"),
    "out, beside a range": (lambda: gpuidx.gather(X, range(HUGE), out=X), "out must have shape"),
    "bounds": (lambda: gpuidx.strided_slice(X, range(HUGE), range(HUGE)), "starts"),
    "bounds in an array": (lambda: gpuidx.strided_slice(X, vast(0, HUGE), [1]), "starts"),
    "group": (lambda: gpuidx.group(range(HUGE), 3), "the limit is"),
    "weights": (
        lambda: gpuidx.segment_reduce(X, None, indices=vast(0, HUGE, 2), weights=X),
        "weights must have",
    ),
    "offsets": (lambda: gpuidx.segment_reduce(X, range(HUGE), out=X), "out must have shape"),
    "out, beside Groups": (
        lambda: gpuidx.segment_reduce(
            X, gpuidx.Groups(vast(0, HUGE), [0]), indices=vast(0, HUGE), out=X
        ),
        "out must have shape",
    ),
    "ONNX: bounds": (
        lambda: Backend.run_node(node("Slice", "x", "b", "b"), {"x": X, "b": vast(0, HUGE)}),
        "starts",
    ),
    "ONNX: an update": (lambda: cache_model([HUGE, 2, 1], [HUGE, 3, 1]), "must have shape"),
    "ONNX: a later node": (lambda: second_node_fails(["n", "m"]), "node 1"),
    "ONNX: a later node, one by one": (lambda: second_node_fails(None), "node 1"),
    "ONNX: wiring, after constants": (
        lambda: prepared([FOLDED, node("Gather", "rows", "typo")], {}, **BIG_CONSTANTS),
        "typo",
    ),
    "ONNX: an axis, after constants": (
        lambda: prepared([FOLDED, node("Gather", "rows", "ids", axis=2)], {}, **BIG_CONSTANTS),
        "axis 2",
    ),
    "ONNX: a sparse constant's axes": (lambda: prepared([sparse([4] * 17)], {}), "17 axes"),
}

PREPARED = {
    "a large cache": partial(cache_model, [2**15, 2**15, 1], [2**15, 2**15, 1]),
    "a large batch": partial(cache_model, [HUGE, 2, 1], [HUGE, 1, 1]),
    "a long update": partial(cache_model, [2, HUGE, 1], [2, HUGE - 1, 1], 0, 1),
}


def print_outcomes():
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_BYTES,) * 2)
    calls = {name: work for name, (work, _) in REFUSED.items()} | PREPARED
    for name, work in (calls | {"control": lambda: np.ones(SPARE_BYTES)}).items():
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)  # whose signal ends the process
        try:
            work()
            outcome = "None", ""
        except Exception as error:
            outcome = type(error).__name__, str(error)
        print(json.dumps([name, outcome]), flush=True)


@cache
def outcomes():
    code = "from tests.test_caps import print_outcomes; print_outcomes()"
    lines = run_python(code, GPUIDX_NUM_THREADS="1").splitlines()
    return dict(map(json.loads, lines))


def outcome_of(name):
    assert name in outcomes(), f"the call after {list(outcomes())[-1:]} ran out of time"
    return outcomes()[name]


@pytest.mark.parametrize("name", REFUSED)
def test_a_call_is_refused_by_its_shapes(name):
    error, message = outcome_of(name)
    assert error in ("IndexError", "TypeError", "ValueError"), message
    assert REFUSED[name][1] in message


@pytest.mark.parametrize("name", PREPARED)
def test_declared_sizes_take_no_memory(name):
    assert outcome_of(name) == ["None", ""]


def test_the_cap_holds():
    assert outcome_of("control")[0] == "MemoryError"
