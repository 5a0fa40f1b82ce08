"""Correcting a window's estimate by what it missed in the windows whose labels have come."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

MOST_MISSES = 40
# These were chosen on half of the streams in benchmarks/streams.
_MEMORIES = (0.01, 0.5, 0.8, 0.95)
_PRIOR_WEIGHT = 0.05
_FADING = 0.95
_LEAST_ERROR = 0.25
_SHARPNESS = 3


class Miss(NamedTuple):
    """By how much the real loss lay above the estimated one, in some windows that end with `window`."""

    window: int
    excess: float


def offset(misses: Sequence[Miss], window: int) -> float:
    """Return the loss to add to a later window's estimate.

    Several running means of the misses compete with no correction at all. Each counts by how well it has foretold
    the misses so far, from as far back as the labels now lie.
    """
    excess = np.array([miss.excess for miss in misses])
    count = len(excess)
    ages = np.subtract.outer(np.arange(count), np.arange(count))
    weights = np.tril(np.power.outer(_MEMORIES, np.maximum(ages, 0)))
    means = np.vstack([weights @ excess / (weights.sum(axis=2) + _PRIOR_WEIGHT), np.zeros(count)])
    step = max((misses[-1].window - misses[0].window) / max(count - 1, 1), 1)
    lag = int(np.clip((window - misses[-1].window) / step, 1, max(count // 4, 1)))
    errors = np.abs(means[:, : count - lag] - excess[lag:])
    errors = (errors - errors.min(axis=0)) @ _FADING ** np.arange(count - lag)[::-1]  # A jump surprises them all.
    errors += _LEAST_ERROR * np.abs(excess).mean() + 1e-12
    skill = (errors.min() / errors) ** _SHARPNESS
    return float(skill @ means[:, -1] / skill.sum())


def corrected(estimate: Mapping[str, Any], loss: float) -> dict[str, Any]:
    """Return an estimate and its interval moved by that loss. `without_labels` keeps the figure that it had."""
    name, move, most = ("mae", loss, np.inf) if "mae" in estimate else ("accuracy", -loss, 1.0)
    moved = {key: float(np.clip(estimate[key] + move, 0, most)) for key in (name, "low", "high")}
    return {**estimate, **moved, "without_labels": estimate[name]}
