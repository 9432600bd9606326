"""Shapes, rewrites, calls, export and errors of compiled programs."""

import cupy
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import gpuidx
from gpuidx import graph
from gpuidx.graph import Spec
from tests.graph.helpers import exported, ops
from tests.helpers import assert_same_bits, peak_bytes

ROWS, IDS = Spec(("n", 6), "float32"), Spec(("k",), "int64")
X = np.arange(30, dtype=np.float32).reshape(5, 6)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, i: gpuidx.gather(x, i[None], axis=1), ("n", 1, "k")),
        (lambda x, i: gpuidx.gather(x, [1], axis=1), ("n", 1)),
        (lambda x, i: x[1:, ::4], ("max(n - 1, 0)", 2)),
        (lambda x, i: x[::2], ("ceil(n / 2)", 6)),
        (lambda x, i: x[-3:], ("min(n, 3)", 6)),
        (lambda x, i: x[::-1, None, 0], ("n", 1)),
        (lambda x, i: x[: i.shape[0] + 1], ("len(range(n)[:k + 1])", 6)),
        (lambda x, i: gpuidx.group(i, x.shape[0]).offsets, ("n + 1",)),
        (lambda x, i: gpuidx.segment_reduce(x, gpuidx.group(i, x.shape[0]).offsets), ("n", 6)),
        (lambda x, i: gpuidx.take_along_axis(x, i[:, None]), ("broadcast(n, k)", 1)),
        (lambda x, i: gpuidx.strided_slice(X, [0], [x.shape[0]]), ("len(range(5)[0:n])", 6)),
    ],
)
def test_shapes_are_known_with_no_data(function, shape):
    program, inputs = graph.compile(function, ROWS, IDS), (X[:3], np.array([2, 0, 2]))
    assert program.outputs[0].shape == shape
    assert_same_bits(program(*inputs), function(*inputs))
    assert_same_bits(exported(program)(*inputs), function(*inputs))


def with_dead_code(x, i):
    gpuidx.gather(x, [99, 0, 99], axis=1)
    return gpuidx.gather(x, i)


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x, i: gpuidx.gather(gpuidx.gather(X, [4, 0, 1]), i), ["gather"]),
        (lambda x, i: gpuidx.gather(x, -1), ["strided_slice", "reshape"]),
        (lambda x, i: gpuidx.gather(x, [-2]), ["strided_slice"]),
        (lambda x, i: gpuidx.gather(x, [4, 2, 0]), ["strided_slice"]),
        (lambda x, i: gpuidx.gather(x, [-3, -2, -1], axis=np.array([0])), ["strided_slice"]),
        (lambda x, i: gpuidx.gather(x, [-1, 4], axis=1, mode="drop"), ["strided_slice"]),
        (lambda x, i: gpuidx.gather(x, [-1, 0]), ["gather"]),
        (lambda x, i: gpuidx.gather(x, [0, 1], mode="drop"), ["gather"]),
        (lambda x, i: gpuidx.gather(x, [-1], axis=1, mode="pad"), ["gather"]),
        (lambda x, i: x[1:][::-2, 1:][:, ::2], ["strided_slice"]),
        (lambda x, i: x[None, 1][:, 2:][0, 1], ["strided_slice", "reshape"]),
        (lambda x, i: x, ["strided_slice"]),
        (with_dead_code, ["gather"]),
    ],
)
def test_rewrites(function, wanted):
    program = graph.compile(function, ROWS, IDS)
    assert ops(program) == wanted
    result = program(X, np.array([1]))
    assert not np.shares_memory(result, X)
    assert_same_bits(result, X[[1]] if function is with_dead_code else function(X, np.array([1])))


def test_writes_to_an_intermediate_are_in_place_unless_it_is_read_later():
    def function(x, i):
        first = gpuidx.scatter(x, i, 1)
        second = gpuidx.scatter(first, i, 2, reduction="add")
        part = gpuidx.strided_slice(second, [0], [2])
        return gpuidx.scatter(second, i, 3), gpuidx.gather(part, i)

    program = graph.compile(function, ROWS, IDS)
    assert [node.in_place for node in program.nodes if node.op == "scatter"] == [False, True, False]
    for result, wanted in zip(program(X, np.array([1])), function(X, np.array([1])), strict=True):
        assert_same_bits(result, wanted)


