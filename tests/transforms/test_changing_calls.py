"""Compiled functions whose Python numbers and sizes change from call to call."""

import math
import random

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import gpuidx
from gpuidx import at
from tests.transforms.calls import SAMPLES
from tests.transforms.test_torch import (
    Module,
    assert_equal,
    every_sample,
    fresh_compiler,  # noqa: F401
    gradients_of,
)


def with_numbers(x, indices, real, whole):
    rows, listed = x.shape[0], [0, whole]
    return (
        at(x)[0].add(real),
        at(x)[whole].max(real),
        at(x)[indices, whole % 2].multiply(whole, mode="drop"),
        at(x)[whole, 1:].get(),
        at(x)[listed, [1, 0]].set([real, 1]),
        at(x)[x > 0].set(-real),
        at(x)[rows + whole].get(mode="pad", fill_value=real),
        gpuidx.gather(x, indices, mode="pad", fill_value=real),
        gpuidx.gather(x, [[whole, 9 * whole], [rows, 1]], mode="wrap"),
        gpuidx.gather(x[0], whole, mode="clip"),
        gpuidx.scatter(x, listed, 1 / rows, reduction="add"),
        gpuidx.scatter(x, listed, rows > 99, reduction="min"),
        gpuidx.replace_slice(x, real, [rows - 1], [None]),
        gpuidx.segment_reduce(x, [0, rows]),
        gpuidx.segment_reduce(x, [0, 1, 1, rows], reduction="mul", fill_value=real),
        gpuidx.segment_reduce(x, [0, 0, 2], indices=listed, weights=[real, 2], fill_value=whole),
        gpuidx.segment_argmax(x, [0, rows - 1, rows]),
        gpuidx.gather_nd(x, torch.stack([indices, indices % 2], -1), mode="drop"),
        gpuidx.scatter_nd(x, indices[:, None], real, reduction="mean", mode="pad"),
    )


def changing_arguments(seed, count, dtype=torch.float64):
    draw, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    for _ in range(count):
        rows, columns, length = draw.randrange(5, 30), draw.randrange(3, 9), draw.randrange(2, 40)
        x = torch.randn(rows, columns, dtype=dtype, generator=generator, requires_grad=True)
        indices = torch.randint(-3, rows + 3, (length,), generator=generator)
        yield x, indices, draw.uniform(-9, 9), draw.randrange(2 - rows, rows)


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [None, True])
def test_a_few_graphs_serve_every_number_and_size(dynamic):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(with_numbers, fullgraph=True, dynamic=dynamic, backend=counter)
    for arguments in changing_arguments(0, 40):
        results, wanted = compiled(*arguments), with_numbers(*arguments)
        assert_equal(results, wanted)
        assert_equal(gradients_of(results, arguments[:1]), gradients_of(wanted, arguments[:1]))
    assert counter.frame_count <= 5
