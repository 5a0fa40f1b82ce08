"""What broke in a window, how much it hurts, and whether that is worth waking someone."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from tu_transforms.drift import findings, traits
from tu_transforms.drift.absolute_error import ErrorEstimate
from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.breaks import HARMFUL, Changes
from tu_transforms.drift.cells import ABOVE, BELOW, CELLS, MISSING, UNSEEN
from tu_transforms.drift.estimate import Estimate
from tu_transforms.drift.shape_loops import SHARES
from tu_transforms.drift.shapes import TU
from tu_transforms.drift.summary import Summary
from tu_transforms.drift.tester import Calibration
from tu_transforms.drift.window_tests import FINDINGS, Outcome
from tu_transforms.settings import CRITICAL, WARNING

MOST_COLUMNS = 10
_SHOWN = ("name", "finding", "p_value", "effect", "influence")

_BROKEN_WEIGHT = 2
CRITICAL_INFLUENCE = 0.15
_SEPARATE_COLUMNS = 3  # Influence is measured one column at a time, and says little about more that move together.


@dataclass(frozen=True)
class Impact:
    """The columns that moved, the likeliest cause first, and the estimate if the reference has labels."""

    columns: list[dict[str, Any]]
    estimate: Estimate | ErrorEstimate | None
    suspects: int
    """How many columns seem to have moved, by a test that is far less strict."""

    @property
    def critical_column(self) -> str | None:
        """The likeliest cause among the columns that each change enough predictions to be critical."""
        return next((row["name"] for row in self.columns if (row["influence"] or 0) >= CRITICAL_INFLUENCE), None)

    @property
    def moves(self) -> list[traits.Move]:
        """How the columns have moved, if all are properties of texts or of images."""
        return [row["move"] for row in self.columns] if all("move" in row for row in self.columns) else []

    def severity(self, kind: str) -> str:
        """Return how much the harm of an alarm of that kind matters. Harm that cannot be judged is critical."""
        influences = [column["influence"] for column in self.columns]
        if kind == "invalid" or self.critical_column is not None:
            return CRITICAL
        if self.estimate and self.estimate.has_fallen():
            return CRITICAL
        if kind == "slow_drift" and self.moves:  # Texts and images that no single window tells apart are not broken.
            return WARNING
        if isinstance(self.estimate, Estimate):  # That of a regression does not see damage, so it clears nothing.
            return WARNING
        is_judged = 0 < len(influences) <= self.suspects <= _SEPARATE_COLUMNS and None not in influences
        return WARNING if kind == "class_mix" or (is_judged and sum(influences) < CRITICAL_INFLUENCE) else CRITICAL

    def severity_of_drift(self) -> str:
        """Weather changes predictions without doing harm, so only the estimate can make it critical."""
        return CRITICAL if self.estimate and self.estimate.has_surely_fallen() else WARNING

    def to_json(self) -> dict[str, Any]:
        columns = [{key: row[key] for key in _SHOWN} for row in self.columns[:MOST_COLUMNS]]
        return {"columns": columns, "estimate": self.estimate and self.estimate.to_json()}


def moved_columns(
    summary: Summary, baseline: Baseline, calibration: Calibration, outcome: Outcome, counts: np.ndarray
) -> list[dict[str, Any]]:
    """Describe the columns that have a finding which `counts`. That and `outcome` are (columns, findings)."""
    if not counts.any() or calibration.changes is None:
        return []
    found = summary.cell_shares.reshape(-1, CELLS)
    usual = baseline.usual("cells").reshape(-1, CELLS)
    shares = baseline.strata.widest.shares
    rows = []
    for index in np.flatnonzero(counts.any(axis=1)).tolist():
        influence = findings.influence(found[index], usual[index], calibration.changes[index], shares)
        p_value = min(float(outcome.p_value[index, counts[index]].min()), 1.0)
        effect = float(outcome.effect[index, counts[index]].max())
        rows.append(_row(calibration, index, found[index], usual[index], p_value, effect, influence))
        # Chance alone moves more records between the common cells than a rare one holds.
        rare = np.flatnonzero(counts[index] & outcome.is_manifold[index])
        if len(rare) and not counts[index, FINDINGS.index(rows[-1]["finding"])]:
            rows[-1]["finding"] = FINDINGS[rare[0]]
    return traits.by_cause(sorted(rows, key=_rank))


def with_breaks(moved: list[dict[str, Any]], changes: Changes, calibration: Calibration) -> list[dict[str, Any]]:
    """Put the broken columns first, as they differ from their healthy windows, and those that merely wander last.

    A first window has only the reference to differ from, so there the order is that of influence.
    """
    rows = {row["index"]: row for row in moved}
    is_first = not changes.has_earlier.any()
    is_weather = changes.wanders & ~changes.is_troubled
    for index in np.flatnonzero(changes.is_troubled[:TU]).tolist():
        if index in rows and (is_first or not changes.wanders[index]) and not changes.is_accepted[index]:
            continue
        harm = None if np.isnan(changes.harm[index]) else min(float(changes.harm[index]), 1.0)
        found = changes.shape[index, SHARES]
        before = changes.before[index, SHARES]
        p_value = float(2 * special.ndtr(-changes.step.in_chances[index]))
        rows[index] = _row(calibration, index, found, before, p_value, float(changes.step.distance[index]), harm)
        rows[index]["before"] = changes.before[index]

    def rank(row: dict[str, Any]) -> tuple[float, ...]:
        index = row["index"]
        harm = np.nan_to_num(changes.harm[index]) * changes.is_troubled[index]
        return is_weather[index], -float(harm >= HARMFUL) * harm * min(changes.size[index], 3), *_rank(row)

    ranked = sorted(rows.values(), key=_rank if is_first else rank)
    parts = itertools.groupby(ranked, lambda row: not is_first and is_weather[row["index"]])
    return [row for _, part in parts for row in traits.by_cause(list(part))]


def _row(
    calibration: Calibration,
    index: int,
    found: np.ndarray,
    usual: np.ndarray,
    p_value: float,
    effect: float,
    influence: float | None,
) -> dict[str, Any]:
    column = calibration.columns[index]
    return {
        **({"move": traits.Move.of(column, found, usual)} if column.trait else {}),
        "index": index,
        "name": column.name,
        "finding": findings.finding(found, usual),
        "p_value": p_value,
        "effect": effect,
        "influence": influence,
        # Natural drift moves columns too, but seldom empties one or takes it ten standard deviations past its range.
        "weight": 1 + _BROKEN_WEIGHT * np.maximum(found - usual, 0)[[MISSING, UNSEEN, BELOW[0], ABOVE[-1]]].sum(),
    }


def _rank(row: dict[str, Any]) -> tuple[float, float]:
    return -(row["influence"] or 0) * row["effect"] * row["weight"], -row["effect"]
