"""What is learnt from the training records, and the measures that it gives of any record. Higher is stranger."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from tu_transforms.detectors import combined, whitening
from tu_transforms.detectors.combined import ROUNDING
from tu_transforms.detectors.features import Arrays, Features
from tu_transforms.detectors.frechet import DiagramSums, FrechetMeans
from tu_transforms.detectors.measures import embeddings, inner, sketches
from tu_transforms.detectors.measures.directions import DirectionFitting, Directions
from tu_transforms.detectors.measures.edges import EdgeFitting, EdgeMeasures
from tu_transforms.detectors.measures.nearest import Nearest, NearestFitting
from tu_transforms.detectors.measures.neighbours import NeighbourFitting, Neighbours
from tu_transforms.detectors.whitening import Moments, Whitening
from tu_transforms.topology.distance import root_profiles
from tu_transforms.topology.jit import jit

_SHRINKAGE = 1e-3

_BINS = 32
_PRIOR_RECORDS = 5
_LEAST_SPREAD = 1e-4
_LARGEST_LOGIT = 1e30


class Fit:
    """The Fréchet means, and the arrays that other measures need."""

    def __init__(self, means: FrechetMeans, arrays: Arrays) -> None:
        self.means = means
        self.arrays = arrays
        self.is_encoded = "embedding_axes" in arrays
        """Whether scores and windows stand on the embedding, and not on the diagrams."""
        # A new record is further from a mean of few records, by the error of that mean.
        self._inflation = np.sqrt(1 + 1 / np.maximum(means.counts, 1))

    def measure(self, extracted: Features, detectors: Collection[str], *, windows: bool = True) -> Arrays:
        """Return the measures of each record that those detectors need, and that `windows` do, before calibration."""
        found = {"predicted_class": extracted.classes}
        if self.means.diagrams:
            layers = self.means.distances(extracted)
            found |= {"tu": layers.sum(axis=1) / layers.shape[1], "tu_layers": layers}
        if self.is_encoded:
            found |= self._of_embedding(extracted, windows)
        else:
            found |= self._of_prediction(extracted, found["tu_layers"], detectors, windows)
        if "nearest" in detectors:
            found["nearest"] = self._nearest(extracted)
        if "empty" in detectors:
            found["empty"] = _distance_to_empty(extracted)
        if "adversarial" in detectors:
            found |= self._edges(extracted)
        return found

    def _of_embedding(self, extracted: Features, windows: bool) -> Arrays:
        searched = self._directions(extracted.embedding)
        found = {"distance": embeddings.distances(searched)}
        if windows:
            found |= embeddings.for_windows(self.arrays, searched, extracted.embedding)
            found["direction"] = sketches.of_directions(searched.directions)
        return found

    def _of_prediction(
        self, extracted: Features, layers: np.ndarray, detectors: Collection[str], windows: bool
    ) -> Arrays:
        found: Arrays = {}
        if windows:
            found |= whitening.vectors(self.arrays, extracted)
        if windows and "sketch_points" in self.arrays and extracted.seen is not None:
            found["direction"] = sketches.of_seen(self.arrays, extracted.seen)
        if "confidence" in detectors or "combined" in detectors:
            found["doubt"] = doubt(extracted.logits) if extracted.prediction is None else _label_doubt(extracted.logits)
        if "combined" in detectors:
            classes = extracted.classes
            white = self._whitening(root_profiles(extracted.diagrams.values(), _BINS), classes)
            found["scaled"] = (layers * self._layer_factors[classes]).sum(axis=1)
            found["whitened"] = np.sqrt(np.vecdot(white, white)) / self._inflation[classes]
            found["neighbour"] = self._neighbours(extracted)
        if "inner_means" in self.arrays and (windows or "combined" in detectors):
            found["inner"], vectors = inner.measure(self.arrays, extracted)
            if windows:
                found["vector"] = np.hstack([found["vector"], vectors])
        return found

    def sketches(self) -> np.ndarray | None:
        """Return those of some training records, if groups are sought."""
        if self.is_encoded:
            return sketches.of_directions(self._directions.points)
        return self.arrays.get("sketch_points")

    @cached_property
    def noise(self) -> dict[str, float]:
        """How far rounding alone can move each part of `combined`."""
        white = np.sqrt((self._whitening.means**2).max(axis=0) @ (self._whitening.matrix**2).sum(axis=1))
        return {
            "scaled": ROUNDING * float((self.means.weights / self.arrays["spreads"]).max()),
            "whitened": ROUNDING * max(float(white), 1),
            "neighbour": 30 * ROUNDING,
            "doubt": 10 * ROUNDING,
            "inner": 100 * ROUNDING,
        }

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening.stored(self.arrays, "whitened")

    @cached_property
    def _layer_factors(self) -> np.ndarray:
        return 1 / (self.arrays["spreads"] * self._inflation[:, None] * len(self.means.diagrams))

    @cached_property
    def _directions(self) -> Directions:
        return Directions(self.arrays)

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.arrays, len(self.means.counts))

    @cached_property
    def _edges(self) -> EdgeMeasures:
        return EdgeMeasures(self.arrays)

    @cached_property
    def _nearest(self) -> Nearest:
        return Nearest(self.arrays, len(self.means.diagrams))


class Fitting:
    """A fit in the making, for some detectors. Its size is bounded, and it merges in any order."""

    def __init__(self, first: Features, detectors: Collection[str]) -> None:
        self._sums = DiagramSums(first)
        self._main: Any = _EmbeddingFitting(first) if first.is_encoded else _PredictionFitting(first)
        self._samples: list[Any] = [NearestFitting(first)] if "nearest" in detectors else []
        self._samples += [EdgeFitting()] if "adversarial" in detectors else []

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        """Count a batch, whose records have those content hashes."""
        self._sums.add(extracted)
        for part in (self._main, *self._samples):
            part.add(extracted, keys)

    def merge(self, other: "Fitting") -> None:
        parts = ([fitting._sums, fitting._main, *fitting._samples] for fitting in (self, other))
        for own, theirs in zip(*parts, strict=True):
            own.merge(theirs)

    def finish(self) -> Fit:
        means = self._sums.means()
        arrays = self._main.finish(means, self._sums)
        return Fit(means, arrays | {name: array for part in self._samples for name, array in part.finish().items()})


class _PredictionFitting:
    """What the default detector and the window tests need of a model that predicts."""

    def __init__(self, first: Features) -> None:
        self._moments = Moments(first, _BINS)
        self._vectors = whitening.VectorFitting(first)
        self._samples: list[Any] = [NeighbourFitting(first)]
        self._inner_width = 0 if first.inner is None else first.inner.shape[1]
        self._samples += [inner.InnerFitting(first)] if self._inner_width else []
        self._samples += [] if first.seen is None else [sketches.SketchFitting(first)]

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        self._moments.add(extracted)
        for part in (self._vectors, *self._samples):
            part.add(extracted, keys)

    def merge(self, other: "_PredictionFitting") -> None:
        parts = ([fitting._moments, fitting._vectors, *fitting._samples] for fitting in (self, other))
        for own, theirs in zip(*parts, strict=True):
            own.merge(theirs)

    def finish(self, means: FrechetMeans, sums: DiagramSums) -> Arrays:
        arrays = self._vectors.finish(means.counts, means.weights)
        arrays["combined"] = combined.recipe(len(means.counts), self._inner_width)
        arrays["spreads"] = _spreads(means, sums.scatter())
        arrays |= self._moments.whitening(means.counts, means.weights, shrinkage=_SHRINKAGE).arrays("whitened")
        return arrays | {name: array for part in self._samples for name, array in part.finish().items()}


class _EmbeddingFitting:
    """What they need of embeddings, in which diagrams play no part."""

    def __init__(self, first: Features) -> None:
        self._directions = DirectionFitting(first)

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        self._directions.add(extracted, keys)

    def merge(self, other: "_EmbeddingFitting") -> None:
        self._directions.merge(other._directions)

    def finish(self, _means: FrechetMeans, _sums: DiagramSums) -> Arrays:
        arrays = self._directions.finish()
        return arrays | embeddings.fitted(Directions(arrays).points, self._directions.embeddings())


def doubt(logits: np.ndarray) -> np.ndarray:
    """Return `log((1 - confidence) / confidence)`, which still tells records apart when confidence rounds to 1."""
    found = np.empty(len(logits))
    _doubts(logits.astype(np.float64, order="C"), found)
    return found


def _label_doubt(logits: np.ndarray) -> np.ndarray:
    """Return the log of the summed odds that each of several labels is decided wrongly. A regression has 0."""
    return np.logaddexp.reduce(-np.minimum(np.abs(logits, dtype=np.float64), _LARGEST_LOGIT), axis=1)


@jit
def _doubts(logits: np.ndarray, out: np.ndarray) -> None:
    for record in range(len(logits)):
        row, first, second, top = logits[record], -np.inf, -np.inf, 0
        for label in range(len(row)):
            row[label] = value = min(max(row[label], -_LARGEST_LOGIT), _LARGEST_LOGIT)
            top = label if value > first else top
            first, second = max(first, value), max(second, min(first, value))
        others = 0.0
        for label in range(len(row)):
            others += np.exp(row[label] - second) if label != top else 0.0
        out[record] = second - first + np.log(others)


def _distance_to_empty(extracted: Features) -> np.ndarray:
    """Return the mean over layers of the distance to the empty diagram, whose weights are all zero."""
    squares = [np.square(found, dtype=np.float64).mean(axis=1) for found in extracted.diagrams.values()]
    return np.sqrt(squares).mean(axis=0)


def _spreads(means: FrechetMeans, scatter: np.ndarray) -> np.ndarray:
    """Return the root mean square distance to the mean, (classes, layers), drawn towards that of all classes."""
    freedom = np.maximum(means.counts - 1, 0)[:, None]
    pooled = scatter.sum(axis=0) / max(freedom.sum(), 1)
    shrunk = np.sqrt((scatter + _PRIOR_RECORDS * pooled) / (freedom + _PRIOR_RECORDS))
    return np.maximum(shrunk, _LEAST_SPREAD * means.weights)
