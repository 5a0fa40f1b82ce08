"""Quantiles from counts in logarithmic buckets, which merge exactly and in any order (Masson et al., DDSketch)."""

import collections
import math
from collections.abc import Mapping

import numpy as np

LEVELS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)

_STEP = math.log(1.01)  # A bucket's middle is within 0.5% of all its values.
_SMALLEST = 1e-30


def buckets(values: np.ndarray) -> np.ndarray:
    return np.rint(np.log(np.maximum(values, _SMALLEST)) / _STEP).astype(np.int64)


def tally(found: np.ndarray) -> collections.Counter[int]:
    return collections.Counter(found.tolist())


def quantiles(counts: Mapping[int, int]) -> dict[str, float]:
    """Return the quantile at each of LEVELS, by level, or nothing if nothing was counted."""
    if not counts:
        return {}
    ascending = sorted(counts)
    seen = np.cumsum([counts[bucket] for bucket in ascending])
    ranks = np.array(LEVELS) * (seen[-1] - 1)
    values = np.exp(np.array(ascending) * _STEP)
    values[values < 2 * _SMALLEST] = 0
    low, high = (values[np.searchsorted(seen, rank, side="right")] for rank in (np.floor(ranks), np.ceil(ranks)))
    return {str(level): float(value) for level, value in zip(LEVELS, low + (high - low) * (ranks % 1), strict=True)}
