"""Launches, scratch and global memory traffic, as the emulator counts them."""

import pytest

from bench.traffic import WORKLOADS, count

# The most that each may take: launches, scratch bytes an index, and bytes over the floor.
LIMITS = {
    "gather, rows of 1 KB": (1, 0, 1.25),
    "gather, rows of 64 B": (1, 0, 1.25),
    "gather, unaligned rows": (1, 0, 1.25),
    "gather_elements, last axis": (1, 0, 1.25),
    "gather_elements, leading axis": (1, 0, 1.25),
    "gather_nd, rows of 256 B": (1, 0, 1.25),
    "slice, crop": (1, 0, 1.25),
    "slice, steps of 2": (1, 0, 1.25),
    "slice, reversed": (1, 0, 1.25),
    "slice, transposed": (1, 0, 1.25),
    "bags, rows of 1 KB": (1, 0, 1.25),
    "cache write, 64 indices": (1, 0, 1.25),
    "scatter_elements add, last axis": (1, 0, 1.25),
    "scatter_elements add, leading axis": (1, 0, 1.25),
    "row add, 1,024 rows of 1 KB": (1, 0, 1.25),
    "row add, 8,192 rows of 1 KB": (8, 32, 1.25),
    "row add, one hot row": (8, 32, 1.25),
    "flat add, 1M into 100k": (9, 32, None),
}
# Where the indices or a step spread a warp's accesses, whatever the kernel.
SCATTERED = ("gather_elements", "slice, steps of 2")


def test_every_workload_has_limits():
    assert LIMITS.keys() == WORKLOADS.keys()


@pytest.mark.parametrize("name", LIMITS)
def test_counts(name):
    launches, scratch, over_floor = LIMITS[name]
    counted = count(name)
    assert counted.launches <= launches
    assert counted.scratch_bytes <= scratch * counted.index_count
    if over_floor is None:
        assert counted.bytes <= 64 * counted.index_count
    else:
        # Under the floor only by the loads that two lanes of a warp happen to share.
        assert 0.99 * counted.floor <= counted.bytes <= over_floor * counted.floor
    if not name.startswith(SCATTERED):
        assert counted.sector_bytes <= 1.35 * counted.bytes
