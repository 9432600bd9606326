"""Compiled functions whose Python numbers and sizes change from call to call."""

import io
import math
import random
import re

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import gpuidx
from gpuidx import at
from tests.transforms.calls import FEWER
from tests.transforms.test_torch import Module, assert_equal, every_sample, gradients_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_compiler")]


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
        gpuidx.segment_reduce(x, gpuidx.group(x.argmax(1), x.shape[1]), fill_value=real),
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


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_few_graphs_serve_every_number_and_size(dynamic):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(with_numbers, fullgraph=True, dynamic=dynamic, backend=counter)
    for arguments in changing_arguments(0, 40):
        results, wanted = compiled(*arguments), with_numbers(*arguments)
        assert_equal(results, wanted)
        assert_equal(gradients_of(results, arguments[:1]), gradients_of(wanted, arguments[:1]))
    assert counter.frame_count <= 5


def written(cache, real, whole):
    at(cache)[whole].set(real, out=cache)
    at(cache)[[whole - 1, 0], 0].add([whole, 1 / len(cache)], out=cache)
    return gpuidx.gather(cache, [whole, 99], mode="pad", fill_value=real)


# Each float rounds otherwise by way of float32, or is easily lost.
HARD_FLOATS = [2.5, 3.5, 1 + 2**-8 + 2**-40, -0.0, 0.0, math.inf, 1e-40, 0.1, -7.0, 1.0, math.nan]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_inductor_rounds_a_changing_number_as_a_plain_call_does(dtype):
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(written, fullgraph=True, dynamic=True, backend=counter)
    for step, real in enumerate(HARD_FLOATS, 2):
        ours, plain = torch.ones(2, step + 3, 2, dtype=dtype).unbind()
        ours = ours.clone()
        found, wanted = (compiled(ours, real, step), ours), (written(plain, real, step), plain)
        assert_equal(*(tuple(t.view(torch.int16) for t in each) for each in (found, wanted)))
    assert counter.frame_count <= 3


@pytest.mark.parametrize(
    ("call", "good", "bad"),
    [
        (lambda x, v: at(x.half())[0].set(v), (2.5, 3.5), 1e5),
        (lambda x, v: at(x.byte())[0].add([v, 1]), (2, 3), 256),
        (lambda x, v: gpuidx.gather(x.char(), [5], mode="pad", fill_value=v), (2, 3), 200),
        (lambda x, v: at(x)[v].get(), (2, 3), 4),
        (lambda x, v: at(x)[[0], v].get(mode="pad"), (2, 3), -2),
        (lambda x, v: gpuidx.gather(x, [0, v]), (2, 3), 4),
        (lambda x, v: gpuidx.gather(x, [0, v]), (2, 3), 2.5),
        (lambda x, v: at(x)[v : v + 1].set(x[:1]), (2, 3), 4),
    ],
)
def test_a_bad_number_is_refused_as_in_a_plain_call(call, good, bad):
    x, compiled = torch.ones(4, 2), torch.compile(call, fullgraph=True, backend="aot_eager")
    for value in good:
        assert_equal(compiled(x, value), call(x, value))
    with pytest.raises((IndexError, TypeError, ValueError)) as plain:
        call(x, bad)
    with pytest.raises(Exception, match=re.escape(str(plain.value).partition(", not ")[0][:60])):
        compiled(x, bad)


@pytest.mark.parametrize("mode", ["pad", "clip"])
@pytest.mark.parametrize("number", [lambda t: t.shape[0] - 5, lambda t: t[0].item()])
def test_an_int_beside_indices_is_refused_once_it_turns_negative(number, mode):
    def function(x, source):
        return at(x)[[0, 1], number(source)].set(9, mode=mode)

    x, (first, second, negative) = torch.ones(2, 4), (torch.full([n + 5], n) for n in (2, 0, -2))
    free = ((None, {0: torch.export.Dim.AUTO}),)
    exported = torch.export.export(Module(function), (x, first), dynamic_shapes=free).module()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for traced in exported, compiled:
        for source in first, second:
            assert_equal(traced(x, source), function(x, source))
        with pytest.raises((AssertionError, RuntimeError), match=r"the key has -2|>= [05]"):
            traced(x, negative)


def test_every_function_compiles_and_is_exported_with_every_size_dynamic():
    function, arguments = every_sample(FEWER)
    example = tuple(arguments(0))
    free = tuple(dict.fromkeys(range(each.ndim), torch.export.Dim.AUTO) for each in example)
    exported = torch.export.export(Module(function), example, dynamic_shapes=(free,)).module()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    others = arguments(1)
    for results in compiled(*others), exported(*others):
        assert_equal(results, wanted := function(*others))
        assert_equal(gradients_of(results, others), gradients_of(wanted, others))


def test_an_exported_program_with_sizes_among_its_numbers_is_saved_and_loaded():
    def function(x, indices):
        return with_numbers(x, indices, 1 / x.shape[1], x.shape[0] - 2)

    example, *others = (arguments[:2] for arguments in changing_arguments(1, 6))
    free = tuple(dict.fromkeys(range(each.ndim), torch.export.Dim.AUTO) for each in example)
    program = torch.export.export(Module(function), example, dynamic_shapes=(free,))
    torch.export.save(program, stored := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(stored.getvalue())).module()
    for arguments in others:
        assert_equal(loaded(*arguments), function(*arguments))
