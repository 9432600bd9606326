"""Calls that are refused since a write would be lost or misplaced, and how to upgrade each."""

import dask.array as da
import jax
import numpy as np
import pytest
import torch

import gpuidx
from gpuidx import at, graph
from tests.graph.helpers import exported
from tests.helpers import assert_same_bits

M = np.arange(9).reshape(3, 3)
PAST_THE_END = "past the end"


def in_a_program(function, *arrays, prepare=lambda program: program):
    specs = [graph.Spec([f"n{i}", *a.shape[1:]], a.dtype) for i, a in enumerate(arrays)]
    return prepare(graph.compile(function, *specs))(*arrays)


def under_vmap(function, *arrays):
    return torch.vmap(function)(*(torch.from_numpy(array)[None] for array in arrays))[0]


def compiled_by_torch(function, *arrays):
    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", dynamic=True)
    return compiled(*map(torch.from_numpy, arrays))


RUNNERS = {
    "NumPy": lambda function, *arrays: function(*arrays),
    "Dask": lambda function, *arrays: function(*(da.from_array(a, 2) for a in arrays)),
    "program": in_a_program,
    "exported": lambda function, *arrays: in_a_program(function, *arrays, prepare=exported),
    "jit": lambda function, *arrays: jax.jit(function)(*arrays),
    "vmap": under_vmap,
    "compile": compiled_by_torch,
}


@pytest.fixture(params=RUNNERS)
def run(request):
    return lambda *arguments: np.asarray(RUNNERS[request.param](*arguments))


APPENDS = {
    "replace_slice": lambda cache, token: gpuidx.replace_slice(cache, token, [2], [3]),
    "set": lambda cache, token: at(cache)[2:3].set(token),
    "beside indices": lambda cache, token: at(cache)[None, 2:3, [0]].add(token),
}


@pytest.mark.parametrize("append", APPENDS.values(), ids=APPENDS)
def test_a_token_goes_into_a_cache_with_room_and_a_full_cache_refuses_it(run, append):
    token = np.float32([[7]])
    assert run(append, np.zeros((3, 1), np.float32), token).tolist() == [[0], [0], [7]]
    # Dynamo reports an error of the traced code as its own.
    with pytest.raises((ValueError, torch._dynamo.exc.TorchRuntimeError), match=PAST_THE_END):
        run(append, np.zeros((2, 1), np.float32), token)


def test_one_program_judges_each_call_by_its_sizes():
    def append(cache, prompt, token):
        return at(cache)[prompt.shape[0] : prompt.shape[0] + 1].set(token)

    specs = graph.Spec(["room"], "i8"), graph.Spec(["used"], "i8"), graph.Spec([1], "i8")
    program, cache, token = graph.compile(append, *specs), np.array([1, 2]), np.array([7])
    for run in program, exported(program):
        assert run(cache, cache[:1], token).tolist() == [1, 7]
        with pytest.raises(ValueError, match=PAST_THE_END):
            run(cache, cache, token)


@pytest.mark.parametrize("updates", [[7], (7,), np.array(7), range(1), [[7]]], ids=repr)
def test_any_array_or_list_would_be_lost(updates):
    with pytest.raises(ValueError, match="from 3 to 4 lies past the end of axis 0 of x"):
        at(M)[3:4].set(updates)


@pytest.mark.parametrize(
    ("key", "updates"),
    [
        (slice(3, 4), 7),
        (slice(3, 4), np.int64(7)),
        (slice(3, 4), M[:0]),
        (slice(3, None), [7]),
        (slice(3, 3), [7]),
        (slice(2, 9), [7]),
        (slice(9, 1, -1), [7]),
    ],
)
def test_other_slices_are_clamped_as_in_numpy(key, updates):
    wanted = M.copy()
    wanted[key] = updates
    assert_same_bits(at(M)[key].set(updates), wanted)


@pytest.mark.parametrize("mode", ["pad", "clip"])
def test_a_negative_int_beside_indices(run, mode):
    x, rows = M.astype(np.float32), np.int32([0, 1])
    with pytest.raises((ValueError, torch._dynamo.exc.TorchRuntimeError), match=r"shape\[1\] - 1"):
        run(lambda x, rows: at(x)[rows, -1].set(9, mode=mode), x, rows)
    last = run(lambda x, rows: at(x)[rows, 2].set(9, mode=mode), x, rows)
    assert last[:, 2].tolist() == [9, 9, 8]


