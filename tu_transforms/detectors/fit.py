"""What is learnt from the training records, and the measures that it gives of any record."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tu_transforms.detectors import mean_diagram
from tu_transforms.detectors.arrays import Arrays
from tu_transforms.detectors.features import Features
from tu_transforms.detectors.frechet import DiagramSums, FrechetMeans
from tu_transforms.detectors.measures.measures import MeasureFitting, Measures


@dataclass(frozen=True)
class Fit:
    """The Fréchet means, and the arrays that other measures need."""

    means: FrechetMeans
    arrays: Arrays

    def measure(self, extracted: Features, detectors: Collection[str], *, windows: bool = True) -> Arrays:
        """Return the measures of each record that those detectors need, and that `windows` do, before calibration."""
        layers = self.means.distances(extracted)
        return (
            {"predicted_class": extracted.classes, "tu": layers.sum(axis=1) / layers.shape[1], "tu_layers": layers}
            | (mean_diagram.vectors(self.arrays, extracted) if windows else {})
            | self._measures(extracted, layers, detectors)
        )

    @cached_property
    def _measures(self) -> Measures:
        return Measures(self.means, self.arrays)


class Fitting:
    """A fit in the making, for some detectors. Its size is bounded, and it merges in any order."""

    def __init__(self, first: Features, detectors: Collection[str]) -> None:
        self._sums = DiagramSums(first)
        self._vectors = mean_diagram.VectorFitting(first)
        self._measures = MeasureFitting(first, detectors)

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        """Count a batch, whose records have those content hashes."""
        self._sums.add(extracted)
        self._vectors.add(extracted, keys)
        self._measures.add(extracted, keys)

    def merge(self, other: "Fitting") -> None:
        """Take in another part of the training records."""
        self._sums.merge(other._sums)
        self._vectors.merge(other._vectors)
        self._measures.merge(other._measures)

    def finish(self) -> Fit:
        """Return the fit."""
        means = self._sums.means()
        arrays = self._vectors.finish(means.counts, means.weights)
        return Fit(means, arrays | self._measures.finish(means, self._sums.scatter()))
