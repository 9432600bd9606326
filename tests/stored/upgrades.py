"""Calls whose meaning changed after 0.2.0: as each was written then, and once upgraded."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

import gpuidx
import gpuidx.torch
from gpuidx import at, group, scatter, segment_reduce
from gpuidx.conformance._random import Random

_random = Random("upgrades")
X, UPDATES = _random.numbers((5, 3), "float32"), _random.numbers((400, 3), "float32")
KEYS, WEIGHTS = _random.below(5, (400,)), _random.numbers((400,), "float32")
BYTES, TIMES = _random.bits((400,), "uint8"), 17 * 10**17 + _random.below(10**9, (400,))
PADDED, CUTS = np.where(KEYS == 4, -1, KEYS), np.array([0, 150, 150, 400])


class Upgrade(NamedTuple):
    before: Callable[[], Any]
    after: Callable[[], Any]


def _by_options(function, *arguments, **step):
    return lambda **given: Upgrade(
        lambda: function(*arguments, **given), lambda: function(*arguments, **given, **step)
    )


def _gradient(**options):
    x, rows = torch.tensor(X, requires_grad=True), torch.tensor(KEYS)
    result = segment_reduce(x, torch.arange(401), indices=rows, **options)
    return torch.autograd.grad(result, x, torch.tensor(UPDATES))[0]


def _after_group():
    order, offsets = group(PADDED, 4, mode="pad")
    return segment_reduce(UPDATES, offsets, indices=order, weights=WEIGHTS[order])


_ORDERED_MEAN = {"exact": False, "include_self": True}

UPGRADES = {
    "scatter": _by_options(scatter, X, KEYS, UPDATES, exact=False)(reduction="add"),
    "at": _by_options(at(X)[KEYS].add, UPDATES, exact=False)(),
    "segments": _by_options(segment_reduce, UPDATES, CUTS, exact=False)(weights=WEIGHTS),
    "backward sums": _by_options(_gradient, exact=False)(),
    "mean": _by_options(scatter, X, KEYS, UPDATES, **_ORDERED_MEAN)(reduction="mean"),
    "mean of at": _by_options(at(X)[KEYS].mean, UPDATES, **_ORDERED_MEAN)(),
    "mean of integers": _by_options(scatter, TIMES[:5], KEYS, TIMES, exact=False)(
        reduction="mean", include_self=False
    ),
    "sum of bytes": _by_options(segment_reduce, BYTES, CUTS, dtype=BYTES.dtype)(),
    "sum of bools": _by_options(segment_reduce, BYTES > 9, CUTS, dtype=bool)(),
    "product of bytes": _by_options(segment_reduce, BYTES | 1, CUTS, dtype="u1")(reduction="mul"),
    "segment mean of integers": _by_options(
        segment_reduce, TIMES, CUTS, dtype=TIMES.dtype, exact=False
    )(reduction="mean"),
    "starts": Upgrade(
        lambda: segment_reduce(TIMES, [0, 150]),
        lambda: segment_reduce(TIMES, [0, 150, 400])[:-1],
    ),
    "part": Upgrade(
        lambda: segment_reduce(TIMES, [7, 9, 30]),
        lambda: segment_reduce(TIMES[7:30], np.array([7, 9, 30]) - 7),
    ),
    "ignored keys": Upgrade(
        _after_group,
        lambda: segment_reduce(UPDATES, group(PADDED, 4, mode="pad"), weights=WEIGHTS, exact=False),
    ),
    "tuple": Upgrade(lambda: scatter(X, ([0], [1]), -1), lambda: scatter(X, [[0], [1]], -1)),
    "negative int": Upgrade(
        lambda: at(X)[[0, 1], -1].set(9, mode="pad"),
        lambda: at(X)[[0, 1], np.array(-1)].set(9, mode="pad"),
    ),
    "list of arrays": Upgrade(
        lambda: scatter(X, [0], [np.full(3, 0.1)]),
        lambda: scatter(X, [0], [np.full(3, 0.1).astype(X.dtype)]),
    ),
}


def _switched(**options):
    with gpuidx.torch.enable(**options):
        return torch.tensor(X).index_add(0, torch.tensor(KEYS), torch.tensor(UPDATES))


UPGRADES["switch"] = _by_options(_switched, exact=False)()
