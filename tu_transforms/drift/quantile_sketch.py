"""Quantiles from counts in logarithmic buckets, which merge by addition (Masson et al., DDSketch).

The buckets come in blocks, and a summary has a sum for each block that its records reach.
"""

import math

import numpy as np

from tu_transforms.detectors.features import Arrays

LEVELS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)
PREFIX = "tu_buckets/"
_BLOCK = 128
_STEP = math.log(1.01)  # A bucket's middle is within 0.5% of all its values.
_SMALLEST = 1e-30


def buckets(values: np.ndarray) -> np.ndarray:
    return np.rint(np.log(np.maximum(values, _SMALLEST)) / _STEP).astype(np.int64)


def tally(found: np.ndarray, groups: np.ndarray, size: int) -> Arrays:
    """Count buckets in each of so many groups, by block."""
    blocks, places = np.divmod(found, _BLOCK)
    sums = {}
    for block in np.unique(blocks).tolist():
        counts = np.bincount(groups * _BLOCK + places, blocks == block, size * _BLOCK)
        sums[f"{PREFIX}{block}"] = counts.reshape(size, _BLOCK)
    return sums


def quantiles(sums: Arrays) -> dict[str, float]:
    """Return the quantile at each of LEVELS, by level, or nothing if nothing was counted."""
    blocks = sorted(int(name.removeprefix(PREFIX)) for name in sums if name.startswith(PREFIX))
    seen = np.cumsum([sums[f"{PREFIX}{block}"] for block in blocks])
    if not seen.any():
        return {}
    ranks = np.array(LEVELS) * (seen[-1] - 1)
    block, place = np.divmod(np.searchsorted(seen, [np.floor(ranks), np.ceil(ranks)], side="right"), _BLOCK)
    values = np.exp((np.array(blocks)[block] * _BLOCK + place) * _STEP)
    low, high = np.where(values < 2 * _SMALLEST, 0, values)
    found = low + (high - low) * (ranks % 1)
    return dict(zip(map(str, LEVELS), found.tolist(), strict=True))
