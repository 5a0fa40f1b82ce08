"""Comparing the share of some records in a window with that among calibration records."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


def signed_roots(shares: ArrayLike, count: float, usual: ArrayLike, size: Any) -> np.ndarray:
    """Return the likelihood-ratio test of two shares as a normal score, after a correction for continuity."""
    pooled = (np.multiply(shares, count) + np.multiply(usual, size)) / (count + size)
    excess = (shares - pooled) * count
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0)
    deviance = 0
    for records, share in ((count, pooled + excess / count), (size, pooled - excess / size)):
        share = np.clip(share, 0, 1)
        deviance += 2 * records * (special.rel_entr(share, pooled) + special.rel_entr(1 - share, 1 - pooled))
    return np.sign(excess) * np.sqrt(np.maximum(np.nan_to_num(deviance), 0))


def cohens_h(share: ArrayLike, usual: ArrayLike) -> np.ndarray:
    """Return the difference of two shares on the scale where one record's standard deviation is 1 throughout."""
    return 2 * (np.arcsin(np.sqrt(np.minimum(share, 1))) - np.arcsin(np.sqrt(np.minimum(usual, 1))))
