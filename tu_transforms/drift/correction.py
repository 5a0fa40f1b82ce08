"""Correcting a window's estimate by what it missed in the windows whose labels have come."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

MOST_MISSES = 40


class Miss(NamedTuple):
    """By how much the real loss lay above the estimated one, in some windows that end with `window`."""

    window: int
    excess: float
    labelled: float


def offset(misses: Sequence[Miss], window: int) -> float:
    """Return the loss to add to a later window's estimate."""
    return float(np.mean([miss.excess for miss in misses[-4:]]))


def corrected(estimate: Mapping[str, Any], loss: float) -> dict[str, Any]:
    """Return an estimate and its interval moved by that loss. `without_labels` keeps the figure that it had."""
    name, move, most = ("mae", loss, np.inf) if "mae" in estimate else ("accuracy", -loss, 1.0)
    moved = {key: float(np.clip(estimate[key] + move, 0, most)) for key in (name, "low", "high")}
    return {**estimate, **moved, "without_labels": estimate[name]}
