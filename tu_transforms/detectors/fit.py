"""What is learnt from the training records, and the measures that it gives of any record."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tu_transforms.detectors import combined, mean_diagram
from tu_transforms.detectors.features import Arrays, Features
from tu_transforms.detectors.frechet import DiagramSums, FrechetMeans
from tu_transforms.detectors.measures import inner, measures
from tu_transforms.detectors.measures.edges import EdgeFitting
from tu_transforms.detectors.measures.measures import Measures
from tu_transforms.detectors.measures.nearest import NearestFitting
from tu_transforms.detectors.measures.neighbours import NeighbourFitting
from tu_transforms.detectors.whitening import Moments

_SHRINKAGE = 1e-3


@dataclass(frozen=True)
class Fit:
    """The Fréchet means, and the arrays that other measures need."""

    means: FrechetMeans
    arrays: Arrays

    def measure(self, extracted: Features, detectors: Collection[str], *, windows: bool = True) -> Arrays:
        """Return the measures of each record that those detectors need, and that `windows` do, before calibration."""
        layers = self.means.distances(extracted)
        found = (
            {"predicted_class": extracted.classes, "tu": layers.sum(axis=1) / layers.shape[1], "tu_layers": layers}
            | (mean_diagram.vectors(self.arrays, extracted) if windows else {})
            | self._measures(extracted, layers, detectors)
        )
        if "inner_means" in self.arrays and (windows or "combined" in detectors):
            found["inner"], vectors = inner.measure(self.arrays, extracted)
            found |= {"vector": np.hstack([found["vector"], vectors])} if windows else {}
        return found

    @cached_property
    def _measures(self) -> Measures:
        return Measures(self.means, self.arrays)


class Fitting:
    """A fit in the making, for some detectors. Its size is bounded, and it merges in any order."""

    def __init__(self, first: Features, detectors: Collection[str]) -> None:
        self._sums, self._moments = DiagramSums(first), Moments(first, measures.BINS)
        self._vectors = mean_diagram.VectorFitting(first)
        self._samples: list[Any] = [NeighbourFitting(first)]
        self._inner_width = 0 if first.inner is None else first.inner.shape[1]
        self._samples += [inner.InnerFitting(first)] if self._inner_width else []
        self._samples += [NearestFitting(first)] if "nearest" in detectors else []
        self._samples += [EdgeFitting()] if "adversarial" in detectors else []

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        """Count a batch, whose records have those content hashes."""
        self._sums.add(extracted)
        self._moments.add(extracted)
        for part in (self._vectors, *self._samples):
            part.add(extracted, keys)

    def merge(self, other: "Fitting") -> None:
        parts = ([fitting._sums, fitting._moments, fitting._vectors, *fitting._samples] for fitting in (self, other))
        for own, theirs in zip(*parts, strict=True):
            own.merge(theirs)

    def finish(self) -> Fit:
        means = self._sums.means()
        arrays = self._vectors.finish(means.counts, means.weights)
        arrays["combined"] = combined.recipe(len(means.counts), self._inner_width)
        arrays["spreads"] = measures.spreads(means, self._sums.scatter())
        arrays |= self._moments.whitening(means.counts, means.weights, shrinkage=_SHRINKAGE).arrays("whitened")
        return Fit(means, arrays | {name: array for part in self._samples for name, array in part.finish().items()})
