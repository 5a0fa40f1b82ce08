import itertools

import numpy as np
import pytest
from sklearn.svm import OneClassSVM

from tu_transforms.detectors.combined import Adversarial
from tu_transforms.detectors.features import Features
from tu_transforms.detectors.measures.edges import EdgeFitting, EdgeMeasures
from tu_transforms.topology.sliced_wasserstein import SlicedWasserstein


def diagrams(count, seed, scale=1.0):
    rng, found = np.random.default_rng(seed), np.empty(count, object)
    for index in range(count):
        births = rng.exponential(scale, rng.integers(20, 60))
        found[index] = np.float32([births, births * np.maximum(rng.uniform(-1, 1, len(births)), 0)]).T
    return found


def sliced_wasserstein(one, other):
    """The definition: add each diagram's image on the diagonal to the other, project, sort and compare."""
    one, other = one.astype(float), other.astype(float)
    angles = np.linspace(-np.pi / 2, np.pi / 2, 50, endpoint=False)
    projected = [
        np.sort(
            np.vstack([own, foreign.mean(axis=1, keepdims=True).repeat(2, 1)]) @ [np.cos(angles), np.sin(angles)], 0
        )
        for own, foreign in ((one, other), (other, one))
    ]
    return np.abs(projected[0] - projected[1]).sum(axis=0).mean()


def direct(rows, columns):
    return np.reshape([sliced_wasserstein(*pair) for pair in itertools.product(rows, columns)], (len(rows), -1))


def observed(planar):
    return Features(*[None] * 5, planar=planar)


def tied(count, seed):
    return [np.unique(points.round(), axis=0).repeat(2, 0) + np.float32([1, 0]) for points in diagrams(count, seed)]


def thin(count, seed):
    return [np.stack([points[:, 0], np.nextafter(points[:, 0], 0)], 1) for points in diagrams(count, seed)]


NONE = np.empty((0, 2), np.float32)


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        pytest.param([*diagrams(4, 0), NONE], [NONE, *diagrams(50, 1)], id="random and empty"),
        pytest.param(diagrams(3, 0, scale=1e20), diagrams(3, 1), id="far larger"),
        pytest.param(diagrams(3, 0, scale=1e-20), diagrams(3, 1, scale=1e-20), id="tiny"),
        pytest.param(tied(4, 0), tied(4, 1), id="ties"),
        pytest.param(thin(3, 0), diagrams(3, 1), id="next to the diagonal"),
        pytest.param([NONE], [NONE], id="nothing"),
    ],
)
def test_the_distance_equals_the_direct_one(rows, columns):
    np.testing.assert_allclose(SlicedWasserstein(columns)(rows), direct(rows, columns), rtol=2e-6)


def test_a_diagram_is_at_no_distance_from_itself():
    assert not SlicedWasserstein(diagrams(20, 0))(diagrams(20, 0)).diagonal().any()


def fitted(clean):
    fitting = EdgeFitting()
    fitting.add(observed(clean), np.arange(len(clean)))
    return fitting.finish()


def test_the_measure_is_scikit_learns_on_the_exact_kernel():
    clean, new = diagrams(40, 0), np.concatenate([diagrams(10, 1), diagrams(5, 2, scale=2)])
    arrays = fitted(clean)
    svm = OneClassSVM(kernel="precomputed", nu=0.1).fit(np.exp(-direct(clean, clean) / arrays["edge_bandwidth"]))
    expected = svm.score_samples(np.exp(-direct(new, clean) / arrays["edge_bandwidth"])) / svm.dual_coef_.sum()
    np.testing.assert_allclose(EdgeMeasures(arrays)(observed(new))["edge_svm"], -np.log(expected), rtol=1e-5)


def test_the_svm_sees_the_most_persistent_points_and_the_counts_see_all():
    measures, rng = EdgeMeasures(fitted(diagrams(10, 0))), np.random.default_rng(0)
    lasting, fleeting = rng.uniform([2, 0], [3, 1], (2000, 2)), rng.uniform([1, 0.5], [1.2, 0.9], (500, 2))
    found = measures(observed(np.fromiter([lasting, np.vstack([fleeting, lasting])], object)))
    assert found["edge_points"].tolist() == [2000, 2500]
    assert found["edge_svm"][0] == pytest.approx(found["edge_svm"][1], rel=1e-6)


def test_counts_are_measured_even_if_every_clean_diagram_was_empty():
    arrays = fitted(np.fromiter(np.empty((3, 0, 2), np.float32), object))
    found = EdgeMeasures(arrays)(observed(np.fromiter(np.float32([[[3, 0], [2, 1], [1, 0]]]), object)))
    assert (found["edge_points"], found["edge_components"]) == (3, 2)
    assert 0 < found["edge_svm"] < np.inf


@pytest.mark.parametrize(
    ("name", "value"),
    [("edge_points", 50), ("edge_points", 150), ("edge_components", 50), ("edge_components", 150), ("edge_svm", 150)],
)
def test_any_measure_alone_makes_a_record_strange(name, value):
    rng = np.random.default_rng(0)
    calibration = {key: rng.poisson(100, 1000) for key in ("edge_points", "edge_components", "edge_svm")}
    calibration["predicted_class"] = np.zeros(1000, int)
    record = {key: np.median(values, keepdims=True).astype(int) for key, values in calibration.items()}
    score = Adversarial(calibration)
    assert score(record | {name: np.array([value])}) > np.quantile(score(calibration), 0.99)
