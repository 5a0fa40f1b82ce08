"""A window's accuracy without its labels. docs/method.md gives the method."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.probabilities import Probabilities
from tu_transforms.drift.summary import Summary

NORMAL_90 = 1.645
_SINKHORN_STEPS = 100
_TINY = 1e-12
_DAMAGING_EFFECTS = 0.25, 0.6
# The errors of the method itself, as standard deviations. benchmarks/impact says what they were fitted on.
_BASE_ERROR, _DAMAGE_ERROR, _MIX_ERROR, _FALL_ERROR, _BLEND_ERROR = 0.005, 0.07, 0.2, 0.1, 0.3
# A fall in accuracy matters from 5 points on, or from 2 if it doubles the errors.
_LARGE_FALL, _LEAST_FALL = 0.05, 0.02
LARGE_PART = 0.25  # Of the usual recall or precision.
_SURE, _SURER = 2.5, 4
_SPARE_RECORDS = 2
_UNALIGNED_ERROR = 0.3
_PRIOR_RECORDS = 100


@dataclass(frozen=True)
class Estimate:
    """The expected right answers among the `counts` of predictions of each class, and the same of usual records."""

    counts: np.ndarray
    right: np.ndarray
    usual_counts: np.ndarray
    usual_right: np.ndarray
    margin: float
    """Half the width of the accuracy's 90% interval."""
    usual_squares: np.ndarray
    """The same as `usual_right` for the squares of the chances, which say how much a window varies by chance."""

    @property
    def accuracy(self) -> float:
        return float(self.right.sum() / self.counts.sum())

    @property
    def usual(self) -> float:
        return float(self.usual_right.sum() / self.usual_counts.sum())

    def has_fallen(self) -> bool:
        """Say whether the accuracy, or of two classes the recall or precision, is worse by much and beyond chance."""
        count, fall = self.counts.sum(), self.usual - self.accuracy
        noise = _SURE * math.sqrt(max(self.usual_squares.sum() - self.usual**2, 0) / count) + _SPARE_RECORDS / count
        if fall >= fall_that_matters(self.usual) + noise:
            return True
        if len(self.counts) != 2:
            return False
        now, usual = _of_positives(self.counts, self.right), _of_positives(self.usual_counts, self.usual_right)
        hits, misses = self.usual_squares[1], self.usual_counts[0] - 2 * self.usual_right[0] + self.usual_squares[0]
        recall, precision = usual["recall"] or 0, usual["precision"] or 0
        variances = {
            "recall": count * ((1 - recall) ** 2 * hits + recall**2 * misses),
            "precision": self.counts[1] * (hits / max(self.usual_counts[1], _TINY) - precision**2),
        }
        return any(
            (now[name] or 0) <= (1 - LARGE_PART) * (usual[name] or 0)
            and (usual[name] or 0) * whole - self.right[1]
            > _SURER * math.sqrt(max(variances[name], 0)) + _SPARE_RECORDS
            for name, whole in _wholes(self.counts, self.right).items()
        )

    def has_surely_fallen(self) -> bool:
        """Say whether even the top of the interval is a large fall."""
        return self.accuracy + self.margin <= self.usual - _LARGE_FALL

    def to_json(self) -> dict[str, Any]:
        low, high = max(self.accuracy - self.margin, 0.0), min(self.accuracy + self.margin, 1.0)
        figures = {"accuracy": self.accuracy, "low": low, "high": high, "usual": self.usual}
        if len(self.counts) != 2:
            return figures
        usual = {f"usual_{name}": value for name, value in _of_positives(self.usual_counts, self.usual_right).items()}
        return figures | _of_positives(self.counts, self.right) | usual


def fall_that_matters(usual: float) -> float:
    return min(max(1 - usual, _LEAST_FALL), _LARGE_FALL)


