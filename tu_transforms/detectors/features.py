"""What one forward pass shows of a batch."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Features:
    """One row per record in every array."""

    classes: np.ndarray
    confidence: np.ndarray
    logits: np.ndarray
    diagrams: Mapping[str, np.ndarray]
    embedding: np.ndarray
    """The input of the model's last dense layer or, if it has none, the mean input of its last layer."""
    planar: np.ndarray | None = None
    """For the adversarial detector, an object a record: the (birth, death) rows of its planar diagram."""
