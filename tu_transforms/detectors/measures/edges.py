"""The measures of planar diagrams in Goibert et al. (2022): two counts, and a one-class SVM."""

import numpy as np

from tu_transforms.detectors.features import Arrays, Features
from tu_transforms.detectors.sample import Sample, Sampling
from tu_transforms.topology.simd import PANEL
from tu_transforms.topology.sliced_wasserstein import SlicedWasserstein

_DIAGRAMS = 250
_NU = 0.1
_POINTS = 2000


class EdgeFitting(Sampling):
    """Samples clean diagrams, and fits the SVM to them."""

    def __init__(self) -> None:
        self._sample = Sample(_DIAGRAMS)

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        self._sample.add({"key": keys, "planar": _planar(extracted)})

    def finish(self) -> Arrays:
        """Return the arrays that `EdgeMeasures` needs.

        The kernel is `exp(-SW / (2 sigma^2))`, and its bandwidth `2 sigma^2` is the median distance in the sample.
        """
        from sklearn.svm import OneClassSVM  # Scoring does without it.

        diagrams = _most_persistent(self._sample.rows()["planar"])
        runs = range(0, len(diagrams), PANEL)
        apart = np.hstack([SlicedWasserstein(diagrams[first : first + PANEL])(diagrams) for first in runs])
        bandwidth = np.median(apart[apart > 0]) if apart.any() else 1.0
        svm = OneClassSVM(kernel="precomputed", nu=_NU).fit(np.exp(-apart / bandwidth))
        support = [diagrams[index] for index in svm.support_]
        return {
            "edge_bandwidth": np.array([bandwidth]),
            "edge_support_points": np.concatenate(support),
            "edge_support_sizes": np.array([len(points) for points in support]),
            "edge_coefficients": svm.dual_coef_[0] / svm.dual_coef_.sum(),
        }


class EdgeMeasures:
    """Gives the number of points, the number of infinite points, and the SVM's measure.

    That is minus the log of its weighted sum of kernels. It ranks records as the decision function does, reversed,
    and still tells them apart where every kernel rounds to 0.
    """

    def __init__(self, arrays: Arrays) -> None:
        self._bandwidth, self._coefficients = arrays["edge_bandwidth"].item(), arrays["edge_coefficients"]
        support = np.split(arrays["edge_support_points"], np.cumsum(arrays["edge_support_sizes"])[:-1])
        self._distances = SlicedWasserstein(support)

    def __call__(self, extracted: Features) -> Arrays:
        diagrams = _planar(extracted)
        apart = self._distances(_most_persistent(diagrams)) / self._bandwidth
        closest = apart.min(axis=1)
        return {
            "edge_points": np.array([len(points) for points in diagrams], np.int64),
            "edge_components": np.array([np.count_nonzero(points[:, 1] == 0) for points in diagrams], np.int64),
            "edge_svm": closest - np.log((np.exp(closest[:, None] - apart) * self._coefficients).sum(axis=1)),
        }


def _most_persistent(diagrams: np.ndarray) -> list[np.ndarray]:
    """Bound the SVM's time and memory on a large network, by leaving out the points closest to the diagonal."""
    return [
        points if len(points) <= _POINTS else points[np.argpartition(points[:, 1] - points[:, 0], _POINTS)[:_POINTS]]
        for points in diagrams
    ]


def _planar(extracted: Features) -> np.ndarray:
    if extracted.planar is None:
        raise ValueError("The adversarial detector needs planar diagrams. Observe with `identity.with_edges(...)`.")
    return extracted.planar
