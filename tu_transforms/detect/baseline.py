"""The calibration records as a window is compared with them: class by class, so that the class mix plays no part."""

from functools import cached_property

import numpy as np

from tu_transforms.detect.frechet import class_means
from tu_transforms.detect.observed import Arrays
from tu_transforms.detect.summarise import TU_BINS, Summariser


class Baseline:
    """Statistics of calibration records by predicted class. It is a sample too, and the tests treat it as one."""

    def __init__(self, calibration: Arrays, summariser: Summariser) -> None:
        self._calibration = calibration
        self._summariser = summariser
        self._labels = calibration["predicted_class"]
        self.counts = np.bincount(self._labels, minlength=summariser.classes).astype(np.float64)

    def effective_size(self, shares: np.ndarray) -> float:
        """Return how many calibration records a mix of classes in those shares is worth.

        A class without calibration records borrows the statistics of all records, and they count as one.
        """
        return float(1 / (shares**2 / np.maximum(self.counts, 1)).sum())

    @cached_property
    def tu_shares(self) -> np.ndarray:
        """The share of each class's records in each TU bin, (classes, bins)."""
        return self._means(np.eye(TU_BINS)[self._summariser.tu_bins(self._calibration["tu"])])

    def _means(self, values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(self.counts), values.shape[1]))
        np.add.at(sums, self._labels, values)
        return class_means(sums, self.counts)
