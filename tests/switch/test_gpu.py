"""The switch on CUDA: the CPU's bits, no wait, captures, and a bad index reported later."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import gpuidx
import gpuidx.torch
from tests.emulator.foreign import every_tensor_on
from tests.libraries.test_torch import cuda  # noqa: F401
from tests.switch.helpers import OPERATORS, assert_equal, every_write, operands, with_gradients


@pytest.mark.parametrize("exact", [False, True])
def test_every_operator_gives_the_cpus_bits_with_no_wait_and_can_be_captured(emulated, exact):
    with gpuidx.torch.enable(exact=exact):
        wanted = with_gradients(every_write, *operands())
    with every_tensor_on(emulated) as tensors, gpuidx.torch.enable(exact=exact) as switch:
        results = with_gradients(every_write, *operands())
        x = torch.zeros(2, 3)
        x[x == 0] = torch.ones(())
        assert emulated.counts.launches > switch.calls.total()
        assert (emulated.counts.syncs, set(switch.calls), switch.missed) == (0, OPERATORS, {})
        with tensors.capture():
            every_write(*operands())
        assert emulated.counts.syncs == 0
        x[x > 0] = torch.ones(6)  # as in torch, this mask is counted
        assert emulated.counts.syncs == 1
    assert_equal(results, wanted)


@pytest.mark.gpu
def test_every_operator_gives_the_cpus_bits_with_no_wait_on_a_real_gpu():
    with gpuidx.torch.enable() as switch:
        wanted, on_gpu = with_gradients(every_write, *operands()), operands("cuda")
        with_gradients(every_write, *operands("cuda"))
        torch.cuda.set_sync_debug_mode("error")
        try:
            results = with_gradients(every_write, *on_gpu)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert not switch.missed
    assert_equal(results, wanted)


def test_a_captured_step_replays_and_a_bad_index_in_a_replay_is_reported(cuda):  # noqa: F811
    x, indices, updates = map(cuda.put, (torch.zeros(3), torch.tensor([0, 0]), torch.ones(2)))
    with gpuidx.torch.enable() as switch:
        x.index_add_(0, indices, updates)
        with cuda.capture() as graph:
            x.index_add_(0, indices, updates)
        cuda.write(indices, torch.tensor([2, 1]))
        graph.replay()
        switch.check()
        cuda.write(indices, torch.tensor([-1, 1]))
        graph.replay()
        with pytest.raises(IndexError, match=r"^index_add: an earlier call on the GPU"):
            switch.check()
        switch.check()
    assert cuda.get(x).tolist() == [2, 2, 1]


@pytest.mark.parametrize("finder", ["thread", "disable", "operator"])
def test_a_bad_index_is_ignored_and_raises_once_later(cuda, finder):  # noqa: F811
    x, good, bad = map(cuda.put, (torch.zeros(2), torch.tensor([0, 1]), torch.tensor([1, 2])))
    with gpuidx.torch.enable() as switch, ThreadPoolExecutor(1) as pool:
        x.scatter_(0, bad, 5)
        assert cuda.get(gpuidx.gather(x, good)).tolist() == [0, 5]
        find = {
            "thread": lambda: pool.submit(switch.check).result(),
            "disable": switch.disable,
            "operator": lambda: x.index_put_((good,), x[:1].clone()),
        }[finder]
        with pytest.raises(IndexError, match=r"^scatter: "):
            find()
        torch.zeros(1).put_(torch.tensor([0]), torch.ones(1))
        assert switch.calls["put"] == (finder != "disable")
    assert cuda.get(x).tolist() == [0, 5]


@pytest.mark.parametrize("padding", [None, 0])
@pytest.mark.parametrize(("indices", "starts"), [([1, -1], [0]), ([1, 1], [0, 3])])
def test_bags_report_a_bad_index_or_offset(emulated, indices, starts, padding):
    with every_tensor_on(emulated), gpuidx.torch.enable() as switch:
        bags = F.embedding_bag(
            torch.tensor(indices), torch.ones(2, 1), torch.tensor(starts), padding_idx=padding
        )
        with pytest.raises(IndexError, match=r"^embedding_bag: "):
            switch.check()
        assert bags[0].item() == 1


def test_the_gradient_of_a_function_waits_no_second_time(emulated):
    with every_tensor_on(emulated):
        x = torch.ones(3, 2, requires_grad=True)
        bags = gpuidx.segment_reduce(x, torch.tensor([0, 3]), indices=torch.tensor([2, 0, 2]))
        gpuidx.scatter(bags, 0, 1.5, reduction="max", mode="drop").sum().backward()
        assert emulated.counts.syncs == 1
    assert x.grad.tolist() == [[1, 1], [0, 0], [2, 2]]
