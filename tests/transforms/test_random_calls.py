"""Derivatives of random calls, in both modes, against finite differences and stock operators."""

from functools import partial

import jax
import numpy as np
import pytest
import torch

from tests.transforms.random_calls import random_call

# torch's forward mode calls it on first use.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is")

TORCH_NAMES = {"add": "sum", "mul": "prod", "min": "amin", "max": "amax", "mean": "mean"}


def terms_of(flat, x, other):
    pairs = (x, flat.of_x), (other, flat.of_other)
    first, *rest = (each.reshape(-1)[listed] for each, listed in pairs if listed is not None)
    return first * rest[0] if rest else first


def stock_torch(flat, shape, x, other):
    x, other = x.double(), other.double()
    start = x if flat.fill is None else x.new_full(shape, flat.fill)
    places, terms = torch.from_numpy(flat.places), terms_of(flat, x, other)
    if flat.reduction is None:  # torch would give a gradient to the updates that lose, too
        last = [*{place: number for number, place in enumerate(flat.places)}.values()]
        return start.flatten().index_copy(0, places[last], terms[last]).reshape(shape)
    options = {"reduce": TORCH_NAMES[flat.reduction], "include_self": flat.include_self}
    return start.flatten().scatter_reduce(0, places, terms, **options).reshape(shape)


def stock_jax(flat, shape, x, other):
    x, other = x.astype(float), other.astype(float)
    start = (x if flat.fill is None else jax.numpy.full(shape, flat.fill)).ravel()
    terms, counts = terms_of(flat, x, other), np.bincount(flat.places, minlength=start.size)
    if flat.reduction and not flat.include_self:
        start = start.at[flat.places].set({"min": np.inf, "max": -np.inf}.get(flat.reduction, 0))
    method = {None: "set", "mean": "add"}.get(flat.reduction, flat.reduction)
    result = getattr(start.at[flat.places], method)(terms)
    if flat.reduction == "mean":
        result /= np.maximum(counts + flat.include_self, 1)
    return result.reshape(shape)


def directions(call, seed):
    random = np.random.default_rng([seed, 1])
    arrays = call.x, call.other, call.function(call.x, call.other)
    *tangents, slopes = (np.array(random.standard_normal(a.shape), a.dtype) for a in arrays)
    return tuple(tangents), slopes


def finite_difference(call, tangents, step=1e-7):
    def moved(step):
        pairs = zip((call.x, call.other), tangents, strict=True)
        return call.function(*(np.array(a + step * t.astype(float)) for a, t in pairs))

    return (moved(step) - moved(-step)) / (2 * step)


def torch_gradients(function, call, slopes):
    result, pull_back = torch.func.vjp(function, torch.tensor(call.x), torch.tensor(call.other))
    return result, *pull_back(torch.tensor(slopes))


def assert_close(found, wanted):
    for each, right in zip(map(np.asarray, found), map(np.asarray, wanted), strict=True):
        tolerance = 1e-6 if right.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(each, right, rtol=tolerance, atol=tolerance, strict=True)


def check_tangent(found, call, tangents):
    np.testing.assert_allclose(found, finite_difference(call, tangents), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(300))
def test_in_torch(seed):
    tangents, slopes = directions(call := random_call(seed), seed)
    stock = partial(stock_torch, call.flat, slopes.shape)
    assert_close(*(torch_gradients(f, call, slopes) for f in (call.function, stock)))
    given = (tuple(map(torch.tensor, each)) for each in ((call.x, call.other), tangents))
    check_tangent(torch.func.jvp(call.function, *given)[1], call, tangents)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(300, 318))
def test_in_jax(seed):
    def derivatives(function):
        def both_modes(*arrays):
            result, pull_back = jax.vjp(function, *arrays)
            return result, *pull_back(slopes), jax.jvp(function, arrays, tangents)[1]

        with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
            return jax.jit(both_modes)(call.x, call.other)

    tangents, slopes = directions(call := random_call(seed), seed)
    found = derivatives(call.function)
    check_tangent(found[3], call, tangents)
    if call.flat.reduction == "mul":  # which JAX differentiates only without duplicates
        stock = partial(stock_torch, call.flat, slopes.shape)
        assert_close(found[:3], torch_gradients(stock, call, slopes))
    else:
        assert_close(found, derivatives(partial(stock_jax, call.flat, slopes.shape)))
