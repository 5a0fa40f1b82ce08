"""How much a change of texts or of images matters. No trial gives its harm, so the model's reaction stands in."""

import math
from collections.abc import Sequence

from tu_transforms.alarms.verdict import Verdict
from tu_transforms.drift.estimate import Estimate
from tu_transforms.drift.traits import Move

_REACTION = 0.35
"""In standard deviations of one record. Swapped colours cost ResNet-18 ten points, and move it by only 0.5."""
_SURE = 1e-4
_DOUBT = 2  # Standard errors.
_LEAST_REACH = 0.1
_GROSS = 1.0


def reacts(verdict: Verdict, *, grossly: bool = False) -> bool:
    """Say whether the model's own measures have surely moved by much."""
    least = _GROSS if grossly else _REACTION
    outcomes = (verdict.outcomes.get(name) for name in ("mean_diagram", "tu", "flagged"))
    return any(one.p_value <= _SURE and one.effect >= least for one in outcomes if one)


def is_another_mix(verdict: Verdict) -> bool:
    """Say whether embeddings have moved on average, and yet lie no further from the reference than usual."""
    if "distance" not in verdict.outcomes or verdict.impact.columns or "flagged" in verdict.moved("shift"):
        return False
    baseline = verdict.baseline
    gap = verdict.summary.sums["distance"][0] / verdict.summary.count - baseline.usual("distance")[0]
    return bool(gap < _REACTION * baseline.values("distance").std())


def is_deep(verdict: Verdict) -> bool:
    """Say whether it is a deep model of texts or images. Those stay sure of damaged records, and fool the estimate."""
    calibration = verdict.tester.calibration
    return "inner" in calibration.records and any(column.trait for column in calibration.columns)


def is_harmful(verdict: Verdict, moves: Sequence[Move]) -> bool:
    """Say whether some moves have to be taken for harmful, as nothing shows that they are not."""
    estimate = verdict.impact.estimate
    if estimate and estimate.has_fallen():
        return True
    if isinstance(estimate, Estimate) and not is_deep(verdict):
        return False
    if reacts(verdict):
        return any(move.reach >= _LEAST_REACH for move in moves)
    # A tokenizer may remove what has changed in a text, but a model sees every pixel.
    is_gross = any(move.strength >= _GROSS and not move.is_of_texts for move in moves)
    return is_gross and _greatest_reaction(verdict) >= _REACTION


def _greatest_reaction(verdict: Verdict) -> float:
    """Return the top of an interval for the move of the mean diagram. A small window cannot rule much out."""
    summary = verdict.summary
    variance = 1 / summary.count + 1 / verdict.baseline.effective_size(summary.shares)
    square = float(verdict.outcomes["mean_diagram"].effect) ** 2
    error = math.sqrt(2 * len(summary.sums["vector"]) * variance**2 + 4 * square * variance)
    return math.sqrt(square + _DOUBT * error)
