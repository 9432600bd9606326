"""Results are ordinary tensors, and meta tensors give shapes."""

import pytest
import torch

import gpuidx
from tests.helpers import as_tuple, peak_bytes
from tests.transforms.calls import SAMPLES
from tests.transforms.test_torch import assert_equal, gradients_of, tensors


@pytest.mark.parametrize("name", SAMPLES)
def test_a_result_can_be_resized(name):
    for result in as_tuple(SAMPLES[name].function(*tensors(SAMPLES[name].arrays()))):
        before = result.flatten().clone()
        assert_equal(result.resize_(1000)[: len(before)], before)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("count", [0, 3, 2**14, 2**21])
@pytest.mark.parametrize("needs_gradients", [False, True])
def test_a_result_of_any_size_can_be_resized_and_is_no_view(dtype, count, needs_gradients):
    x = torch.tensor([1, 2], dtype=dtype, requires_grad=needs_gradients)
    indices = torch.arange(count) % 2
    result = gpuidx.gather(x, indices).mul_(2)
    assert result._base is None
    assert torch.equal(result.detach().resize_(2 * count + 1)[:count], 2 * x[indices])


def test_a_large_result_is_written_straight_into_torchs_memory():
    x = torch.zeros(2**20)
    assert peak_bytes(lambda: gpuidx.scatter(x, 0, 1)) < x.nbytes / 10  # it sees only NumPy's


def test_a_result_too_large_for_memory_is_a_memory_error():
    with pytest.raises(MemoryError):
        gpuidx.scatter(torch.zeros(1).expand(2**58), 0, 1)


@pytest.mark.parametrize("name", SAMPLES)
def test_meta_tensors_give_the_shapes_of_results_and_gradients(name):
    def described(device):
        given = tensors(sample.arrays(), sample.has_gradient)
        given = [each.detach().to(device).requires_grad_(each.requires_grad) for each in given]
        results = as_tuple(sample.function(*given))
        results += gradients_of(results, given) if sample.has_gradient else ()
        assert {result.device.type for result in results} == {device}
        return [(result.shape, result.dtype) for result in results]

    sample = SAMPLES[name]
    assert described("meta") == described("cpu")


def test_meta_tensors_serve_as_out_but_hold_no_values():
    x = torch.empty(3, device="meta")
    assert gpuidx.scatter(x, [0], 1, out=x) is x
    with pytest.raises(TypeError, match=r"^at.get: a mask must be counted"):
        gpuidx.at(x)[x > 0].get()
    with pytest.raises(TypeError, match="are on cpu and meta"):
        gpuidx.gather(torch.ones(3), x.long())
