"""PositionsGraph against SciPy's tree of the block-diagonal matrix."""

import pickle

import numpy as np
import pytest

from tests.oracle import scipy_diagram
from tu_transforms.errors import InputError
from tu_transforms.topology.positions import PositionsGraph


@pytest.mark.parametrize("decimals", [0, 6])
def test_matches_scipy(decimals):
    rng = np.random.default_rng(0)
    for positions, m, n in rng.integers(1, 8, (30, 3)):
        weights, x = rng.normal(size=(m, n)).round(decimals), rng.normal(size=(3, positions, m)).round(decimals)
        diagrams = pickle.loads(pickle.dumps(PositionsGraph(weights, positions))).diagrams(x)
        matrix = np.kron(np.eye(positions), weights)
        assert (diagrams.dtype, diagrams.flags.c_contiguous) == (np.float32, True)
        np.testing.assert_array_equal(diagrams, [scipy_diagram(matrix, record.ravel()) for record in x])


def test_no_records():
    assert PositionsGraph(np.ones((2, 3)), 4).diagrams(np.empty((0, 4, 2))).shape == (0, 19)


def test_bad_input_is_refused():
    graph, x = PositionsGraph(np.ones((2, 3)), 4), np.ones((3, 4, 2))
    x[2, 1, 0] = np.nan
    with pytest.raises(InputError, match="Record 2"):
        graph.diagrams(x)
    with pytest.raises(InputError, match=r"\(records, 4, 2\)"):
        graph.diagrams(x[:, :3])
    with pytest.raises(InputError, match="positions is 0"):
        PositionsGraph(np.ones((2, 3)), 0)
