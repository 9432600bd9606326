"""Derivatives and changing numbers on CUDA tensors."""

import pytest
import torch

import gpuidx
from tests.transforms.calls import DIFFERENTIABLE, FEWER, SAMPLES, of_floats
from tests.transforms.test_changing_calls import written
from tests.transforms.test_torch import assert_equal, tensors

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.usefixtures("fresh_compiler"),
    pytest.mark.filterwarnings("ignore:`torch.jit.script` is", "ignore:The CUDA Graph is empty"),
]


@pytest.mark.parametrize("name", [name for name in FEWER if name in DIFFERENTIABLE])
def test_tangents_and_gradients_have_the_cpus_bits(name):
    def derivatives(device):
        arrays = [each.to(device) for each in tensors(SAMPLES[name].arrays(dtype="float32"))]
        function, floats = of_floats(SAMPLES[name], arrays)
        result, tangent = torch.func.jvp(function, tuple(floats), tuple(floats))
        gradients = torch.func.vjp(function, *floats)[1](result)
        return tuple(each.cpu() for each in (tangent, *gradients))

    assert_equal(derivatives("cuda"), derivatives("cpu"))


def test_segments_that_overlap_have_no_gradient_even_in_a_cuda_graph():
    def gradient():
        x = torch.ones(3, device="cuda", requires_grad=True)
        return torch.autograd.grad(gpuidx.segment_reduce(x, offsets, mode="pad").sum(), x)[0]

    good, bad = torch.tensor([0, 1, 1, 2]), torch.tensor([0, 2, 1, 3])
    offsets = bad.cuda()
    with pytest.raises(ValueError, match=r"^segment_reduce: segments that overlap have no"):
        gradient()
    offsets.copy_(good)
    assert gradient().tolist() == [1, 1, 0]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gradient()
    offsets.copy_(bad)
    graph.replay()
    offsets.copy_(good)
    with pytest.raises(ValueError, match="in an earlier replay of a CUDA graph"):
        gradient()


def test_no_number_is_baked_into_inductors_cuda_graphs():
    def write(cache, indices, real):
        return gpuidx.scatter(cache, indices, real, mode="pad")

    compiled = torch.compile(write, fullgraph=True, mode="reduce-overhead")
    cache, indices = torch.zeros(3, device="cuda"), torch.tensor([1, -1], device="cuda")
    for real in 2.5, 3.5, 4.5, 5.5, 6.5, 7.5:
        assert compiled(cache, indices, real).tolist() == [0, real, 0]


def test_changing_numbers_in_keys_lists_and_fills():
    compiled = torch.compile(written, fullgraph=True, dynamic=True, backend="aot_eager")
    for whole, real in (2, 2.5), (3, 0.1):
        ours, plain = torch.ones(5, 2, device="cuda"), torch.ones(5, 2)
        found = compiled(ours, real, whole)
        assert_equal((found.cpu(), ours.cpu()), (written(plain, real, whole), plain))
