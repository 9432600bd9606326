"""`torch.compile(backend="gpuidx")`, and a plain compile under the switch."""

import tomllib
from pkgutil import resolve_name

import pytest
import torch
from torch._dynamo.backends.registry import lookup_backend
from torch._inductor.utils import run_and_get_code

import gpuidx.torch
from tests.helpers import PLACES, ROOT, run_python
from tests.switch.helpers import OPERATORS, assert_equal, every_write, operands, with_gradients
from tests.switch.test_switch import TERMS, ZEROS

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def test_the_entry_point_names_the_back_end():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    name = project["entry-points"]["torch_dynamo_backends"]["gpuidx"]
    assert resolve_name(name) is lookup_backend("gpuidx")


@pytest.mark.slow
@pytest.mark.parametrize("device", PLACES)
def test_every_operator_stays_in_gpuidx_forward_and_backward(device):
    def outcome(function):
        return with_gradients(function, *operands(device))

    compiled = torch.compile(every_write, backend="gpuidx", fullgraph=True)
    with torch._functorch.config.patch(donated_buffer=False):  # to run its backward many times
        alone, codes = run_and_get_code(outcome, compiled)
    assert "gpuidx.index_copy_.default(" in codes[0]  # the cache is not copied
    assert not any("atomic_add(" in code for code in codes)
    with gpuidx.torch.enable() as switch:
        switched = outcome(compiled)
        assert (set(switch.calls), switch.missed) == (OPERATORS, {})
        wanted = outcome(every_write)
    assert_equal(alone, switched)
    assert_equal(alone[:12], wanted[:12])
    # The compiled backward pass also adds the zeros that the other results send it.
    assert all(map(torch.equal, alone[12:], wanted[12:]))


def fill_from_the_end(x, indices):
    filled = x.index_fill(1, indices, torch.tensor(7))
    return [x.index_fill(0, indices, 5), filled, x.clone().index_fill_(-1, indices, 6)]


def write_what_values_select(x, indices):
    masked, places = x.clone(), (x[0] > indices[0]).nonzero()[:, 0]
    masked[x > 4] = x[x > 4] * 2
    return [masked, x[1].index_put((places,), x[2, places])]


@pytest.mark.slow
@pytest.mark.parametrize("device", PLACES)
@pytest.mark.parametrize("function", [fill_from_the_end, write_what_values_select])
def test_what_inductor_compiles_still_compiles_under_the_switch(function, device):
    x, indices = torch.arange(12.0).reshape(3, 4).to(device), torch.tensor([1, -1]).to(device)
    wanted = function(x, indices)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), gpuidx.torch.enable():
        assert_equal(torch.compile(function, fullgraph=True)(x, indices), wanted)


def total(x):
    return x.index_add(0, ZEROS.to(x.device), TERMS.to(x.device))[0]


@pytest.mark.slow
def test_the_back_end_is_exact_unless_a_switch_says_otherwise():
    ours, x = torch.compile(total, backend="gpuidx"), torch.zeros(2)
    assert ours(x) == 2
    with gpuidx.torch.enable(exact=False):
        assert ours(x) == 1
    assert ours(x) == 2


@pytest.mark.slow
@pytest.mark.parametrize("device", PLACES)
def test_a_plain_compile_follows_the_switch_with_one_graph_for_each_state(device):
    # In whatever order atomics add the ones, each is lost.
    operands = torch.full([2], 2.0**24), ZEROS, torch.ones(4)
    x, zeros, ones = (each.to(device) for each in operands)
    plain = torch.compile(lambda: x.index_add(0, zeros, ones)[0] - 2**24)
    assert plain() == 0
    for turn in range(3):
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            with gpuidx.torch.enable() as switch:
                assert plain() == 4
            assert plain() == 0
        assert (switch.calls, switch.missed) == ({"index_add": 1}, {})


@pytest.mark.slow
def test_a_graph_that_was_compiled_before_the_first_switch_is_compiled_again():
    code = f"""import torch, gpuidx.torch
from {__name__} import total
plain, x = torch.compile(total), torch.zeros(2)
before = plain(x).item()
gpuidx.torch.enable()
print(before, plain(x).item())"""
    assert run_python(code) == "1.0 2.0\n"


@pytest.mark.slow
def test_the_backward_pass_of_a_plain_graph_is_refused_under_a_later_switch():
    x = torch.zeros(2, requires_grad=True)
    loss = torch.compile(lambda x, i: x[i].sum())(x, ZEROS)
    with gpuidx.torch.enable(), pytest.raises(RuntimeError, match="Inductor's own index_put"):
        loss.backward()
    assert x.grad is None


def test_what_runs_outside_a_graph_is_covered_by_the_switch():
    @torch.compiler.disable(recursive=False)
    def outside(x):
        return x.index_add(0, ZEROS, TERMS)

    with gpuidx.torch.enable():
        assert torch.compile(lambda x: outside(x), backend="gpuidx")(torch.zeros(1)) == 2
