"""A score's place among the calibration scores."""

import math

import numpy as np

# A model's results move in their last digits with the size of the batch. Without this slack, a record that repeats
# a common calibration record would outrank all its copies by rounding alone.
_SLACK = 1e-5


def p_values(ascending: np.ndarray, scores: np.ndarray, noise: float) -> np.ndarray:
    """Return `(1 + calibration scores >= score) / (1 + n)`. Scores that differ by `noise` or less count as equal."""
    below = np.searchsorted(ascending, scores - _SLACK * np.abs(scores) - noise, side="left")
    return (1 + len(ascending) - below) / (1 + len(ascending))


def is_flagged(p_value: np.ndarray, quantile: float) -> np.ndarray:
    """Return `p_value <= 1 - quantile`, as it would come out without rounding."""
    return p_value <= (1 - quantile) * (1 + 1e-9)


def records_needed(quantile: float) -> int:
    """Return the fewest calibration records with which a p-value can be as low as `1 - quantile`."""
    return math.ceil(1 / ((1 - quantile) * (1 + 1e-9))) - 1


def bin_edges(scores: np.ndarray, bins: int, noise: float) -> np.ndarray:
    """Return the inner edges of bins of equal share, each just above a score so that ties stay on one side of it."""
    edges = np.quantile(scores, np.arange(1, bins) / bins, method="lower").astype(np.float64)
    return edges * (1 + 10 * _SLACK) + noise
