"""A broadcast operand that overlaps `out` is copied once, and not once for each repeat."""

import cupy
import numpy as np
import pytest

import gpuidx
from tests.helpers import assert_same_bits, peak_bytes

REPEATS = 1000


def add_own_row(xp, x, zeros):
    return gpuidx.scatter(x, zeros, xp.broadcast_to(x[0], (REPEATS, 64)), reduction="add", out=x)


def index_by_own_row(xp, x, zeros):
    indices = xp.broadcast_to(x[0], (REPEATS, 64))
    return gpuidx.scatter_elements(x, indices, 1, reduction="add", mode="drop", out=x)


def spread_own_row(xp, x, zeros):
    return gpuidx.replace_slice(x, xp.broadcast_to(x[1, ::-1], x.shape), [], [], out=x)


def operands(write):
    rows = REPEATS if write is spread_own_row else 8
    return np.arange(rows * 64).reshape(rows, 64), np.zeros(REPEATS, int)


class Copying:
    """Broadcasts into memory of its own, so that nothing overlaps."""

    @staticmethod
    def broadcast_to(row, shape):
        return np.broadcast_to(row, shape).copy()


@pytest.mark.parametrize("write", [add_own_row, index_by_own_row, spread_own_row])
def test_on_the_cpu(write):
    assert_same_bits(write(np, *operands(write)), write(Copying, *operands(write)))
    x, zeros = operands(write)
    assert peak_bytes(lambda: write(np, x, zeros)) < REPEATS * x[0].nbytes / 4


@pytest.mark.parametrize("write", [add_own_row, index_by_own_row, spread_own_row])
def test_on_a_gpu(gpu, write):
    result = write(cupy, *map(gpu.put, operands(write)))
    assert_same_bits(gpu.get(result), write(Copying, *operands(write)))
