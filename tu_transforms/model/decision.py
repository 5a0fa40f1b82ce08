"""From probabilities to a predicted class."""

import math

import numpy as np

from tu_transforms.errors import ModelError


def checked_threshold(threshold: float | None, classes: int) -> float | None:
    """The decision threshold as a float, or ModelError if the model cannot take it."""
    if threshold is None:
        return None
    if classes != 2:
        raise ModelError(f"`decision_threshold` is for two classes, and the model has {classes}. Leave it out.")
    if not 0 < threshold < 1:
        raise ModelError(f"`decision_threshold` is {threshold}. Give a probability above 0 and below 1.")
    return float(threshold)


def decide(probabilities: np.ndarray, logits: np.ndarray, threshold: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The predicted classes, and logits whose argmax they are."""
    if threshold is None:
        return logits.argmax(axis=1).astype(np.int32), logits
    positive = probabilities[:, 1] >= threshold
    first, second = logits[:, 0], logits[:, 1] - np.float32(math.log(threshold / (1 - threshold)))
    # At the threshold itself, rounding may leave the shifted logit on the wrong side.
    second = np.where(positive, np.maximum(second, np.nextafter(first, np.inf)), np.minimum(second, first))
    return positive.astype(np.int32), np.stack([first, second], axis=1)
