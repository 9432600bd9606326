"""The particles and the finite elements, on NumPy and on a GPU."""

import numpy as np
import pytest

import grids
from tests.helpers import assert_same_bits
from tests.test_examples import output_of


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_both_results_have_the_same_bits_in_another_order(place, capsys):
    lines = output_of(grids, capsys, "--device", place)
    assert [line.split()[-1] for line in lines] == ["True", "True"]


def test_no_mass_is_lost_and_a_gpu_deposits_the_same(gpu):
    grid, positions, masses = grids.make_particles(3000, 16)
    inputs = grid, *grids.cloud_in_cell(np, positions, masses)
    density = grids.deposit(*inputs)
    assert density.sum() == pytest.approx(masses.sum(), rel=1e-5)
    assert_same_bits(gpu.get(grids.deposit(*map(gpu.put, inputs))), density)


def test_a_gpu_assembles_the_same(gpu):
    points, triangles, is_fixed = grids.make_mesh(20)
    loads = grids.element_loads(points, triangles, np.array([0.5, -9.81]))
    inputs = np.zeros(points.shape), triangles, loads, is_fixed
    assert_same_bits(gpu.get(grids.assemble(*map(gpu.put, inputs))), grids.assemble(*inputs))
