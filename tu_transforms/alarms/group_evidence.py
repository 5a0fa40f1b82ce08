"""What is said of a group: whether it is a cause or the sign of one, how much it matters, and its alert."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tu_transforms.alarms.verdict import Verdict
from tu_transforms.drift import explanation
from tu_transforms.drift.cells import CELLS
from tu_transforms.drift.explanation import percent
from tu_transforms.drift.groups.following import Followed, Sighting
from tu_transforms.settings import CRITICAL, WARNING

CAUSE = "group="
_MOST_IDS = 16
_CRITICAL_SHARE = 0.1
"""The model was never shown such records, so a tenth of the stream may cost ten points."""
_STUCK_SHARE = 0.5
"""With so many copies of a usual record, the input has frozen."""
_MOST, _NEARLY_ALL = 2 / 3, 0.9
_RARE = 0.01
_GROWTH = 4
_LEAST_MEMBERS = 3
_UNCOUNTED = 1.5  # A group's edge lies outside its ball.
_GREATEST_MOVE = 1.25  # Times the usual length of a record's vector.
_NOISE = 1.5  # Three standard deviations of a share of one half.


def cause(followed: Followed) -> str:
    return f"{CAUSE}{followed.number}"


def with_groups(verdict: Verdict, sightings: Sequence[Sighting]) -> Verdict:
    """Return a verdict with its share of a window's groups, and with what they account for."""
    own = tuple(sightings) if verdict.segment is None else _in_segment(sightings, verdict)
    if not own or "mean_diagram" not in verdict.outcomes:
        return dataclasses.replace(verdict, groups=own)
    summary, baseline = verdict.summary, verdict.baseline
    share = sum(one.count for one in own) / summary.count
    noise = _NOISE / math.sqrt(summary.count)
    most_share = _UNCOUNTED * share + noise
    most_effect = _GREATEST_MOVE * share * math.sqrt(len(summary.sums["vector"])) + noise
    moves = summary.flagged / summary.count - baseline.usual("ood")[0], np.abs(summary.shares - baseline.shares).max()
    flags = bool(max(moves) <= most_share)
    copies = [one for one in own if one.followed.group.is_copies and not _is_of_fault(one, verdict)]

    def explains(column: Mapping[str, Any]) -> bool:
        move = column.get("move")
        return bool(move and move.reach <= most_share and (move.is_vague or any(_have(one, column) for one in copies)))

    is_within_reach = flags and bool(verdict.outcomes["mean_diagram"].effect <= most_effect)
    is_all = is_within_reach and all(map(explains, verdict.impact.columns))
    return dataclasses.replace(verdict, groups=own, groups_explain_flags=flags, groups_explain_all=is_all)


def _in_segment(sightings: Sequence[Sighting], verdict: Verdict) -> tuple[Sighting, ...]:
    """Return the groups of which a verdict's segment has more than a stray member, with its own members."""
    found = []
    for one in sightings:
        is_own = one.members.rows["segment"] == verdict.segment
        if is_own.sum() >= min(_LEAST_MEMBERS, _MOST * len(is_own)):
            members = one.members.only(is_own)
            found.append(dataclasses.replace(one, members=members, quoted=members))
    return tuple(found)


def severity(sighting: Sighting, verdict: Verdict) -> str | None:
    """Return None for a group that raises no alarm of its own."""
    followed = sighting.followed
    if _is_of_fault(sighting, verdict):
        return None
    is_harmless = followed.group.is_copies and sighting.members.rows["p_value"].min() > _RARE
    least = max(_STUCK_SHARE if is_harmless else _CRITICAL_SHARE, _GROWTH * followed.accepted_share)
    if sighting.count >= max(least * verdict.summary.count, 2 * _LEAST_MEMBERS):
        return CRITICAL
    return None if followed.is_accepted else WARNING


def row(verdict: Verdict, found: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a verdict's groups add to the row that the tests have `found`."""
    if not verdict.groups:
        return {}
    severities = [found["severity"], *(severity(one, verdict) for one in verdict.groups)]
    groups = [described(one, verdict) for one in verdict.groups]
    return {"groups": groups, "shifted": True, "severity": CRITICAL if CRITICAL in severities else WARNING}


def described(sighting: Sighting, verdict: Verdict) -> dict[str, Any]:
    """Return an entry of `groups`."""
    followed, quoted = sighting.followed, sighting.quoted
    search = verdict.tester.calibration.search
    assert search is not None
    found = {
        "cause": cause(followed),
        "count": round(sighting.count),
        "p_value": min(sighting.p_value, 1.0),
        "copies": followed.group.is_copies,
        "ids": quoted.rows["id"][:_MOST_IDS].tolist(),
        "nearest": search.nearest(quoted.directions[:_MOST_IDS]),
    }
    return found | {"words": followed.words} if "words" in quoted.rows else found


def of(sighting: Sighting, severity: str, verdicts: Mapping[str | None, Verdict]) -> tuple[str, dict[str, Any]]:
    """Return the finding and the facts of a group's alert."""
    verdict = verdicts[None]
    calibration = verdict.tester.calibration
    facts = explanation.explain(verdict.summary, verdict.baseline, calibration.layers, calibration.class_names)
    facts |= verdict.impact.to_json() | {"tests": verdict.tests(), "moved": ["groups"], "segments": [], "columns": []}
    facts |= {"severity": severity, "cause": cause(sighting.followed), "groups": [described(sighting, verdict)]}
    return ". ".join([_size(sighting), *_words(sighting.followed), *_segment(sighting, verdicts)]), facts


def _size(sighting: Sighting) -> str:
    count = round(sighting.count)
    size = f"about {count:,} records ({percent(sighting.share)})"
    if sighting.followed.group.is_copies:
        return f"{size} are copies of one record, as from retries or a health check"
    if (windows := len(sighting.quoted.windows)) > len(sighting.members.windows):
        size = f"about {round(sighting.quoted.counts.sum()):,} records of the last {windows} windows"
    return f"{size} form a new group: they are like one another, and unlike those of the reference"


def _words(followed: Followed) -> list[str]:
    return [f"The words that set them apart are {', '.join(map(repr, followed.words))}"] if followed.words else []


def _segment(sighting: Sighting, verdicts: Mapping[str | None, Verdict]) -> list[str]:
    """Name a segment that has nearly all of the members, and far fewer of the records."""
    segments = sighting.quoted.rows["segment"]
    for name, verdict in verdicts.items():
        is_minor = verdict.summary.count <= _MOST * verdicts[None].summary.count
        if name is not None and is_minor and np.mean(segments == name) >= _NEARLY_ALL:
            return [f"They come from segment {name!r}"]
    return []


def _is_of_fault(sighting: Sighting, verdict: Verdict) -> bool:
    """Say whether its members are just the records that have a fault with a name, such as markup or blur."""
    # Copies of any record are alike in every property, so theirs has to be one that good records hardly ever have.
    most = _RARE if sighting.followed.group.is_copies else 1 - _MOST
    for column in verdict.impact.columns:
        if move := column.get("move"):
            if not move.is_vague and move.usual_share < most and _have(sighting, column):
                return True
        else:  # Such as the length of a vector.
            usual = verdict.baseline.usual("cells").reshape(-1, CELLS)[column["index"]]
            if np.mean(usual[sighting.members.rows["cells"][:, column["index"]]] < _RARE) >= _MOST:
                return True
    return False


def _have(sighting: Sighting, column: Mapping[str, Any]) -> bool:
    """Say whether most members lie where a property has moved to."""
    return bool(np.isin(sighting.members.rows["cells"][:, column["index"]], column["move"].cells).mean() >= _MOST)
