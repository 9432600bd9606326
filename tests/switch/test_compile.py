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
    plain, x = torch.compile(total), torch.zeros(2).to(device)
    torchs = plain(x).item()
    assert torchs != 2
    for turn in range(3):
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            with gpuidx.torch.enable() as switch:
                assert plain(x) == 2
            assert plain(x) != 2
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
