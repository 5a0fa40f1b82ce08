"""A window's accuracy without its labels. docs/method.md gives the method."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy

from tu_transforms.detectors.features import take
from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.examples import Examples
from tu_transforms.drift.history import MIN_WINDOWS, Replayed
from tu_transforms.drift.probabilities import Probabilities
from tu_transforms.drift.summary import MIN_RECORDS, Summary

_NORMAL_90 = 1.645
_SINKHORN_STEPS = 100
_TINY = 1e-12
_DAMAGING_EFFECTS = 0.25, 0.6
# The errors of the method itself, as standard deviations. benchmarks/impact says what they were fitted on.
_BASE_ERROR, _DAMAGE_ERROR, _MIX_ERROR, _FALL_ERROR, _BLEND_ERROR = 0.005, 0.07, 0.2, 0.1, 0.3
# A fall in accuracy matters from 5 points on, or from 2 if it doubles the errors.
_LARGE_FALL, _LEAST_FALL = 0.05, 0.02
_LARGE_PART = 0.25  # Of the usual recall or precision.
_SURE, _SURER = 2.5, 4
_SPARE_RECORDS = 2
_UNALIGNED_ERROR = 0.3
_PRIOR_RECORDS = 100
_PRIOR_WEIGHT = 0.5
_HISTORY_ERROR, _DISAGREEMENT_ERROR = 1.2, 0.3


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
        if fall >= min(max(1 - self.usual, _LEAST_FALL), _LARGE_FALL) + noise:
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
            (now[name] or 0) <= (1 - _LARGE_PART) * (usual[name] or 0)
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


def estimate(summary: Summary, baseline: Baseline, probabilities: Probabilities, fault: float) -> Estimate:
    """Blend the calibrated chances, which hold among familiar records, with the aligned ones, which hold after damage.

    `fault` is the effect of a sure shift that has one cause, and so is unlikely to have moved the true classes.
    """
    calibrated, chances = summary.sums["class_right"], baseline.means("right")[:, 0]
    damage = max(_unfamiliar(summary, baseline), float(np.interp(fault, _DAMAGING_EFFECTS, (0, 1))))
    aligned = (
        _aligned(summary, baseline, probabilities) if damage and summary.examples.logits is not None else calibrated
    )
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
    margin = _NORMAL_90 * math.hypot(*errors)
    return Estimate(summary.sums["classes"], right, baseline.shares, usual_right, margin, squares)


class Trust(NamedTuple):
    """How far a stream with runs bears out each estimator, and the standard deviation of what they then miss."""

    confidence: float = 0.3
    alignment: float = 0.0
    spread: float = 0.06

    @classmethod
    def of(cls, past: Replayed, probabilities: Probabilities) -> "Trust":
        """Fit the weights on the reference's own labelled windows."""
        moves, reals, counts = past_moves(past, probabilities)
        if len(reals) < MIN_WINDOWS:
            return cls()
        design = moves * np.sqrt(counts / counts.mean())[:, None]
        target = reals * np.sqrt(counts / counts.mean())
        doubt = np.sqrt(np.mean(target**2)) / _PRIOR_WEIGHT * np.eye(2)
        weights = scipy.optimize.lsq_linear(np.vstack([design, doubt]), np.append(target, [0, 0]), (0, 1)).x
        return cls(float(weights[0]), float(weights[1]), float(np.sqrt(np.mean((target - design @ weights) ** 2))))


def past_moves(past: Replayed, probabilities: Probabilities) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each labelled window how far each estimator and the truth lie from the usual, and its labels."""
    found = []
    for row, (rows, baseline) in enumerate(zip(past.parts, past.expected.baselines, strict=True)):
        records = take(baseline.strata.records, rows)
        labelled = records["label"] >= 0
        if labelled.sum() < MIN_RECORDS:
            continue
        summary = past.summary[row]
        if "logits" in records:
            sample = np.column_stack([np.zeros(len(rows)), records["predicted_class"], records["logits"]])
            summary = dataclasses.replace(summary, examples=Examples(logits=sample))
        usual, *others = (right.sum() / summary.count for right in _rights(summary, baseline, probabilities))
        real = np.mean((records["label"] == records["predicted_class"])[labelled])
        found.append([*np.subtract(others, usual), real - usual, labelled.sum()])
    table = np.reshape(found, (-1, 4))
    return table[:, :2], table[:, 2], table[:, 3]


def in_weather(summary: Summary, baseline: Baseline, probabilities: Probabilities, trust: Trust) -> Estimate:
    """Start from the usual accuracy, and follow each estimator as far as it is trusted."""
    usual, calibrated, aligned = _rights(summary, baseline, probabilities)
    right = usual + trust.confidence * (calibrated - usual) + trust.alignment * (aligned - usual)
    plain = estimate(summary, baseline, probabilities, 0)
    right = np.clip(right, 0, plain.counts)
    accuracy = right.sum() / summary.count
    errors = (
        math.sqrt(accuracy * (1 - accuracy) / summary.count),
        _HISTORY_ERROR * trust.spread,
        _DISAGREEMENT_ERROR * np.ptp([one.sum() for one in (usual, calibrated, aligned)]) / summary.count,
    )
    return dataclasses.replace(plain, right=right, margin=_NORMAL_90 * math.hypot(*errors))


def _rights(summary: Summary, baseline: Baseline, probabilities: Probabilities) -> list[np.ndarray]:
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


def _aligned(summary: Summary, baseline: Baseline, probabilities: Probabilities) -> np.ndarray:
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