def estimate(
    summary: Summary, baseline: Baseline, probabilities: Probabilities, fault: float, recent: np.ndarray | None = None
) -> Estimate:
    """Blend the calibrated chances, which hold among familiar records, with the aligned ones, which hold after damage.

    `fault` is the effect of a sure shift that has one cause, and so is unlikely to have moved the true classes.
    Where those move with the weather, `recent` has the shares of the predicted classes before the fault.
    """
    calibrated, chances = summary.sums["class_right"], baseline.means("right")[:, 0]
    damage = max(_unfamiliar(summary, baseline), float(np.interp(fault, _DAMAGING_EFFECTS, (0, 1))))
    aligned = calibrated
    if damage and summary.examples.logits is not None:
        aligned = _aligned(summary, baseline, probabilities, recent)
    right = (1 - damage) * calibrated + damage * aligned
    # The model may do better or worse in a class or a segment than its confidence says.
    own = baseline.strata.whole
    labelled = own.counts * own.means("labelled")[:, 0]
    offsets = own.counts * own.means("excess")[:, 0] / (labelled + _PRIOR_RECORDS)
    right = np.clip(right + (1 - damage) * offsets * summary.sums["classes"], 0, summary.sums["classes"])
    usual_right = baseline.shares * np.clip(chances + offsets, 0, 1)

    accuracy = float(right.sum() / summary.count)
    spread = math.sqrt(max(accuracy * (1 - accuracy), 1 / (summary.count + 3)))
    mix = np.abs(summary.shares - baseline.shares).sum() / 2
    errors = (
        spread * math.sqrt(1 / summary.count + 1 / max(labelled.sum(), _PRIOR_RECORDS)),
        2 * spread * math.hypot(_BASE_ERROR, _DAMAGE_ERROR * math.sqrt(damage), _MIX_ERROR * mix * (1 - damage)),
        _FALL_ERROR * (usual_right.sum() - accuracy),
        _BLEND_ERROR * math.sqrt(damage * (1 - damage)) * (calibrated - aligned).sum() / summary.count,
        _UNALIGNED_ERROR * damage * accuracy * (summary.examples.logits is None),
    )
    squares = baseline.shares * baseline.means("right_squares")[:, 0]
    margin = NORMAL_90 * math.hypot(*errors)
    return Estimate(summary.sums["classes"], right, baseline.shares, usual_right, margin, squares)


def rights(summary: Summary, baseline: Baseline, probabilities: Probabilities) -> list[np.ndarray]:
    """Return the right answers by predicted class: as usual, by calibrated confidence, and by alignment."""
    calibrated = summary.sums["class_right"]
    usual = baseline.usual("right")[0] + baseline.usual("excess")[0] / max(baseline.usual("labelled")[0], _TINY)
    aligned = calibrated if summary.examples.logits is None else _aligned(summary, baseline, probabilities)
    return [usual * summary.sums["classes"], calibrated, aligned]


def _unfamiliar(summary: Summary, baseline: Baseline) -> float:
    """Return the share of unfamiliar records, from the lack of ordinary scores, less what chance explains."""
    usual = max(float(summary.shares @ baseline.means("familiar")[:, 0]), _TINY)
    noise = 2 * math.sqrt(1 / summary.count + 1 / baseline.effective_size(summary.shares))
    lacking = 1 - summary.sums["familiar"][0] / summary.count / usual
    return float((lacking - noise) / (1 - noise)) if lacking > noise else 0.0


def _aligned(
    summary: Summary, baseline: Baseline, probabilities: Probabilities, recent: np.ndarray | None = None
) -> np.ndarray:
    """Return the right answers by predicted class, if the inputs are damaged and the true classes are as usual.

    The logits are moved and scaled to their usual mean and variance. Each class then gets the bias that gives it its
    usual share, by Sinkhorn's steps.
    """
    sample = summary.examples.logits
    counts = summary.sums["classes"]
    predicted = sample[:, 1].astype(int)
    logits = sample[:, 2:]
    weights = (summary.shares / np.maximum(np.bincount(predicted, minlength=len(counts)), 1))[predicted]
    centred, usual_mean = logits - weights @ logits, baseline.usual("logits")
    usual_variance = max(baseline.usual("logit_squares")[0] - usual_mean @ usual_mean, 0)
    factor = math.sqrt(usual_variance / max(weights @ (centred**2).sum(axis=1), _TINY))
    chances, usual = probabilities.of_classes(usual_mean + factor * centred) + _TINY, baseline.usual("chances")
    if recent is not None:
        usual = np.maximum(usual + recent - baseline.shares, 1e-3)
        usual /= usual.sum()
    for _ in range(_SINKHORN_STEPS):
        if np.abs((ratios := usual / (weights @ chances)) - 1).max() < 1e-3:
            break
        chances *= ratios
        chances /= chances.sum(axis=1, keepdims=True)
    return summary.count * np.bincount(predicted, weights * chances[np.arange(len(chances)), predicted], len(counts))


def _of_positives(counts: np.ndarray, right: np.ndarray) -> dict[str, float | None]:
    """Return the precision and recall of class 1. Each is None if it would be a share of nothing."""
    wholes = _wholes(counts, right)
    return {name: min(float(right[1] / whole), 1.0) if whole > _TINY else None for name, whole in wholes.items()}


def _wholes(counts: np.ndarray, right: np.ndarray) -> dict[str, float]:
    return {"precision": counts[1], "recall": right[1] + counts[0] - right[0]}
