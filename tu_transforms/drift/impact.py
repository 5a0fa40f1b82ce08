"""What broke in a window, how much it hurts, and whether that is worth waking someone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tu_transforms.drift import findings
from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.cells import ABOVE, BELOW, CELLS, MISSING, UNSEEN
from tu_transforms.drift.estimate import Estimate
from tu_transforms.drift.summary import Summary
from tu_transforms.drift.tester import Calibration
from tu_transforms.drift.window_tests import Outcome
from tu_transforms.settings import CRITICAL, WARNING

MOST_COLUMNS = 10

_BROKEN_WEIGHT = 2
CRITICAL_INFLUENCE = 0.15
_SEPARATE_COLUMNS = 3  # Influence is measured one column at a time, and says little about more that move together.


@dataclass(frozen=True)
class Impact:
    """The columns that moved, the likeliest cause first, and the estimate if the reference has labels."""

    columns: list[dict[str, Any]]
    estimate: Estimate | None
    suspects: int
    """How many columns seem to have moved, by a test that is far less strict."""

    @property
    def critical_column(self) -> str | None:
        """The likeliest cause among the columns that each change enough predictions to be critical."""
        return next((row["name"] for row in self.columns if (row["influence"] or 0) >= CRITICAL_INFLUENCE), None)

    def severity(self, kind: str) -> str:
        """Return how much the harm of an alarm of that kind matters. Harm that cannot be judged is critical."""
        influences = [column["influence"] for column in self.columns]
        if kind == "invalid" or self.critical_column is not None:
            return CRITICAL
        if self.estimate:
            return CRITICAL if self.estimate.has_fallen() else WARNING
        is_judged = 0 < len(influences) <= self.suspects <= _SEPARATE_COLUMNS and None not in influences
        return WARNING if kind == "class_mix" or (is_judged and sum(influences) < CRITICAL_INFLUENCE) else CRITICAL

    def to_json(self) -> dict[str, Any]:
        columns = [{key: value for key, value in row.items() if key != "index"} for row in self.columns[:MOST_COLUMNS]]
        return {"columns": columns, "estimate": self.estimate and self.estimate.to_json()}


def moved_columns(
    summary: Summary, baseline: Baseline, calibration: Calibration, outcome: Outcome, counts: np.ndarray
) -> list[dict[str, Any]]:
    """Describe the columns that have a finding which `counts`. That and `outcome` are (columns, findings)."""
    if not counts.any() or calibration.changes is None:
        return []
    found, usual = (
        (summary.sums["cells"] / summary.count).reshape(-1, CELLS),
        baseline.usual("cells").reshape(-1, CELLS),
    )
    shares = baseline.strata.widest.shares
    rows: list[dict[str, Any]] = [
        {
            "index": index,
            "name": calibration.columns[index].name,
            "finding": findings.finding(found[index], usual[index], counts[index], outcome.is_manifold[index]),
            "p_value": min(float(outcome.p_value[index, counts[index]].min()), 1.0),
            "effect": float(outcome.effect[index, counts[index]].max()),
            "influence": findings.influence(found[index], usual[index], calibration.changes[index], shares),
        }
        for index in np.flatnonzero(counts.any(axis=1)).tolist()
    ]
    # Natural drift moves columns too, but seldom empties one or takes it ten standard deviations past its range.
    weights = 1 + _BROKEN_WEIGHT * np.maximum(found - usual, 0)[:, [MISSING, UNSEEN, BELOW[0], ABOVE[-1]]].sum(axis=1)
    return sorted(
        rows, key=lambda row: (-(row["influence"] or 0) * row["effect"] * weights[row["index"]], -row["effect"])
    )