def two_caches(mode):
    def write(keys, values, i):
        return [gpuidx.scatter(cache, i, 1, mode=mode) for cache in (keys, values)]

    return graph.compile(write, ROWS, Spec(("m", 6), "float32"), IDS)


def test_out_on_an_input_works_in_place():
    program, caches = two_caches("pad"), [np.zeros((10**5, 6), np.float32) for _ in range(2)]
    assert peak_bytes(lambda: program(*caches, np.array([3]), out=caches)) < caches[0].nbytes / 10
    assert [cache.sum() for cache in caches] == [6, 6]


def test_a_call_that_raises_has_written_no_buffer():
    caches = [np.zeros((9, 6), np.float32), np.zeros((2, 6), np.float32)]
    with pytest.raises(IndexError, match=r"program: scatter: indices\[0\] is 3"):
        two_caches("raise")(*caches, np.array([3]), out=caches)
    assert not caches[0].any()


def test_constants_are_copied_when_they_are_used():
    table = X.copy()

    def function(i):
        before = gpuidx.gather(table, i)
        table[...] = 1
        return before, gpuidx.gather(table, i), gpuidx.gather(table, i[::-1])

    program = graph.compile(function, IDS)
    table[...] = 2
    assert [result.sum() for result in program(np.array([0]))] == [15, 6, 6]
    assert str(program).count("constant") == 2


def test_constants_move_once_and_a_call_can_be_captured(gpu):
    program = graph.compile(lambda i: gpuidx.gather(X, i, mode="pad")[:, ::2], IDS)
    ids, out = gpu.put(np.array([4, -1])), gpu.put(np.zeros((2, 3), np.float32))
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="make one before capturing"):
            program(ids)
        stream.end_capture()
        program(ids, out=out)
        stream.begin_capture()
        program(ids, out=out)
        with pytest.raises(RuntimeError, match="mode='raise'"):
            graph.compile(lambda i: gpuidx.gather(i[1:], i), IDS)(ids)
        captured = stream.end_capture()
        gpu.write(ids, np.array([0, 1]))
        captured.launch(stream)
    assert_same_bits(gpu.get(out), X[:2, ::2])


def test_each_device_gets_its_own_constants(emulated):
    program = graph.compile(lambda i: gpuidx.gather(X, i, mode="drop"), IDS)
    for device in 0, 1, 0:
        with cupy.cuda.Device(device):
            ids = emulated.put(np.array([3]))
        before = emulated.counts
        assert_same_bits(emulated.get(program(ids)), X[[3]])
    assert ((emulated.counts - before).allocations, (emulated.counts - before).syncs) == (1, 0)


def test_other_libraries_arrays():
    table = X.astype(ml_dtypes.bfloat16)
    program = graph.compile(
        lambda i: gpuidx.gather(table, i, mode="pad", fill_value=2), Spec([2], "i4")
    )
    ids, wanted = torch.tensor([1, -1], dtype=torch.int32), [X[1].tolist(), [2] * 6]
    assert program(ids).dtype == torch.bfloat16
    assert program(ids, out=torch.zeros(2, 6, dtype=torch.bfloat16)).tolist() == wanted
    assert program(jnp.array([1, -1])).tolist() == wanted
    with pytest.raises(TypeError, match="64-bit types are off"):
        graph.compile(lambda i: gpuidx.gather(np.ones(2), i), Spec([2], "i4"))(jnp.array([1, 0]))


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ((X,), TypeError, r"takes 2 inputs \(x, i\); got 1"),
        ((X, [[0]]), TypeError, "i must be an array, not list"),
        (
            (X.astype(float), np.zeros((5, 1), int)),
            TypeError,
            "x must have dtype float32, not float64",
        ),
        (
            (X.T, np.zeros((6, 1), int)),
            ValueError,
            r"x must have shape \(n, 6\); its shape is \(6, 5\)",
        ),
        ((X, np.zeros((4, 1), int)), ValueError, "n is 5 on axis 0 of x, but 4 on axis 0 of i"),
        ((X[:2], np.zeros((2, 1), int)), IndexError, r"index is 2, .* n is 2 \(axis 0 of x\)"),
        ((X, np.zeros((5, 7), int)), ValueError, r"longer than x .* k is 7 \(axis 1 of i\)"),
    ],
)
def test_what_only_a_call_can_show(inputs, error, message):
    program = graph.compile(
        lambda x, i: (x[2], gpuidx.gather_elements(x, i)), ROWS, Spec(("n", "k"), "int64")
    )
    with pytest.raises(error, match=f"^program: .*{message}"):
        program(*inputs)
    with pytest.raises(error):
        exported(program)(*inputs)


