"""What exact sums take: memory on the CPU, and launches, waits and the longest thread on a GPU."""

import numpy as np
import pytest

import gpuidx
from bench import exact
from gpuidx._backends.cpu import settings
from gpuidx.conformance._hard_sums import hard_sums
from gpuidx.conformance._random import Random
from tests.cuda.test_streams import capture
from tests.helpers import assert_same_bits, peak_bytes

ADD = {"reduction": "add", "exact": True, "mode": "drop"}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("places", [20_000, 10**7])
def test_memory_follows_the_updates_though_every_sum_needs_every_digit(compiled, places):
    """A float64 sum has 528 bytes of digits."""
    updates = hard_sums(Random("memory"), "float64", "cancelling", "add", [8, 20_000]).reshape(-1)
    x, indices = np.zeros(places), np.tile(np.arange(20_000) * (places // 20_000), 8)
    with settings.override(compiled=compiled):
        peak = peak_bytes(lambda: gpuidx.scatter(x, indices, updates, **ADD, out=x))
    assert peak <= (32 if compiled else 128) * len(updates)


@pytest.mark.slow
def test_a_hot_key_is_a_tree_even_when_it_is_read_again(emulated):
    """Half of 2**20 updates go to one of 100k places, and cancel there."""
    random = np.random.default_rng(0)
    indices, updates = random.integers(1, 100_000, 2**20), random.standard_normal(2**20, "float32")
    indices[::2] = 0
    updates[: 2**19 : 2] *= np.exp2(random.integers(-100, 100, 2**18))
    updates[2**19 :: 2] = -updates[: 2**19 : 2]
    zeros = np.zeros(100_000, np.float32)
    x, operands = emulated.put(zeros), (emulated.put(indices), emulated.put(updates))
    gpuidx.scatter(x, *operands, **ADD, out=x)
    counts = emulated.counts
    assert 2**19 // 256 < counts.longest_thread <= 16_384
    assert (counts.launches, counts.syncs) == (5, 0)
    assert counts.bytes_allocated <= 32 * len(indices)
    assert_same_bits(emulated.get(x), gpuidx.scatter(zeros, indices, updates, **ADD))


def test_a_captured_call_replays_on_sums_that_need_the_second_reading(gpu):
    easy, hard = (
        hard_sums(Random("capture"), "float32", kind, "add", [600, 4])
        for kind in ("ordinary", "cancelling")
    )
    operands = np.zeros((1, 4), np.float32), np.zeros(600, int), easy, np.array([0, 600])
    x, indices, values, offsets = map(gpu.put, operands)

    def step():
        return gpuidx.scatter(x, indices, values, **ADD), gpuidx.segment_reduce(
            values, offsets, **ADD
        )

    step()
    gpu.wait_for_all()
    graph, stream, results = capture(step)
    gpu.write(values, hard)
    graph.launch(stream)
    for result in results:
        assert_same_bits(gpu.get(result), gpuidx.segment_reduce(hard, [0, 600], **ADD))


def test_the_benchmark(capsys):
    exact.main(["--small"])
    printed = capsys.readouterr().out
    assert all(f"| {name} |" in printed for name in exact.JOBS)
