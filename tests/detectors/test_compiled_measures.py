"""The compiled measures against the same formulas in plain NumPy, SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from tu_transforms.detectors.features import Features
from tu_transforms.detectors.fit import doubt
from tu_transforms.detectors.measures.neighbours import NeighbourFitting, Neighbours
from tu_transforms.topology.distance import root_profiles


def embedded(count, width, classes, rng):
    embedding = np.float32(rng.normal(size=(count, width)) * (rng.random((count, width)) < 0.6))
    embedding[0] = 0
    return Features(rng.integers(classes, size=count), None, np.zeros((count, 3)), {}, embedding)


@pytest.mark.parametrize("width", [1, 3, 64, 256])
def test_neighbours_are_those_of_a_plain_search(width):
    rng = np.random.default_rng(width)
    training, new = embedded(1500, width, 2, rng), embedded(60, width, 3, rng)
    fitting = NeighbourFitting(training)
    fitting.add(training, np.arange(1500))
    arrays = fitting.finish()
    points, labels = arrays["neighbour_points"], arrays["neighbour_classes"]
    queries = np.hstack([normalize(new.embedding), ~new.embedding.any(axis=1, keepdims=True)])
    found = Neighbours(arrays, 3)(new)
    for label, sample in enumerate([points[labels == 0], points[labels == 1], points[::2]]):
        apart, _ = NearestNeighbors().fit(sample).kneighbors(queries[new.classes == label], 5)
        np.testing.assert_allclose(found[new.classes == label], np.sqrt(apart**2 + 1e-3).mean(axis=1), atol=2e-5)


def test_doubt_is_the_log_odds_against_the_prediction():
    logits = np.random.default_rng(0).integers(-4, 4, (200, 5)).astype(np.float32)
    confidence = softmax(logits.astype(float), axis=1).max(axis=1)
    np.testing.assert_allclose(doubt(logits), np.log((1 - confidence) / confidence), atol=1e-9)
    assert doubt(np.float32([[900, 0], [np.inf, -np.inf]])).tolist() == [-900, -2e30]


def test_profiles_are_roots_of_means_over_runs_of_ranks():
    long, short = np.random.default_rng(0).random((2, 4, 96), np.float32)
    expected = np.hstack([long.reshape(4, 8, 12).mean(axis=2), short[:, :5]])
    np.testing.assert_allclose(root_profiles([long, short[:, :5]], 8) ** 2, expected, rtol=1e-6)
