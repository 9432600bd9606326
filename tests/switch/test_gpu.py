"""The switch on CUDA: the CPU's bits, no wait, captures, and a bad index reported later."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import gpuidx
import gpuidx.torch
from tests.helpers import run_python
from tests.libraries.test_torch_cuda import captured, needs_two_gpus
from tests.real_gpu import IS_MOCK
from tests.switch.helpers import OPERATORS, assert_equal, every_write, operands, with_gradients
from tests.switch.test_switch import TERMS, ZEROS

pytestmark = pytest.mark.gpu
needs_the_mock = pytest.mark.skipif(not IS_MOCK, reason="only the mock driver counts waits")


def cuda(values):
    return torch.tensor(values).cuda()


@contextmanager
def counting_waits():
    from tests.stack.driver import counts

    waits, before = SimpleNamespace(), counts.waits
    yield waits
    waits.count = counts.waits - before


@contextmanager
def torch_may_not_wait():
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("exact", [False, True])
def test_every_operator_gives_the_cpus_bits_with_no_wait(exact):
    with gpuidx.torch.enable(exact=exact):
        wanted, on_gpu = with_gradients(every_write, *operands()), operands("cuda")
    with gpuidx.torch.enable(exact=exact) as switch, torch_may_not_wait():
        results = with_gradients(every_write, *on_gpu)
    assert (set(switch.calls), switch.missed) == (OPERATORS, {})
    assert_equal(results, wanted)


def test_every_operator_and_its_gradient_can_be_captured():
    with gpuidx.torch.enable():
        wanted = with_gradients(every_write, *operands())
        with_gradients(every_write, *operands("cuda"))
        on_gpu = operands("cuda")
        with captured() as graph:
            results = with_gradients(every_write, *on_gpu)
        graph.replay()
    assert_equal(results, wanted)


@needs_the_mock
def test_only_a_mask_that_must_be_counted_waits():
    x, on_gpu = torch.zeros(2, 3).cuda(), operands("cuda")
    with gpuidx.torch.enable():
        with counting_waits() as waits:
            with_gradients(every_write, *on_gpu)
            x[x == 0] = 1
        assert waits.count == 0
        with counting_waits() as waits:
            x[x > 0] = x.new_ones(6)
        assert waits.count == 1


def test_index_put_follows_several_tensors_without_a_temporary():
    x, wanted, values = torch.zeros(4, 3, 5).cuda(), torch.zeros(4, 3, 5), torch.arange(3.0)
    rows, columns = torch.tensor([[3], [-4]]), torch.tensor([4, 0, 1], dtype=torch.int32)
    wanted[rows, :, columns] = values
    rows, columns, values = rows.cuda(), columns.cuda(), values.cuda()
    with gpuidx.torch.enable() as switch:
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        x[rows, :, columns] = values
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == before
        assert_equal([x], [wanted])
        x[columns, :, columns] = values
        with pytest.raises(IndexError, match=r"^index_put"):
            switch.check()


def test_a_key_of_several_tensors_carries_the_gradient_of_updates_alone():
    x, updates = torch.zeros(2, 3).cuda(), torch.ones(3).cuda().requires_grad_()
    gpuidx.at(x)[cuda([0, 1, 0]), cuda([2, 2, 2])].set(updates).sum().backward()
    assert updates.grad.tolist() == [0, 1, 1]


@needs_the_mock
def test_the_gradient_of_a_function_waits_no_second_time():
    x, offsets, indices = torch.ones(3, 2).cuda().requires_grad_(), cuda([0, 3]), cuda([2, 0, 2])
    with counting_waits() as waits:
        bags = gpuidx.segment_reduce(x, offsets, indices=indices)
        gpuidx.scatter(bags, 0, 1.5, reduction="max", mode="drop").sum().backward()
    assert (waits.count, x.grad.tolist()) == (1, [[1, 1], [0, 0], [2, 2]])


@needs_two_gpus
def test_a_second_device_gives_the_cpus_bits_and_reports_its_bad_index():
    with gpuidx.torch.enable() as switch:
        results = with_gradients(every_write, *operands("cuda:1"))
        assert_equal(results, with_gradients(every_write, *operands()))
        results[0].detach().index_add(1, torch.tensor([0, 1, 2, 4]).to("cuda:1"), results[0])
        with pytest.raises(IndexError, match=r"^index_add: "):
            switch.check()
    assert ({each.get_device() for each in results}, torch.cuda.current_device()) == ({1}, 0)


def test_the_backward_pass_runs_on_the_stream_of_its_forward_pass():
    with gpuidx.torch.enable():
        wanted, on_gpu = with_gradients(every_write, *operands()), operands("cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            assert_equal(with_gradients(every_write, *on_gpu), wanted)


def test_a_captured_step_replays_and_a_bad_index_in_a_replay_is_reported():
    x, indices, updates = cuda([0.0] * 3), cuda([0, 0]), cuda([1.0] * 2)
    with gpuidx.torch.enable() as switch:
        x.index_add_(0, indices, updates)
        with captured() as graph:
            x.index_add_(0, indices, updates)
        indices.copy_(torch.tensor([2, 1]))
        graph.replay()
        switch.check()
        indices.copy_(torch.tensor([-1, 1]))
        graph.replay()
        with pytest.raises(IndexError, match=r"^index_add: an earlier call on the GPU"):
            switch.check()
        switch.check()
    assert x.tolist() == [2, 2, 1]


def test_a_graph_keeps_the_exact_that_it_was_captured_with():
    x, zeros, terms = cuda([0.0]), ZEROS.cuda(), TERMS.cuda()
    with gpuidx.torch.enable(exact=False):
        x.index_add(0, zeros, terms)
        with captured() as graph:
            total = x.index_add(0, zeros, terms)
    with gpuidx.torch.enable():
        graph.replay()
        assert (total.item(), x.index_add(0, zeros, terms).item()) == (1, 2)


@pytest.mark.parametrize("finder", ["thread", "disable", "operator"])
def test_a_bad_index_is_ignored_and_raises_once_later(finder):
    x, good, bad = cuda([0.0, 0.0]), cuda([0, 1]), cuda([1, 2])
    with gpuidx.torch.enable() as switch, ThreadPoolExecutor(1) as pool:
        x.scatter_(0, bad, 5)
        assert gpuidx.gather(x, good).tolist() == [0, 5]
        find = {
            "thread": lambda: pool.submit(switch.check).result(),
            "disable": switch.disable,
            "operator": lambda: x.index_put_((good,), x[:1].clone()),
        }[finder]
        with pytest.raises(IndexError, match=r"^scatter: "):
            find()
        torch.zeros(1).put_(torch.tensor([0]), torch.ones(1))
        assert switch.calls["put"] == (finder != "disable")
    assert x.tolist() == [0, 5]


def test_a_bad_index_that_nothing_has_found_is_reported_at_exit():
    code = """import torch, gpuidx.torch
