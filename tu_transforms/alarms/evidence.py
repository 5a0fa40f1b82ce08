"""What a firing alert says: the cause, the place and the harm in words, and the figures behind them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tu_transforms.alarms.verdict import Verdict
from tu_transforms.drift import explanation, findings
from tu_transforms.drift.cells import CELLS
from tu_transforms.drift.explanation import MOST, percent
from tu_transforms.drift.summary import Summary
from tu_transforms.drift.window_tests import FINDINGS, signed_roots
from tu_transforms.settings import CRITICAL

_DESCRIBED_COLUMNS = 3
_NOTABLE_SCORE = 1.5
_TELLING_PART = 0.8

Facts = dict[str, Any]


def of(kind: str, verdict: Verdict, others: Mapping[str | None, Verdict], before: Summary) -> tuple[str, Facts]:
    """Return the finding and the facts of an alert. `before` sums the calm windows that came just before it."""
    tests, moved = verdict.tests(), verdict.moved(kind)
    facts: Facts = {"tests": tests, "moved": sorted(moved), "segments": _segments(others)}
    calibration = verdict.tester.calibration
    facts |= explanation.explain(verdict.summary, verdict.baseline, calibration.layers, calibration.class_names)
    facts |= verdict.impact.to_json() | {"severity": verdict.impact.severity(kind)}
    for row, column in zip(facts["columns"][:_DESCRIBED_COLUMNS], verdict.impact.columns, strict=False):
        row |= _column(verdict, column["index"], row["finding"], before)
    if kind == "invalid":
        finding, own = explanation.unjudged(verdict.summary, verdict.baseline)
        return finding, facts | own | {"columns": []}
    if facts["columns"]:
        cause = facts["columns"][0]["text"] + _other_columns([row["name"] for row in verdict.impact.columns[1:]])
    else:
        is_rare = kind == "class_mix" and verdict.outcomes[kind].is_only_manifold(verdict.tester.policy.min_effect)
        cause = explanation.finding(kind, {name: tests[name] for name in moved}, facts, is_rare)
    shifted = [repr(name) for name, other in others.items() if name is not None and other.shifted]
    judged = sum(other.shifted is not None for name, other in others.items() if name is not None)
    if 0 < len(shifted) <= min(judged / 2, _DESCRIBED_COLUMNS):
        cause += f". The shift is in {'segment' if len(shifted) == 1 else 'the segments'} {', '.join(shifted)}"
    predictions = [] if kind == "class_mix" else _predictions(verdict)
    harm = ", and ".join([*predictions, *_estimate(facts, calibration.class_names)])
    return cause + (f". {harm[0].upper()}{harm[1:]}" if harm else ""), facts


def _segments(verdicts: Mapping[str | None, Verdict]) -> list[Facts]:
    rows: list[Facts] = [
        {"segment": name, "effect": float(outcome.effect), "shifted": verdict.shifted}
        for name, verdict in verdicts.items()
        if name is not None and (outcome := verdict.outcomes.get("mean_diagram"))
    ]
    return sorted(rows, key=lambda row: (not row["shifted"], -row["effect"]))[:MOST]


def _column(verdict: Verdict, index: int, finding: str, before: Summary) -> Facts:
    summary, calibration, own = verdict.summary, verdict.tester.calibration, slice(index * CELLS, (index + 1) * CELLS)
    shares = {
        "shares": summary.sums["cells"][own] / summary.count,
        "usual_shares": verdict.baseline.usual("cells")[own],
    }
    column = calibration.columns[index]
    is_rare = verdict.outcomes["columns"].is_only_manifold(verdict.tester.policy.min_effect)[
        index, FINDINGS.index(finding)
    ]
    words, cells = findings.in_words(column, finding, shares["shares"], shares["usual_shares"], is_rare)
    share, usual = (float(values[cells].sum()) for values in shares.values())
    example = (
        f", such as {summary.examples.unseen[column.key]!r},"
        if finding == "unseen" and column.key in summary.examples.unseen
        else ""
    )
    hours = "" if not calibration.season else " at this hour" if _slots(summary) == 1 else " in these hours"
    text = f"`{column.name}` {words}{example} in {percent(share)} of records (usually {percent(usual)}{hours})"
    if before.count:
        shares["earlier_shares"] = before.sums["cells"][own] / before.count
    return {"text": text, "share": share, "usual_share": usual, "histogram": findings.histogram(column, **shares)}


def _slots(summary: Summary) -> int:
    return int(np.count_nonzero(summary.sums["slots"]))


def _other_columns(names: list[str]) -> str:
    if len(names) > _DESCRIBED_COLUMNS:
        return f", and {len(names)} other columns moved too"
    return f", and {', '.join(f'`{name}`' for name in names)} moved too" if names else ""


def _predictions(verdict: Verdict) -> list[str]:
    """Name the class whose share moved most, unless that could well be chance. Of two, it is the rarer."""
    shares, usual = verdict.summary.shares, verdict.baseline.shares
    scores = np.abs(signed_roots(shares, verdict.summary.count, usual, verdict.baseline.size))
    label = int(usual.argmin() if len(usual) == 2 else scores.argmax())
    if len(usual) == 1 or scores[label] < _NOTABLE_SCORE + np.log(len(usual) / 2):
        return []
    way = "rose" if shares[label] > usual[label] else "fell"
    name = names[label] if (names := verdict.tester.calibration.class_names) else label
    return [f"predictions of class {name!r} {way} from {percent(usual[label])} to {percent(shares[label])}"]


def _estimate(facts: Facts, names: Sequence[str]) -> list[str]:
    """Name the figure that has lost the largest part of its usual value, since accuracy hides a rare class.

    A few records make recall and precision jump, so a warning has the accuracy. The column's influence is added
    unless that figure alone shows why an alarm is critical. Where it is unknown, the share of flags stands in.
    """
    estimate, is_critical = facts["estimate"], facts["severity"] == CRITICAL
    influence = next((column["influence"] for column in facts["columns"]), None)
    clauses, kept = [], 1.0
    if estimate:
        pairs = {"accuracy": (estimate["accuracy"], estimate["usual"])}
        for name in ("recall", "precision") if is_critical else ():
            if estimate.get(name) is not None and estimate[f"usual_{name}"]:
                pairs[name] = estimate[name], estimate[f"usual_{name}"]
        kept, name = min((now / (usual or 1), name) for name, (now, usual) in pairs.items())
        figure = name if name == "accuracy" or not names else f"the {name} of class {names[1]!r}"
        clauses.append(f"{figure} is estimated at {pairs[name][0]:.2f} (usually {pairs[name][1]:.2f})")
    if influence is not None and (kept > _TELLING_PART or not is_critical):
        clauses.insert(0, f"it changes about {percent(influence)} of predictions in the average class")
    if facts["columns"] and influence is None and facts["ood_count"]:
        share, usual = facts["ood_count"] / facts["count"], facts["usual_ood_share"]
        clauses.append(f"{percent(share)} of records are flagged (usually {percent(usual)})")
    return clauses
