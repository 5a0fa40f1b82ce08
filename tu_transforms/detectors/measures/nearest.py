"""The distance to the closest training diagram of the predicted class, the variant of TU in Lacombe et al. (2021)."""

import numpy as np

from tu_transforms.detectors.features import Arrays, Features, groups
from tu_transforms.detectors.sample import Sample, Sampling
from tu_transforms.topology.distance import distances

_VALUES = 8_000_000
_PER_CLASS = 1000


class NearestFitting(Sampling):
    """Samples training diagrams: as many of each class as the budget of values allows, and at least one."""

    def __init__(self, first: Features) -> None:
        values = first.logits.shape[1] * sum(found.shape[1] for found in first.diagrams.values())
        self._sample = Sample(max(1, min(_PER_CLASS, _VALUES // values)), per_class=True)

    def add(self, extracted: Features, keys: np.ndarray) -> None:
        diagrams = {f"nearest_{index}": found for index, found in enumerate(extracted.diagrams.values())}
        self._sample.add({"key": keys, "predicted_class": extracted.classes} | diagrams)

    def finish(self) -> Arrays:
        rows = dict(self._sample.rows())
        del rows["key"]
        return {"nearest_classes": rows.pop("predicted_class")} | rows


class Nearest:
    """Gives the mean over layers of the distance to the closest sampled diagram.

    A class that was never predicted is searched in the whole sample.
    """

    def __init__(self, arrays: Arrays, layers: int) -> None:
        self._spans = {label: slice(rows[0], rows[-1] + 1) for label, rows in groups(arrays["nearest_classes"])}
        self._layers = [_Layer(arrays[f"nearest_{index}"]) for index in range(layers)]

    def __call__(self, extracted: Features) -> np.ndarray:
        total = np.zeros(len(extracted.classes))
        for label, rows in groups(extracted.classes):
            span = self._spans.get(label, slice(None))
            for layer, found in zip(self._layers, extracted.diagrams.values(), strict=True):
                total[rows] += layer.closest(found[rows], span)
        return total / len(self._layers)


class _Layer:
    """One layer's sample. The search is in double precision, as diagrams differ little for their size."""

    def __init__(self, diagrams: np.ndarray) -> None:
        self._diagrams, self._precise = diagrams, diagrams.astype(np.float64)
        self._half_squares = np.einsum("ij,ij->i", self._precise, self._precise) / 2

    def closest(self, found: np.ndarray, span: slice) -> np.ndarray:
        index = (self._half_squares[span] - found @ self._precise[span].T).argmin(axis=1)
        return distances(found, self._diagrams[span], index)
