"""What moved in a window, for the person whom its alert wakes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tu_transforms.drift import findings, quantile_sketch, reasons
from tu_transforms.drift.baseline import Baseline
from tu_transforms.drift.summary import Summary

MOST = 5
_TINY = 1e-12
_TELLING_LENGTH = 0.05


def quantity(value: float) -> str:
    """Return a figure in a label's unit, with three digits or all its whole ones."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def percent(share: float) -> str:
    """Return a share with as many digits as tell it from nothing and from all."""
    digits = 0 if 0.095 <= share < 0.99 or not 0.00005 < share < 0.9995 else 1 if share >= 0.00095 else 2
    return f"{share:.{digits}%}"


def explain(summary: Summary, baseline: Baseline, layers: Mapping[str, int], names: Sequence[str]) -> dict[str, Any]:
    """Return a window's figures beside the usual ones, with its layers and classes in order of how far they moved."""
    has_tu = "tu" in baseline.strata.records
    usual_tu = np.quantile(baseline.values("tu"), quantile_sketch.LEVELS).tolist() if has_tu else []
    has_sums = "profile" in summary.sums and summary.count
    return {
        **({"vectors": _vectors(summary, baseline)} if "distance" in summary.sums and summary.count else {}),
        "count": round(summary.count),
        **({"unscored": round(summary.unscored)} if summary.unscored else {}),
        "invalid": round(summary.invalid),
        "ood_count": round(summary.flagged),
        "usual_ood_share": float(baseline.usual("ood")[0]),
        "usual_invalid_share": baseline.invalid_share,
        "tu_quantiles": quantile_sketch.quantiles(summary.sums),
        "usual_tu_quantiles": dict(zip(map(str, quantile_sketch.LEVELS), usual_tu, strict=False)),
        "layers": _layers(summary, baseline, layers) if has_sums else [],
        "classes": _classes(summary, baseline, names) if has_sums else [],
        "strangest": [{"id": name, "score": score} for score, name in summary.examples.strangest],
    }


def finding(
    kind: str, tests: Mapping[str, Mapping[str, float]], facts: Mapping[str, Any], is_only_manifold: bool
) -> str:
    """Say in a clause what a firing alarm has found. `tests` are those that found it, the surest first."""
    if kind == "class_mix":
        shares, usual_shares = np.array([[row["share"], row["usual_share"]] for row in facts["classes"]]).T
        main = int(np.abs(shares - usual_shares).argmax())
        top = facts["classes"][findings.telling(shares, usual_shares, main, True, is_only_manifold)]
        share, usual = percent(top["share"]), percent(top["usual_share"])
        return f"class {top['name'] or top['class']!r} is {share} of predictions, against {usual} usually"
    name = "mean_diagram" if "mean_diagram" in tests else next(iter(tests))
    if "vectors" in facts:
        what, detail = "vectors", _of_vectors(facts["vectors"])
    else:
        what = {"mean_diagram": "activations", "tu": "TU values", "flagged": "flags"}[name]
        detail = f"most in layer {facts['layers'][0]['name']}"
    return (
        f"{what} have {'drifted' if kind == 'slow_drift' else 'shifted'} by {tests[name]['effect']:.2f} standard "
        f"deviations, {detail}, and {facts['ood_count'] / facts['count']:.1%} of "
        f"records are flagged, against {facts['usual_ood_share']:.1%} usually"
    )


def unjudged(summary: Summary, baseline: Baseline) -> tuple[str, dict[str, Any]]:
    """Return the finding of an `invalid` alarm, and the facts that only it has."""
    late = int(summary.late)
    unread = int(summary.unread)
    total = summary.records + late
    lost = int(summary.lost)
    clauses = []
    if lost:
        clauses.append(f"{lost:,} {'record was' if lost == 1 else 'records were'} deleted unread by the source")
    if unread:
        clauses.append(f"{unread:,} {'file was' if unread == 1 else 'files were'} not read")
    if summary.invalid > unread:
        usual = baseline.invalid_share
        clauses.append(f"{summary.invalid / total:.1%} of records are invalid, against {usual:.1%} usually")
    if late:
        clauses.append(f"{late / total:.1%} of records are late")
    finding = ", and ".join(clauses)
    commonest = reasons.commonest(summary.examples.reasons)[:MOST]
    if commonest:
        finding += f"; the commonest reason is: {commonest[0][1]}"
    listed = [{"reason": reason, "count": count} for count, reason, _ in commonest]
    return finding, {"late": late, "unread": unread, "lost": lost, "reasons": listed}


def _vectors(summary: Summary, baseline: Baseline) -> dict[str, float]:
    """Return the mean distance to the nearest training records, and the geometric mean of the lengths."""
    return {
        "distance": float(summary.sums["distance"][0] / summary.count),
        "usual_distance": float(baseline.usual("distance")[0]),
        "length": float(np.exp(summary.sums["log_length"][0] / summary.count)),
        "usual_length": float(np.exp(baseline.usual("log_length")[0])),
    }


def _of_vectors(found: Mapping[str, float]) -> str:
    distance, usual = found["distance"], found["usual_distance"]
    clause = f"their distance from the nearest in the reference is {distance:.2f} (usually {usual:.2f})"
    if abs(np.log(found["length"] / found["usual_length"])) < _TELLING_LENGTH:
        return clause
    return f"their length is {quantity(found['length'])} (usually {quantity(found['usual_length'])}), {clause}"


def _layers(summary: Summary, baseline: Baseline, layers: Mapping[str, int]) -> list[dict[str, Any]]:
    profile, usual = summary.sums["profile"] / summary.count, summary.shares @ baseline.means("profile")
    tu, usual_tu = summary.sums["tu_layers"] / summary.count, summary.shares @ baseline.means("tu_layers")
    spread, rows, start = baseline.residuals("profile").std(axis=0), [], 0
    for index, (name, width) in enumerate(layers.items()):
        bins, start = slice(start, start + width), start + width
        moved = (profile[bins] - usual[bins]) / np.maximum(spread[bins], 1e-3 * usual[bins].max() + _TINY)
        rows.append(
            {
                "name": name,
                "effect": float(np.sqrt((moved**2).mean())),
                "tu": float(tu[index]),
                "usual_tu": float(usual_tu[index]),
                "mean_diagram": profile[bins].tolist(),
                "usual_mean_diagram": usual[bins].tolist(),
            }
        )
    return sorted(rows, key=lambda row: -row["effect"])[:MOST]


def _classes(summary: Summary, baseline: Baseline, names: Sequence[str]) -> list[dict[str, Any]]:
    shares, usual, usual_tu = summary.shares, baseline.shares, baseline.means("tu")[:, 0]
    tu = summary.sums["class_tu"] / np.maximum(summary.sums["classes"], _TINY)
    # Both terms are in standard deviations of one of the window's records.
    moved = np.hypot(
        np.sqrt(shares) * (tu - usual_tu) / (baseline.residuals("tu").std() + _TINY),
        2 * (np.sqrt(shares) - np.sqrt(usual)),
    )
    return [
        {
            "class": int(label),
            "name": names[label] if names else None,
            "effect": float(moved[label]),
            "share": float(shares[label]),
            "usual_share": float(usual[label]),
            "tu": float(tu[label]) if shares[label] else None,
            "usual_tu": float(usual_tu[label]),
        }
        for label in np.argsort(-moved, kind="stable")[:MOST]
    ]
