"""`torch.compile(backend="gpuidx")`, and a plain compile under the switch."""

import tomllib
from pkgutil import resolve_name

import pytest
import torch
from torch._dynamo.backends.registry import lookup_backend
from torch._inductor.utils import run_and_get_code

import gpuidx.torch
from tests.helpers import ROOT
from tests.switch.helpers import OPERATORS, assert_equal, every_write, operands, with_gradients
from tests.switch.test_switch import TERMS, ZEROS


@pytest.fixture(autouse=True)
def fresh_compiler():
    yield
    torch.compiler.reset()


def test_the_entry_point_names_the_back_end():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    name = project["entry-points"]["torch_dynamo_backends"]["gpuidx"]
    assert resolve_name(name) is lookup_backend("gpuidx")


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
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


@pytest.mark.slow
def test_a_plain_compile_warns_and_its_cache_entry_is_not_ours():
    def total(x):
        return x.index_add(0, ZEROS, TERMS)[0]

    plain, x = torch.compile(total), torch.zeros(2)
    plain(x)
    with gpuidx.torch.enable() as switch, pytest.warns(RuntimeWarning, match='backend="gpuidx"'):
        plain(x)
    assert switch.missed == {"torch.compile": 1}
    torch.compiler.reset()
    ours = torch.compile(total, backend="gpuidx")
    assert ours(x) == 1
    with gpuidx.torch.enable(exact=True):
        assert ours(x) == 2
    assert ours(x) == 1


def test_what_runs_outside_a_graph_is_covered_by_the_switch():
    @torch.compiler.disable(recursive=False)
    def outside(x):
        return x.index_add(0, ZEROS, TERMS)

    with gpuidx.torch.enable(exact=True):
        assert torch.compile(lambda x: outside(x), backend="gpuidx")(torch.zeros(1)) == 2
