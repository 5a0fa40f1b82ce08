"""From a model's logits to the chance that it is right, learnt from labelled calibration records."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # It imports `optimize` on first use, and a monitor fits nothing.
from scipy import special

from tu_transforms.detectors.features import Arrays

MIN_LABELLED = 50
MAX_CLASSES = 32
"""With more classes, a window's sample of logits has too few of each to be aligned, and none is kept."""
_LARGEST_LOGIT = 1e6


@dataclass(frozen=True)
class Probabilities:
    """An isotonic curve over a record's `doubt`, and the temperature and biases that suit a softmax of its logits."""

    knots: np.ndarray
    levels: np.ndarray
    scaling: np.ndarray
    """The factor of the logits, and then a bias for each class."""

    @classmethod
    def fit(cls, records: Arrays, classes: int) -> Self | None:
        """Return None if too few records have a `label`."""
        if "label" not in records or (labelled := records["label"] >= 0).sum() < MIN_LABELLED:
            return None
        labels, predicted = records["label"][labelled], records["predicted_class"][labelled]
        outcomes = labels == (1 if classes == 2 else predicted)
        knots, rows = np.unique(_margins(records, classes)[labelled], return_inverse=True)
        counts = np.bincount(rows)
        steps = scipy.optimize.isotonic_regression(np.bincount(rows, outcomes) / counts, weights=counts)
        corners = np.unique([*steps.blocks[:-1], *steps.blocks[1:] - 1])
        scaling = _scaling(records["logits"][labelled], labels) if "logits" in records else np.eye(classes + 1)[0]
        return cls(knots[corners], steps.x[corners], scaling)

    def right(self, measures: Arrays) -> np.ndarray:
        """Return the chance that each prediction is right, if its record is like the calibration records."""
        classes = len(self.scaling) - 1
        chance = np.interp(_margins(measures, classes), self.knots, self.levels)
        return np.where(measures["predicted_class"] == 1, chance, 1 - chance) if classes == 2 else chance

    def of_calibration(self, records: Arrays) -> Arrays:
        """Return the further measures of calibration records, whose usual values the estimate needs."""
        labelled, right = records["label"] >= 0, records["right"]
        excess = ((records["label"] == records["predicted_class"]) - right) * labelled
        found = {"labelled": labelled, "excess": excess, "right_squares": right**2}
        if (logits := records.get("logits")) is not None:
            found |= {"logit_squares": (logits.astype(np.float64) ** 2).sum(axis=1), "chances": self.of_classes(logits)}
        return found

    def of_classes(self, logits: np.ndarray) -> np.ndarray:
        return special.softmax(logits * self.scaling[0] + self.scaling[1:], axis=1)


def _margins(measures: Arrays, classes: int) -> np.ndarray:
    """Return how far a record leans to its predicted class or, of two classes, to the second."""
    return np.where((classes == 2) & (measures["predicted_class"] == 0), measures["doubt"], -measures["doubt"])


def _scaling(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit by maximum likelihood. A weak prior keeps the result finite when the model makes no error."""
    logits, truth = logits.astype(np.float64), np.eye(logits.shape[1])[labels]
    start = np.eye(logits.shape[1] + 1)[0]

    def loss(scaling: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(logits * scaling[0] + scaling[1:], axis=1)
        errors, away = np.exp(logs) - truth, scaling - start
        gradient = np.append(np.vdot(errors, logits), errors.sum(axis=0)) + away
        return (away @ away / 2 - np.vdot(logs, truth)) / len(labels), gradient / len(labels)

    bounds = [(1e-6, None), *[(None, None)] * logits.shape[1]]
    return np.asarray(scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, tol=1e-12).x)


def centred(logits: np.ndarray) -> Arrays:
    """Return the measure `logits`, which are each record's less their mean, unless there are too many classes."""
    if logits.shape[1] > MAX_CLASSES:
        return {}
    bounded = np.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT)
    return {"logits": bounded - bounded.mean(axis=1, keepdims=True)}
