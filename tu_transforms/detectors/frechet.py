"""Fréchet means, and Topological Uncertainty: equation (1) of Lacombe et al. (2021)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tu_transforms.detectors.features import Features, class_means, groups
from tu_transforms.topology.distance import distances


@dataclass(frozen=True)
class FrechetMeans:
    """The mean diagram of each layer and predicted class. A class never predicted has the mean of all records."""

    counts: np.ndarray
    diagrams: Mapping[str, np.ndarray]
    """By layer: (classes, diagram size)."""

    def distances(self, extracted: Features) -> np.ndarray:
        """Return each record's distance to its class's mean, (records, layers). TU is the mean of a row."""
        layers = zip(extracted.diagrams.values(), self.diagrams.values(), strict=True)
        return np.array([distances(found, means, extracted.classes) for found, means in layers]).T

    @cached_property
    def weights(self) -> np.ndarray:
        """Each layer's mean edge weight, which is its natural unit."""
        shares = self.counts / self.counts.sum()
        return np.array([max(shares @ means.mean(axis=1), 1e-30) for means in self.diagrams.values()])

    @property
    def noise(self) -> float:
        """The TU that rounding alone can cause."""
        return 1e-5 * float(self.weights.mean())


class DiagramSums:
    """Running sums of diagrams by predicted class. They merge in any order."""

    def __init__(self, extracted: Features) -> None:
        classes = extracted.logits.shape[1]
        self.counts = np.zeros(classes, np.int64)
        self._sums = {layer: np.zeros((classes, found.shape[1])) for layer, found in extracted.diagrams.items()}
        self._squares = np.zeros((classes, len(self._sums)))

    def add(self, extracted: Features) -> None:
        for label, rows in groups(extracted.classes):
            self.counts[label] += len(rows)
            for index, (layer, found) in enumerate(extracted.diagrams.items()):
                diagrams = found[rows].astype(np.float64)
                self._sums[layer][label] += diagrams.sum(axis=0)
                self._squares[label, index] += np.vdot(diagrams, diagrams)

    def merge(self, other: "DiagramSums") -> None:
        self.counts += other.counts
        self._squares += other._squares
        for layer, sums in other._sums.items():
            self._sums[layer] += sums

    def means(self) -> FrechetMeans:
        diagrams = {layer: class_means(sums, self.counts).astype(np.float32) for layer, sums in self._sums.items()}
        return FrechetMeans(self.counts, diagrams)

    def scatter(self) -> np.ndarray:
        """Return the sum of squared distances to the class's mean, (classes, layers)."""
        counts = np.maximum(self.counts, 1)
        layers = [
            (squares - (sums**2).sum(axis=1) / counts) / sums.shape[1]
            for squares, sums in zip(self._squares.T, self._sums.values(), strict=True)
        ]
        return np.maximum(np.stack(layers, axis=1), 0)