def uses_a_stale_slice(x, i):
    y = x.copy()
    part = y[1:][0]
    y[0] = 1
    return part


def assigns(target):
    def function(x, i):
        target(x)[0] = x[1]
        return x

    return function


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, i: x if i[0] else x[1:], TypeError, "cannot be branched on"),
        (lambda x, i: x if x.shape[0] == 1 else i, TypeError, "the size n is known only when"),
        (lambda x, i: [x[k] for k in range(len(x))], TypeError, "the size n is known only when"),
        (lambda x, i: x + 1, TypeError, "arithmetic and comparisons cannot be traced"),
        (lambda x, i: np.sum(x), TypeError, "passed to NumPy"),
        (lambda x, i: X[i], TypeError, "passed to NumPy"),
        (lambda x, i: x.T, AttributeError, "`.T` cannot be traced"),
        (lambda x, i: x[i], TypeError, r"use gpuidx.at\(x\)\[key\]"),
        (lambda x, i: x[:, 6], IndexError, "an index is 6"),
        (lambda x, i: x[0, 0, 0], IndexError, "names 3 axes"),
        (lambda x, i: x[:: x.shape[0]], TypeError, "the size n"),
        (lambda x, i: gpuidx.gather(x, [0, 9, 1], axis=1), IndexError, r"indices\[1\] is 9"),
        (lambda x, i: gpuidx.gather(x, i, axis=2), IndexError, "gather: axis 2 is out of range"),
        (lambda x, i: gpuidx.gather(x, x), TypeError, "integer dtype"),
        (lambda x, i: gpuidx.gather_nd(x, i), ValueError, "must be a whole number"),
        (lambda x, i: gpuidx.scatter(x, i, x[:, :2]), ValueError, "must broadcast"),
        (lambda x, i: gpuidx.scatter(x, i, i), TypeError, "arrays are never cast"),
        (lambda x, i: gpuidx.scatter(x, i, 1, out=x), TypeError, "not an input"),
        (lambda x, i: gpuidx.strided_slice(x, i, i), TypeError, "starts must be a list"),
        (lambda x, i: None, TypeError, "must be an array, not NoneType"),
        (lambda x: x, TypeError, "one Spec for each input"),
        (uses_a_stale_slice, ValueError, "used after an assignment"),
        (assigns(lambda x: x), TypeError, "not an input"),
        (assigns(lambda x: x.copy()[1:]), TypeError, "is a view of another array"),
    ],
)
def test_what_compiling_refuses(function, error, message):
    with pytest.raises(error, match=message):
        graph.compile(function, ROWS, IDS)


def test_a_traced_value_is_refused_after_its_function():
    kept = []
    graph.compile(lambda x: kept.append(x) or x, ROWS)
    with pytest.raises(ValueError, match="outside the function"):
        gpuidx.gather(kept[0], 0)


@pytest.mark.parametrize("shape", ["n", (-1,), (1.5,), ("",), (None,), (1,) * 17])
def test_a_bad_spec(shape):
    with pytest.raises((TypeError, ValueError), match=r"^Spec: "):
        Spec(shape, "float32")


@pytest.mark.parametrize("text", ["'\"\n)\nraise SystemExit #", "\\", "\0é\ud800", "np", "lambda"])
@pytest.mark.parametrize("dtype", [str, object, "record"])
def test_the_users_text_stays_data_in_exported_source(text, dtype):
    table = np.zeros(2, [(text, "i2")]) if dtype == "record" else np.array([text, "b"], dtype)

    def function(np, _sizes):
        return gpuidx.gather(table, np[: np.shape[0] - 1]), _sizes

    program, ids = graph.compile(function, Spec((text,), int), Spec((), int)), np.array([0, 1, 0])
    result, _ = exported(program)(ids, np.array(3))
    assert (result.dtype, result.tolist()) == (table.dtype, table.tolist())


def test_export_refuses_strings_whose_missing_value_it_would_lose():
    words = np.array(["a", None], np.dtypes.StringDType(na_object=None))
    program = graph.compile(lambda i: gpuidx.gather(words, i), Spec((1,), "int64"))
    with pytest.raises(TypeError, match="cannot be exported"):
        program.to_python()
