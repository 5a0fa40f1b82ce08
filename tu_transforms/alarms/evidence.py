"""What a firing alert says: the cause, the place and the harm in words, and the figures behind them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tu_transforms.alarms import plain_words, reaction
from tu_transforms.alarms.verdict import Verdict
from tu_transforms.drift import explanation, findings
from tu_transforms.drift.cells import CELLS
from tu_transforms.drift.explanation import MOST, percent
from tu_transforms.drift.impact import Impact
from tu_transforms.drift.shape_loops import SHARES
from tu_transforms.drift.shares import signed_roots
from tu_transforms.drift.summary import Summary
from tu_transforms.drift.traits import SIDE_EFFECT
from tu_transforms.drift.window_tests import FINDINGS
from tu_transforms.settings import CRITICAL

_DESCRIBED_COLUMNS = 3
_NOTABLE_SCORE = 1.5
_TELLING_PART = 0.8
_TELLING_MOVE = 0.1  # Far outside its training range, a column can move a long way within one cell.

Facts = dict[str, Any]


def of(
    kind: str, verdict: Verdict, impact: Impact, severity: str, others: Mapping[str | None, Verdict]
) -> tuple[str, Facts]:
    """Return the finding and the facts of an alert. The `impact` is that of its own cause."""
    tests, moved = verdict.tests(), verdict.moved(kind)
    facts: Facts = {"tests": tests, "moved": sorted(moved), "segments": _segments(others)}
    calibration = verdict.tester.calibration
    facts |= explanation.explain(verdict.summary, verdict.baseline, calibration.layers, calibration.class_names)
    facts |= impact.to_json() | {"severity": severity}
    for row, column in zip(facts["columns"][:_DESCRIBED_COLUMNS], impact.columns, strict=False):
        row |= _column(verdict, column)
    if kind == "invalid":
        finding, own = explanation.unjudged(verdict.summary, verdict.baseline)
        return finding, facts | own | {"columns": []}
    if facts["columns"]:
        cause = facts["columns"][0]["text"] + _other_columns(impact)
    else:
        is_rare = kind == "class_mix" and verdict.outcomes[kind].is_only_manifold(verdict.tester.policy.min_effect)
        cause = explanation.finding(kind, {name: tests[name] for name in moved or ["mean_diagram"]}, facts, is_rare)
    shifted = [repr(name) for name, other in others.items() if name is not None and other.shifted]
    if impact.moves and not shifted:  # The tests spare a segment that the reference does not know.
        shifted = list(map(repr, plain_words.segments(impact.columns[0]["index"], impact.moves[0], others)))
    judged = sum(other.shifted is not None for name, other in others.items() if name is not None)
    if 0 < len(shifted) <= min(judged / 2, _DESCRIBED_COLUMNS):
        cause += f". The shift is in {'segment' if len(shifted) == 1 else 'the segments'} {', '.join(shifted)}"
    predictions = [] if kind == "class_mix" else _predictions(verdict)
    harm = ", and ".join([*_reaction(kind, verdict, impact, severity), *predictions, *_harm(verdict, impact, facts)])
    return cause + (f". {harm[0].upper()}{harm[1:]}" if harm else ""), facts


def _segments(verdicts: Mapping[str | None, Verdict]) -> list[Facts]:
    rows: list[Facts] = [
        {"segment": name, "effect": float(outcome.effect), "shifted": verdict.shifted}
        for name, verdict in verdicts.items()
        if name is not None and (outcome := verdict.outcomes.get("mean_diagram"))
    ]
    return sorted(rows, key=lambda row: (not row["shifted"], -row["effect"]))[:MOST]


def _column(verdict: Verdict, row: Facts) -> Facts:
    """Describe a column beside the reference or, if it wanders, beside its healthy windows."""
    index = row["index"]
    summary = verdict.summary
    calibration = verdict.tester.calibration
    column = calibration.columns[index]
    own = slice(index * CELLS, (index + 1) * CELLS)
    found = summary.cell_shares[own]
    usual = verdict.baseline.usual("cells")[own]
    shares = {"shares": found, "usual_shares": usual}
    if verdict.changes and verdict.changes.has_earlier[index]:
        shares["earlier_shares"] = verdict.changes.before[index, SHARES]
    wording = "usually {}"
    if "before" in row:
        usual = row["before"][SHARES]
        wording = "{} before"
    elif calibration.season:
        wording += " at this hour" if _slots(summary) == 1 else " in these hours"

    histogram = findings.histogram(column, **shares)
    if move := row.get("move"):
        text = plain_words.finding(verdict, column, move, wording)
        return {"text": text, "share": move.share, "usual_share": move.usual_share, "histogram": histogram}

    rare = verdict.outcomes["columns"].is_only_manifold(verdict.tester.policy.min_effect)
    is_rare = "before" not in row and rare[index, FINDINGS.index(row["finding"])]
    words, cells = findings.in_words(column, row["finding"], found, usual, is_rare)
    share, usual_share = (float(values[cells].sum()) for values in (found, usual))
    if row["finding"] == "unseen" and column.key in summary.examples.unseen:
        words += f", such as {summary.examples.unseen[column.key]!r},"
    text = f"`{column.name}` {words} in {percent(share)} of records ({wording.format(percent(usual_share))})"
    if verdict.changes and "before" in row and column.is_ordered and share - usual_share < _TELLING_MOVE:
        now, before = (calibration.signals.median(index, one) for one in (verdict.changes.shape[index], row["before"]))
        text = f"`{column.name}` has a median of about {now:.3g} ({before:.3g} before)"
    return {"text": text, "share": share, "usual_share": usual_share, "histogram": histogram}


def _slots(summary: Summary) -> int:
    return int(np.count_nonzero(summary.sums["slots"]))


def _other_columns(impact: Impact) -> str:
    """Name the columns but the first. A vague property that a clear fault explains would only distract."""
    rows = impact.columns[1:]
    if (moves := impact.moves) and not moves[0].is_vague:
        rows = [
            row for row in rows if not row["move"].is_vague or SIDE_EFFECT * row["move"].strength > moves[0].strength
        ]
    names = [row["name"] for row in rows]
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


def _reaction(kind: str, verdict: Verdict, impact: Impact, severity: str) -> list[str]:
    """Say what the severity of a change of texts, images or embeddings rests on."""
    if kind == "shift" and reaction.is_another_mix(verdict):
        return ["that looks like another mix of known kinds of record"]
    if kind != "shift" or not impact.moves:
        return []
    if reaction.reacts(verdict):
        return ["the model reacts to it"]
    if severity != CRITICAL:
        return ["the model shows no clear reaction"]
    return [] if impact.estimate and impact.estimate.has_fallen() else ["nothing shows that it is harmless"]


def _harm(verdict: Verdict, impact: Impact, facts: Facts) -> list[str]:
    """Leave out the figures that would reassure without cause. Damaged texts and images are often not flagged."""
    estimate = impact.estimate
    if impact.moves and "flagged" not in facts["moved"]:
        facts = facts | {"ood_count": 0}
    if estimate and facts["severity"] == CRITICAL and reaction.is_deep(verdict) and not estimate.has_fallen():
        facts = facts | {"estimate": None}
    return _estimate(facts, verdict.tester.calibration.class_names)


def _estimate(facts: Facts, names: Sequence[str]) -> list[str]:
    """Name the figure that has lost the largest part of its usual value, since accuracy hides a rare class.

    A few records make recall and precision jump, so a warning has the accuracy. The column's influence is added
    unless that figure alone shows why an alarm is critical. Where it is unknown, the share of flags stands in.
    """
    estimate, is_critical = facts["estimate"], facts["severity"] == CRITICAL
    influence = next((column["influence"] for column in facts["columns"]), None)
    clauses, kept = [], 1.0
    if estimate and "mae" in estimate:
        mae, usual_mae = explanation.quantity(estimate["mae"]), explanation.quantity(estimate["usual"])
        clauses.append(f"the mean absolute error is estimated at {mae} (usually {usual_mae})")
    elif estimate:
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
