"""The calibration records as a window is compared with them: class by class, so that the class mix plays no part."""

from functools import cached_property

import numpy as np

from tu_transforms.detectors.features import Arrays, class_means, groups
from tu_transforms.drift.summariser import TU_BINS, Summariser


class Baseline:
    """Statistics of calibration records by predicted class. It is a sample too, and the tests treat it as one.

    A class without calibration records borrows the means of all records, and counts as having one.
    """

    def __init__(self, calibration: Arrays, summariser: Summariser, invalid_share: float = 0) -> None:
        self.records = calibration
        self._summariser = summariser
        self._labels = calibration["predicted_class"]
        self._means: Arrays = {}
        self.size = len(self._labels)
        self.invalid_share = invalid_share
        self.counts = np.bincount(self._labels, minlength=summariser.classes).astype(np.float64)
        self.at_least_one = np.maximum(self.counts, 1)

    def effective_size(self, shares: np.ndarray) -> float:
        """Return how many calibration records a mix of classes in those shares is worth."""
        return float(1 / (shares**2 / self.at_least_one).sum())

    def means(self, measure: str) -> np.ndarray:
        """Return each class's mean of a measure, (classes, its width)."""
        if measure not in self._means:
            self._means[measure] = self._by_class(self.records[measure].reshape(self.size, -1))
        return self._means[measure]

    def residuals(self, measure: str) -> np.ndarray:
        """Return a measure less its class's mean, (records, its width)."""
        return self.records[measure].reshape(self.size, -1) - self.means(measure)[self._labels]

    @cached_property
    def tu_shares(self) -> np.ndarray:
        """The share of each class's records in each TU bin, (classes, bins)."""
        return self._by_class(np.eye(TU_BINS)[self._summariser.tu_bins(self.records["tu"])])

    @cached_property
    def pooled(self) -> np.ndarray:
        """The covariance of the vectors within classes."""
        return self._residuals.T @ self._residuals / max(self.size - np.count_nonzero(self.counts), 1)

    def scatter(self, weights: np.ndarray) -> np.ndarray:
        """Return the sum of the classes' scatter matrices of vectors, each with its weight."""
        if self._scatters is None:
            return (self._residuals.T * weights[self._labels]) @ self._residuals
        return (weights[self.counts > 0] @ self._scatters).reshape(self.pooled.shape)

    @cached_property
    def _residuals(self) -> np.ndarray:
        return self.residuals("vector")

    @cached_property
    def _scatters(self) -> np.ndarray | None:
        """One flattened matrix per class, unless there are so many classes that the records take less room."""
        if np.count_nonzero(self.counts) * len(self.pooled) > self.size:
            return None
        return np.stack([(self._residuals[rows].T @ self._residuals[rows]).ravel() for _, rows in groups(self._labels)])

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(self.counts), values.shape[1]))
        for label, rows in groups(self._labels):
            sums[label] = values[rows].sum(axis=0, dtype=np.float64)
        return class_means(sums, self.counts)
