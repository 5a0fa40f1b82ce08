"""The measures of planar diagrams in Goibert et al. (2022): two counts, and a one-class SVM."""

import numpy as np

from tu_transforms.detect.observed import Arrays, Observed
from tu_transforms.detect.sample import Sample
from tu_transforms.topology import sliced

_DIAGRAMS = 250
_NU = 0.1
_COVERED_BIRTHS = 0.999
_AT_ONCE = 32


class EdgeFitting:
    """Samples clean diagrams, and fits the SVM to them."""

    def __init__(self) -> None:
        self._sample = Sample(_DIAGRAMS)

    def add(self, observed: Observed, keys: np.ndarray) -> None:
        """Offer a batch to the sample."""
        self._sample.add({"key": keys, "planar": _planar(observed)})

    def merge(self, other: "EdgeFitting") -> None:
        """Take in another part of the training records."""
        self._sample.merge(other._sample)

    def finish(self) -> Arrays:
        """Return the arrays that `EdgeMeasures` needs.

        The kernel is `exp(-SW / (2 sigma^2))`, and its bandwidth `2 sigma^2` is the median distance in the sample.
        """
        from sklearn.svm import OneClassSVM  # Scoring does without it.

        diagrams = self._sample.rows()["planar"]
        births = np.concatenate(list(diagrams))[:, 0]
        reach = float(np.quantile(births, _COVERED_BIRTHS)) if len(births) else 1.0
        found = sliced.vectors(diagrams, reach).astype(np.float32)
        apart = sliced.distances(found.astype(np.float64), found.T)
        bandwidth = np.median(apart[apart > 0]) if apart.any() else reach
        svm = OneClassSVM(kernel="precomputed", nu=_NU).fit(np.exp(-apart / bandwidth))
        return {
            "edge_reach": np.array([reach]),
            "edge_bandwidth": np.array([bandwidth]),
            "edge_support": np.ascontiguousarray(found[svm.support_].T),
            "edge_coefficients": svm.dual_coef_[0] / svm.dual_coef_.sum(),
        }


class EdgeMeasures:
    """Gives the number of points, the number of infinite points, and the SVM's measure.

    That is minus the log of its weighted sum of kernels. It ranks records as the decision function does, reversed,
    and still tells them apart where every kernel rounds to 0.
    """

    def __init__(self, arrays: Arrays) -> None:
        self._reach, self._bandwidth = arrays["edge_reach"].item(), arrays["edge_bandwidth"].item()
        self._support, self._coefficients = arrays["edge_support"], arrays["edge_coefficients"]

    def __call__(self, observed: Observed) -> Arrays:
        diagrams = _planar(observed)
        runs = np.split(diagrams, range(_AT_ONCE, len(diagrams), _AT_ONCE))
        return {
            "edge_points": np.array([len(points) for points in diagrams], np.int64),
            "edge_components": np.array([np.count_nonzero(points[:, 1] == 0) for points in diagrams], np.int64),
            "edge_svm": np.concatenate([self._svm(run) for run in runs]),
        }

    def _svm(self, diagrams: np.ndarray) -> np.ndarray:
        apart = sliced.distances(sliced.vectors(diagrams, self._reach), self._support) / self._bandwidth
        closest = apart.min(axis=1)
        return closest - np.log((np.exp(closest[:, None] - apart) * self._coefficients).sum(axis=1))


def _planar(observed: Observed) -> np.ndarray:
    if observed.planar is None:
        raise ValueError("The adversarial detector needs planar diagrams. Observe with `identity.with_edges(...)`.")
    return observed.planar
