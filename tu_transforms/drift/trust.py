"""The estimate on a stream that never stands still: each estimator counts as far as the history bears it out."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import scipy

from tu_transforms.detectors.features import Arrays, take
from tu_transforms.drift import absolute_error
from tu_transforms.drift.absolute_error import ErrorEstimate
from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.estimate import NORMAL_90, Estimate, estimate, rights
from tu_transforms.drift.examples import Examples
from tu_transforms.drift.history import MIN_WINDOWS, Replayed
from tu_transforms.drift.probabilities import Probabilities
from tu_transforms.drift.shapes import REGRESSION_SPREADS
from tu_transforms.drift.summary import MIN_RECORDS, Summary

_PRIOR_WEIGHT = 0.5  # The standard deviation of a weight before any window is seen.
_FUTURE = 1.4  # The future strays further than the history that the weights were fitted on.
_DISAGREEMENT_ERROR = 0.3


class Trust(NamedTuple):
    """The weight of each estimator, and the standard deviation of what they then miss. The defaults need no history.

    A regression has only the first, and its spread is a part of the usual error.
    """

    confidence: float = 0.1
    alignment: float = 0.1
    spread: float = 0.08

    @classmethod
    def of(cls, past: Replayed, probabilities: Probabilities | None) -> "Trust | None":
        """Fit the weights on the reference's own labelled windows, if there are enough."""
        found = []
        for row, (rows, baseline) in enumerate(zip(past.parts, past.expected.baselines, strict=True)):
            records = take(baseline.strata.records, rows)
            if probabilities:
                found += _accuracy_moves(records, past.summary[row], baseline, probabilities)
            elif "error" in records:
                found += _error_moves(records, past.summary[row], baseline)
        if len(found) < MIN_WINDOWS:
            return None
        table = np.array(found)
        weighted = table[:, :3] * np.sqrt(table[:, 3:] / table[:, 3].mean())
        design, target = weighted[:, :2], weighted[:, 2]
        doubt = (_root_mean_square(target) + 1e-9) / _PRIOR_WEIGHT * np.eye(2)
        weights = scipy.optimize.lsq_linear(np.vstack([design, doubt]), np.append(target, [0, 0]), (0, 1)).x
        return cls(float(weights[0]), float(weights[1]), _root_mean_square(target - design @ weights))


UNTRIED_REGRESSION = Trust(confidence=0.5, spread=0.2)


def accuracy_in_weather(summary: Summary, baseline: Baseline, probabilities: Probabilities, trust: Trust) -> Estimate:
    """Start from the usual accuracy, and follow each estimator as far as it is trusted."""
    usual, calibrated, aligned = rights(summary, baseline, probabilities)
    right = usual + trust.confidence * (calibrated - usual) + trust.alignment * (aligned - usual)
    plain = estimate(summary, baseline, probabilities, 0)
    right = np.clip(right, 0, plain.counts)
    accuracy = right.sum() / summary.count
    errors = (
        math.sqrt(accuracy * (1 - accuracy) / summary.count),
        _FUTURE * trust.spread,
        _DISAGREEMENT_ERROR * np.ptp([one.sum() for one in (usual, calibrated, aligned)]) / summary.count,
    )
    return dataclasses.replace(plain, right=right, margin=NORMAL_90 * math.hypot(*errors))


def error_in_weather(summary: Summary, baseline: Baseline, trust: Trust | None, harm: float) -> ErrorEstimate:
    """Estimate a regression's error. A steady stream needs no `trust`, and the `harm` of breaks counts in full."""
    move = harm and harm * REGRESSION_SPREADS * float(baseline.strata.records["prediction"].std(axis=0).mean())
    if trust is None:
        return absolute_error.estimate(summary, baseline, move=move)
    return absolute_error.estimate(summary, baseline, trust=trust.confidence, spread=_FUTURE * trust.spread, move=move)


def _accuracy_moves(
    records: Arrays, summary: Summary, baseline: Baseline, probabilities: Probabilities
) -> list[list[float]]:
    """For a labelled window: how far each estimator and the truth lie from the usual, and how many labels it has."""
    labelled = records["label"] >= 0
    if labelled.sum() < MIN_RECORDS:
        return []
    if "logits" in records:
        sample = np.column_stack([np.zeros(len(labelled)), records["predicted_class"], records["logits"]])
        summary = dataclasses.replace(summary, examples=Examples(logits=sample))
    usual, calibrated, aligned = (right.sum() / summary.count for right in rights(summary, baseline, probabilities))
    real = np.mean((records["label"] == records["predicted_class"])[labelled])
    return [[calibrated - usual, aligned - usual, real - usual, labelled.sum()]]


def _error_moves(records: Arrays, summary: Summary, baseline: Baseline) -> list[list[float]]:
    """The same for a regression, in parts of the usual error."""
    real = records["real_error"][~np.isnan(records["real_error"])]
    found = absolute_error.estimate(summary, baseline)
    if len(real) < MIN_RECORDS or not found.usual:
        return []
    return [[found.mae / found.usual - 1, 0, real.mean() / found.usual - 1, len(real)]]


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
