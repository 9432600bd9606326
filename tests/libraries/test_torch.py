"""torch tensors, as they go in and come out."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch

import gpuidx
from tests.helpers import OPERATORS, PLACES, assert_same_bits, assert_same_results, every_operator

SMALL_FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def to_tensor(array):
    bits = torch.from_numpy(array.reshape(-1).view(np.uint8).copy())
    return bits.view(getattr(torch, array.dtype.name)).reshape(array.shape)


def to_numpy(tensor):
    name = str(tensor.dtype).removeprefix("torch.")
    bits = tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return bits.view(getattr(ml_dtypes, name, name)).reshape(tensor.shape)


@pytest.fixture(params=PLACES)
def place(request):
    return request.param


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "complex64", "bool"])
@pytest.mark.parametrize("name", OPERATORS)
def test_tensors_go_in_and_come_out(place, name, dtype):
    call = every_operator(name, dtype, "raise")[name]
    result = call.map_arrays(lambda array: to_tensor(array).to(place)).run(gpuidx)
    assert_same_results(result, to_numpy, call)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_small_floats_move_with_all_their_bits(place, dtype):
    x = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, dtype))
    indices = np.arange(len(x), -1, -1)
    result = gpuidx.gather(to_tensor(x).to(place), indices.tolist(), mode="drop", fill_value=0.3)
    assert_same_bits(to_numpy(result), gpuidx.gather(x, indices, mode="drop", fill_value=0.3))


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_a_scalar_converts_as_it_does_for_a_numpy_array(dtype):
    def converted(x, value):
        try:
            result = gpuidx.scatter(x, 0, value)
        except ValueError:
            return None
        return (to_numpy(result) if torch.is_tensor(result) else result).tobytes()

    array = np.zeros(1, getattr(ml_dtypes, dtype))
    top = float(ml_dtypes.finfo(array.dtype).max)
    ties = [1 + 2**-digits + nudge for digits in (3, 4, 8) for nudge in (0, 2**-40)]
    edges = [0.0, 1e-3, 1e-5, 1e-40, 1e-300, top, top * 1.001, top * 1.2, 1e308, math.inf, 3]
    for value in [*ties, *edges, *(-value for value in ties + edges), math.nan]:
        assert converted(to_tensor(array), value) == converted(array, value), value


def test_out_writes_a_strided_view_in_place(place):
    cache = torch.zeros(3, 4, dtype=torch.bfloat16, device=place)
    column, version = cache.T[1], cache._version
    assert gpuidx.scatter(column, [2, 2], 1.5, reduction="add", out=column) is column
    assert cache.tolist() == [[0] * 4, [0] * 4, [0, 3, 0, 0]]
    assert cache._version > version


def test_autograd_learns_that_out_changed():
    weight, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * saved).sum()
    gpuidx.replace_slice(saved, 5, [0], [1], out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_parameter_is_a_plain_tensor_where_autograd_does_not_record():
    table = torch.nn.Parameter(torch.arange(3.0))
    for context in torch.no_grad, torch.inference_mode:
        with context():
            row = gpuidx.gather(table, [2])
            assert gpuidx.scatter(row, 0, 1, reduction="add", out=row).tolist() == [3]
        assert type(row) is torch.Tensor


def test_inputs_are_not_copied():
    vast = torch.arange(3.0).expand(2**40, 3)
    assert gpuidx.gather(vast, [2**40 - 1]).tolist() == [[0, 1, 2]]


def test_lazy_conjugates_are_read_and_not_written():
    x = torch.tensor([1 + 2j]).conj()
    assert gpuidx.gather(x, [0]).tolist() == [1 - 2j]
    with pytest.raises(ValueError, match="conjugated"):
        gpuidx.scatter(x, 0, 1, out=x)


def test_empty_and_0d_results():
    assert gpuidx.gather(torch.ones(2, 3), []).shape == (0, 3)
    assert gpuidx.gather(torch.ones(2, dtype=torch.bfloat16), torch.tensor(1)).shape == ()


def test_host_arrays_of_two_libraries_mix():
    updates = np.array([2], ml_dtypes.bfloat16)
    result = gpuidx.scatter(torch.zeros(2, dtype=torch.bfloat16), np.array([1]), updates)
    assert result.tolist() == [0, 2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda work: work(torch.ones(2).to_sparse()), "sparse"),
        (lambda work: torch.jit.trace(work, torch.ones(2)), "traced by torch.jit.trace"),
    ],
)
def test_a_tensor_that_gpuidx_cannot_reach_is_refused(run, message):
    with pytest.raises(TypeError, match=message):
        run(lambda x: gpuidx.gather(x, [0]))
