"""Small inputs that indexing libraries have got wrong, with answers written out in full.

The reference takes the tests of `FAULTS` too, which anchors everything that is compared with it.
"""

import ml_dtypes
import numpy as np
import pytest

from gpuidx.conformance import _reference
from gpuidx.conformance._calls import call
from gpuidx.conformance._layouts import VAST_BYTES
from tests.helpers import assert_same_bits


def f32(values):
    return np.array(values, np.float32)


def bits(*patterns):
    return np.array(patterns, np.uint32).view(np.float32)


def big_table():
    table = np.zeros(VAST_BYTES, np.uint8)[: 65537 * 32768].reshape(65537, 32768)
    table[-1] = 9
    return table


def fold(reduction, x, indices, updates, **options):
    return call("scatter", x, np.array(indices), updates, reduction=reduction, **options)


PAIRS = [[1, 2, 3], [4, 5, 6]]
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
LONG = np.arange(140, dtype=np.float32).reshape(2, 70)
BACKWARDS = np.tile(np.arange(70)[::-1], (2, 1))

FAULTS = {
    "32-bit offset into a big table": lambda: (
        call("gather", big_table(), np.array([65536], np.int32)),
        np.full((1, 32768), 9, np.uint8),
    ),
    "axis length held in the index's dtype": lambda: (
        call("gather", 2 * f32(range(256)), np.array([200], np.uint8)),
        f32([400]),
    ),
    "reduction chosen by item size": lambda: (
        fold("mul", np.int32([-4]), [0, 0], np.int32([5, 3])),
        np.int32([-60]),
    ),
    "vector access on an unaligned view": lambda: (
        fold("add", np.zeros((1, 4), np.float32), [0, 0], f32(range(9))[1:].reshape(2, 4)),
        f32([[6, 8, 10, 12]]),
    ),
    "nothing to scatter": lambda: (
        call("scatter_elements", f32([[6, 7]]), np.zeros((0, 2), int), np.zeros((0, 2), "f4")),
        f32([[6, 7]]),
    ),
    "negative and positive names of one place": lambda: (
        fold("add", f32([1, 2, 3]), [-1, 2], f32([10, 20])),
        f32([1, 2, 33]),
    ),
    "tuple read as a list of rows": lambda: (
        call("scatter_nd", f32([[1, 2], [3, 4]]), (1, 0), 9, reduction="max"),
        f32([[1, 2], [9, 4]]),
    ),
    "smaller indices refused or broadcast": lambda: (
        call("gather_elements", f32(PAIRS), np.array([[2, 0]]), axis=1),
        f32([[3, 1]]),
    ),
    "huge bound with a negative step": lambda: (
        call("strided_slice", f32([4, 5, 6]), [-1], [2**63 - 1], [-1]),
        f32([]),
    ),
    "max started from zero": lambda: (
        fold("max", f32([0, 0]), [0, 0], f32([-7, -2]), include_self=False),
        f32([-2, 0]),
    ),
    "half precision stalls": lambda: (
        fold("add", np.zeros(1, ml_dtypes.bfloat16), [0] * 512, np.ones(512, ml_dtypes.bfloat16)),
        np.array([512], ml_dtypes.bfloat16),
    ),
    "order of addition": lambda: (fold("add", f32([0]), [0] * 4, f32([1e8, 1, -1e8, 1])), f32([2])),
    "winner follows memory order": lambda: (
        call(
            "scatter",
            f32([0, 0]),
            np.asfortranarray([[1, 0], [0, 1]]),
            np.asfortranarray(f32([[1, 2], [3, 4]])),
        ),
        f32([3, 4]),
    ),
    "threads race on duplicates": lambda: (
        fold(None, f32([[0, 0]]), [0] * 200_000, f32(range(200_000)).repeat(2).reshape(-1, 2)),
        f32([[199_999, 199_999]]),
    ),
    "long axis": lambda: (call("gather_elements", LONG, BACKWARDS, axis=1), LONG[:, ::-1]),
    "negative scalar wrapped by the wrong axis": lambda: (
        call("gather", f32(PAIRS), -1, axis=1),
        f32([3, 6]),
    ),
    "n-d indices on an inner axis": lambda: (
        call("gather", CUBE, np.array([[2, 0], [1, 1]]), axis=1),
        np.take(CUBE, [[2, 0], [1, 1]], axis=1),
    ),
    "one-element indices lose the axis": lambda: (
        call("gather", f32(PAIRS), np.array([1]), axis=1),
        f32([[2], [5]]),
    ),
    "subnormals flushed": lambda: (fold("add", bits(1), [0, 0], bits(2, 4)), bits(7)),
    "NaN payload kept by a fold": lambda: (
        fold("add", bits(0xFFC00001, 0x7F800001), [0], bits(0)),
        bits(0x7FC00000, 0x7F800001),
    ),
    "zeros tie": lambda: (fold("min", f32([0.0]), [0, 0], f32([-0.0, 0.0])), f32([-0.0])),
    "negative zeros sum to +0": lambda: (
        fold("add", f32([5]), [0, 0], f32([-0.0, -0.0]), include_self=False),
        f32([-0.0]),
    ),
    "mean truncates or overflows": lambda: (
        fold("mean", np.int8([-128, 127]), [0, 1], np.int8([-1, 127]), include_self=True),
        np.int8([-65, 127]),
    ),
    "weight fused with the sum": lambda: (
        call("segment_reduce", f32([-1, 1 + 2**-12]), [0, 2], weights=f32([1, 1 + 2**-12])),
        f32([2**-11]),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_known_fault(device, fault):
    made, wanted = FAULTS[fault]()
    assert_same_bits(device.perform(made), wanted)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_reference_has_no_known_fault(fault):
    made, wanted = FAULTS[fault]()
    assert_same_bits(made.run(_reference), wanted)


def test_negative_indices_are_left_unchanged(device):
    indices = np.array([-1, 2])
    device.perform(call("scatter", f32([1, 2, 3]), indices, f32([10, 20]), reduction="add"))
    assert indices.tolist() == [-1, 2]


def test_a_bad_component_raises_though_its_offset_is_in_range(device):
    with pytest.raises(IndexError, match=r"indices\[1\] is 3, but axis 1 of x has size 3"):
        device.perform(call("gather_nd", f32(PAIRS), (0, 3)))


def test_a_bad_index_leaves_the_device_working(device):
    with pytest.raises(IndexError):
        device.perform(call("gather", f32([4, 5]), np.array([2])))
    assert_same_bits(device.perform(call("gather", f32([4, 5]), np.array([1]))), f32([5]))


@pytest.mark.parametrize(("rank", "axis"), [(r, a) for r in (3, 4, 5) for a in range(-r, r)])
def test_scatter_elements_at_high_rank_is_a_plain_loop(device, rank, axis):
    rng = np.random.default_rng(rank)
    x, updates = rng.random((2, *(2, 3, 4, 2, 3)[:rank]), np.float32)
    indices = rng.integers(x.shape[axis], size=x.shape)
    wanted = x.copy()
    for position in np.ndindex(x.shape):
        place = list(position)
        place[axis] = indices[position]
        wanted[tuple(place)] = updates[position]
    assert_same_bits(
        device.perform(call("scatter_elements", x, indices, updates, axis=axis)), wanted
    )


def test_an_ordered_add_equals_numpys_add_at(device):
    rng = np.random.default_rng(0)
    x, indices = rng.standard_normal((50, 12)), rng.integers(-50, 50, 3000)
    updates, wanted = rng.standard_normal((3000, 12)), x.copy()
    np.add.at(wanted, indices, updates)
    assert_same_bits(device.perform(fold("add", x, indices, updates, exact=False)), wanted)


def test_grouping_and_folding_by_segment_equals_a_scatter(device):
    rng = np.random.default_rng(0)
    indices, updates = rng.zipf(1.5, 3000) % 90, rng.standard_normal((3000, 5), np.float32)
    order, offsets = device.perform(call("group", indices, 100))
    scattered = fold("add", np.zeros((100, 5), np.float32), indices, updates, include_self=False)
    reduced = call("segment_reduce", updates, offsets, indices=order)
    assert_same_bits(device.perform(reduced), device.perform(scattered))


@pytest.mark.parametrize("size", [2**62 + 5, 2**63 - 1])
def test_every_index_of_the_longest_axes_is_judged_by_its_value(device, size):
    x, out = np.broadcast_to(np.uint8(7), size), np.zeros(4, np.uint8)
    device.perform(call("gather", x, np.array([0, size - 1, -1, -size]), out=out))
    assert out.tolist() == [7] * 4
    for stray in size, -size - 1:
        with pytest.raises(IndexError, match=rf"indices\[3\] is {stray}"):
            device.perform(call("gather", x, np.array([0, size - 1, -size, stray]), out=out))
