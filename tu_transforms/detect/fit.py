"""What is learnt from the training records, and the measures that it gives of any record."""

from dataclasses import dataclass

import numpy as np

from tu_transforms.detect.frechet import DiagramSums, FrechetMeans
from tu_transforms.detect.observed import Arrays, Observed


@dataclass(frozen=True)
class Fit:
    """The Fréchet means, and the arrays that other measures need."""

    means: FrechetMeans
    arrays: Arrays

    def measure(self, observed: Observed) -> Arrays:
        """Return the measures of each record, before calibration."""
        layers = self.means.distances(observed)
        return {"predicted_class": observed.classes, "tu": layers.mean(axis=1), "tu_layers": layers}


class Fitting:
    """A fit in the making. Its size is bounded, and it merges in any order."""

    def __init__(self, first: Observed) -> None:
        self._sums = DiagramSums(first)

    def add(self, observed: Observed, keys: np.ndarray) -> None:
        """Count a batch, whose records have those content hashes."""
        self._sums.add(observed)

    def merge(self, other: "Fitting") -> None:
        """Take in another part of the training records."""
        self._sums.merge(other._sums)

    def finish(self) -> Fit:
        """Return the fit."""
        return Fit(self._sums.means(), {})
