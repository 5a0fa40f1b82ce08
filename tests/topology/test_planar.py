from dataclasses import asdict

import gudhi
import numpy as np
import pytest

from tu_transforms.model.layers import Geometry
from tu_transforms.topology.planar import PlanarGraph

CASES = {
    "dense": ((1, 1, 40, 25), (1, 1, 40), Geometry()),
    "positions": ((1, 1, 9, 7), (1, 3, 9), Geometry()),
    "conv": ((3, 3, 2, 4), (7, 6, 2), Geometry()),
    "strided": ((3, 2, 3, 4), (8, 7, 3), Geometry(strides=(2, 3), padding=((0, 1), (2, 1)))),
    "grouped": ((2, 3, 2, 6), (6, 8, 4), Geometry(dilations=(2, 2), padding=((1, 1), (0, 0)), groups=2)),
}


def by_gudhi(matrix, x):
    weights, tree = np.abs(x.reshape(-1, 1) * matrix), gudhi.SimplexTree()
    for source, target in zip(*np.nonzero(weights), strict=True):
        tree.insert([source, len(matrix) + target], -float(weights[source, target]))
    tree.compute_persistence(persistence_dim_max=True)
    points = -tree.persistence_intervals_in_dimension(0).reshape(-1, 2)
    return sorted(np.maximum(points, 0).tolist())


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("share", [0.1, 0.4, 1])
@pytest.mark.parametrize("case", CASES)
def test_diagrams_equal_gudhis(case, share, tied):
    (kernel_shape, input_shape, geometry), rng = CASES[case], np.random.default_rng(0)
    kernel = np.float32(rng.normal(0, 2, kernel_shape) * (rng.random(kernel_shape) < share))
    x = np.float32(rng.normal(0, 2, (4, *input_shape)) * (rng.random((4, *input_shape)) < 0.7))
    if tied:
        kernel, x = kernel.round(), x.round()
    basis = np.eye(x[0].size, dtype=np.float32).reshape(-1, *input_shape)
    matrix = geometry.convolve(basis, kernel).reshape(len(basis), -1)
    found = PlanarGraph(kernel, input_shape, **asdict(geometry)).diagrams(x)
    assert [sorted(points.tolist()) for points in found] == [by_gudhi(matrix, record) for record in x]


@pytest.mark.parametrize(("weight", "value"), [(0, 1), (1, 0)])
def test_a_graph_without_edges_has_no_points(weight, value):
    (points,) = PlanarGraph(np.full((1, 1, 3, 2), weight), (1, 1, 3)).diagrams(np.full((1, 1, 1, 3), value))
    assert points.shape == (0, 2)


def test_a_product_that_overflows_stays_finite():
    (points,) = PlanarGraph(np.full((1, 1, 1, 1), 1e30), (1, 1, 1)).diagrams(np.full((1, 1, 1, 1), 1e30))
    assert points.tolist() == [[np.finfo(np.float32).max, 0]]
