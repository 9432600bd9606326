"""Deposit particles on a periodic grid, and assemble a finite-element load vector."""

import numpy as np

import common
from common import Array, Namespace
from gpuidx import at


def cloud_in_cell(xp: Namespace, positions: Array, masses: Array) -> tuple[Array, Array, Array]:
    """Give the rows and columns of each particle's four nearest nodes, and its share for each."""
    cells = xp.floor(positions)
    offsets = positions - cells
    nodes = cells.astype(np.int64)[:, :, None] + xp.arange(2)
    weights = xp.stack([1 - offsets, offsets], axis=-1)
    shares = masses[:, None, None] * weights[:, 0, :, None] * weights[:, 1, None, :]
    return nodes[:, 0, :, None], nodes[:, 1, None, :], shares


def deposit(grid: Array, rows: Array, columns: Array, shares: Array) -> Array:
    """Particles may have left the box on any side, by any distance."""
    return at(grid)[rows, columns].add(shares, mode="wrap")


def element_loads(points: Array, triangles: Array, force: Array) -> Array:
    """A linear triangle passes a third of the force on its area to each corner."""
    a, b, c = (at(points)[triangles[:, corner]].get() for corner in range(3))
    areas = abs((b - a)[:, 0] * (c - a)[:, 1] - (b - a)[:, 1] * (c - a)[:, 0]) / 2
    return areas[:, None, None] * force / 3


def assemble(vector: Array, triangles: Array, loads: Array, is_fixed: Array) -> Array:
    """`vector` has a row for each node. Those that are held in place take no load."""
    assembled = at(vector)[triangles].add(loads)
    return at(assembled)[is_fixed].set(0, out=assembled)


def make_particles(count: int = 100_000, size: int = 64) -> tuple[Array, Array, Array]:
    rng = np.random.default_rng(0)
    positions = rng.standard_normal((count, 2), np.float32) * size
    return np.zeros((size, size), np.float32), positions, rng.random(count, np.float32)


def make_mesh(side: int = 60) -> tuple[Array, Array, Array]:
    """A square of uneven triangles, held along one edge."""
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, (side * side, 2))
    points = np.indices((side, side)).reshape(2, -1).T + jitter
    corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1, 1)
    triangles = corners + np.array([[0, 1, side], [1, side + 1, side]])
    return points, triangles.reshape(-1, 3), np.arange(side * side) < side


def main() -> None:
    xp = common.command_line(__doc__).xp
    fetch = getattr(xp, "asnumpy", np.asarray)

    grid, positions, masses = make_particles()
    rows, columns, shares = cloud_in_cell(xp, xp.asarray(positions), xp.asarray(masses))
    density = fetch(deposit(xp.asarray(grid), rows, columns, shares))
    backwards = deposit(xp.asarray(grid), rows[::-1], columns[::-1], shares[::-1])
    is_same = density.tobytes() == fetch(backwards).tobytes()
    print("The density has the same bits with the particles reversed:", is_same)

    points, triangles, is_fixed = map(xp.asarray, make_mesh())
    loads = element_loads(points, triangles, xp.asarray([0.5, -9.81]))
    zeros = xp.zeros(points.shape)
    vector = fetch(assemble(zeros, triangles, loads, is_fixed))
    backwards = assemble(zeros, triangles[::-1], loads[::-1], is_fixed)
    is_same = vector.tobytes() == fetch(backwards).tobytes()
    print("The load vector has the same bits with the triangles reversed:", is_same)


if __name__ == "__main__":
    main()