@pytest.mark.parametrize("minus_one", [-1, np.int8(-1)])
@pytest.mark.parametrize("other", [0, [0], np.array([True, False, True]), np.array(0)], ids=repr)
def test_a_negative_int_is_refused_in_reads_too(other, minus_one):
    with pytest.raises(ValueError, match=r"x.shape\[1\] - 1.*np.array\(-1\)"):
        at(M)[other, None, minus_one].get(mode="pad")


def test_a_negative_int_alone_is_what_the_mode_is_for():
    assert at(M)[:, -1].get(mode="pad", fill_value=9).tolist() == [9, 9, 9]


TUPLES = [([0], [1]), ((0,), (1,)), np.nonzero(M == 1), torch.where(torch.from_numpy(M) == 1)]


@pytest.mark.parametrize("mode", ["raise", "wrap"])
@pytest.mark.parametrize("indices", TUPLES, ids=["lists", "tuples", "arrays", "tensors"])
def test_a_tuple_of_arrays_as_indices(indices, mode):
    x = M.copy()
    for refused in (
        lambda: gpuidx.scatter(x, indices, -1, mode=mode, out=x),
        lambda: gpuidx.scatter_nd(x, indices, -1, mode=mode, out=x),
        lambda: gpuidx.gather(da.from_array(x), indices, mode=mode),
        lambda: gpuidx.take(x, indices, axis=0),
        lambda: gpuidx.group(indices, 3, mode=mode),
        lambda: gpuidx.segment_reduce(x, None, indices=indices, mode=mode),
    ):
        with pytest.raises(TypeError, match=r"at\(x\)\[.*list\(indices\)"):
            refused()
    assert_same_bits(x, M)


def test_a_tuple_of_scalars_and_a_tuple_within_a_key_are_lists():
    assert_same_bits(gpuidx.gather(M, (0, np.int64(2), np.array(1))), M[[0, 2, 1]])
    assert_same_bits(at(M)[((0,), (1,)), :].get(), M[((0,), (1,)), :])


class Quantity(np.ndarray):
    """As astropy's."""

    unit = "m"


class Masked(np.ndarray):
    mask = True


def measured(unit, *values):
    quantity = np.array(values, float).view(Quantity)
    quantity.unit = unit
    return quantity


def test_kilometres_are_not_taken_for_metres():
    x, far = measured("m", 0), measured("km", 1)
    for refused in (
        lambda: at(x)[[0]].add(far, out=x),
        lambda: at(x[None])[[0]].set([far]),
        lambda: gpuidx.gather(x, [0], out=far),
    ):
        with pytest.raises(TypeError, match="is in km, but x is in m"):
            refused()
    assert (x[0], far[0]) == (0, 1)
    for updates in measured("m", 2), measured("", 2), np.full(1, 2.0):
        assert at(x)[[0]].add(updates).tolist() == [2]


def test_the_mask_of_any_subclass_would_be_lost():
    with pytest.raises(TypeError, match="updates is a masked array"):
        at(M)[0].add(M[0].view(Masked))


def test_dates_in_a_list_do_not_become_ints_among_objects():
    x, dates = np.zeros((1, 1), object), np.array(["2020"], "M8[ns]")
    with pytest.raises(TypeError, match="object, not datetime64"):
        at(x)[:].set([dates])
    assert at(x)[:].set([[*dates]]).tolist() == [[dates[0]]]


# Each holds a step of the changelog, and what 0.2.0 gave for the call without it.
UPGRADES = {
    "list(indices)": (
        lambda: gpuidx.scatter(M, list(TUPLES[0]), -1),
        [[-1, -1, -1], [-1, -1, -1], [6, 7, 8]],
    ),
    "a 0-d array, pad": (lambda: at(M)[[0, 1], np.array(-1)].set(9, mode="pad"), M),
    "a 0-d array, clip": (lambda: at(M)[[0, 1], np.array(-1)].get(mode="clip"), [0, 3]),
    "a 0-d array, beside an int": (lambda: at(M)[1, np.array(-2)].get(mode="clip"), 3),
    "asarray": (lambda: at(measured("m", 1))[[0]].add(np.asarray(measured("km", 1))), [2.0]),
    "astype": (
        lambda: gpuidx.scatter(np.zeros((1, 1), "f4"), [0], [np.array([0.1]).astype("f4")]),
        np.uint32([[0x3DCCCCCD]]).view("f4"),
    ),
}


@pytest.mark.parametrize(("upgraded", "released"), UPGRADES.values(), ids=UPGRADES)
def test_an_upgrade_step_gives_the_released_bits(upgraded, released):
    assert_same_bits(upgraded(), released)