gpuidx.torch.enable()
torch.zeros(4).cuda().scatter_(0, torch.tensor([99]).cuda(), 1)"""
    assert "IndexError: scatter: an earlier call on the GPU" in run_python(code)


@pytest.mark.parametrize("padding", [None, 0])
@pytest.mark.parametrize(("indices", "starts"), [([1, -1], [0]), ([1, 1], [0, 3])])
def test_bags_report_a_bad_index_or_offset(indices, starts, padding):
    with gpuidx.torch.enable() as switch:
        bags = F.embedding_bag(cuda(indices), cuda([[1.0]] * 2), cuda(starts), padding_idx=padding)
        with pytest.raises(IndexError, match=r"^embedding_bag: "):
            switch.check()
        assert bags[0].item() == 1


def test_the_first_bag_starts_at_0_as_in_torchs_cuda_kernel():
    table = torch.ones(4, 1).cuda().requires_grad_()
    with gpuidx.torch.enable():
        bags = F.embedding_bag(cuda([0, 1, 2, 3]), table, cuda([2, 3]), mode="sum")
        bags.backward(cuda([[1.0], [10.0]]))
    assert (bags.T.tolist(), table.grad.T.tolist()) == ([[3, 1]], [[1, 1, 1, 10]])


@pytest.mark.parametrize(
    "write",
    [
        lambda x, i: x.bool().scatter_reduce(0, i, x.bool(), "prod"),
        lambda x, i: x.bool().scatter_reduce(0, i, x.bool(), "amax"),
        lambda x, i: x.bool().index_reduce(0, i, x.bool(), "amax"),
        lambda x, i: x.scatter_add(0, i[:0].cpu(), x),
        lambda x, i: x.index_put_((x > 0,), x[0]),
    ],
)
def test_what_torchs_cuda_kernels_refuse_is_refused(write):
    with pytest.raises(RuntimeError) as theirs:
        write(cuda([1.0, 2.0]), cuda([0, 1]))
    with gpuidx.torch.enable() as switch, pytest.raises(theirs.type) as ours:
        write(cuda([1.0, 2.0]), cuda([0, 1]))
    assert (str(ours.value), switch.missed) == (str(theirs.value), {})


def test_without_cupy_enable_says_what_to_install_and_the_cpu_is_served():
    code = """import sys, torch, gpuidx.torch
sys.modules["cupy"] = None
with gpuidx.torch.enable() as switch:
    print("enabled", flush=True)
    torch.zeros(1).put_(torch.tensor([0]), torch.ones(1))
print(switch.calls)"""
    before, _, after = run_python(code).partition("enabled\n")
    assert "gpuidx[cuda13]" in before
    assert after == "Counter({'put': 1})\n"
