"""Why records were not judged: a tally of bounded size that can be merged."""

import collections
import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

Reasons = dict[str, tuple[int, str, str]]
"""By pattern: how many records, one wording of their reason, and one of their ids."""

LATE = "they came after their window had closed"
NO_TIME_GIVEN = "they have no time"
_KEPT = 50
_LONGEST = 200
_POOLED = "\0"
_VALUE = re.compile(r"(?<=: )(['\"]).*\1")
_NUMBER = re.compile(r"(?<![\w.])[-+]?\d[\d.,]*(e[-+]?\d+)?")
_ADVICE = re.compile(r"; |\. (?=[A-Z])")


def pattern(reason: str) -> str:
    """Return a reason without the values that differ from record to record."""
    return _NUMBER.sub("", _VALUE.sub("", reason))


def one(reason: str, count: int, id: str = "") -> Reasons:
    return {reason: (count, reason, id)} if count else {}


def of_rejected(rows: Iterable[Mapping[str, Any]]) -> Reasons:
    """Tally rows of `rejected`."""
    groups = collections.defaultdict(list)
    for row in rows:
        key, clause = _clause(row["reason"].replace(row["source"], "the input"))
        groups[key].append((clause, row["id"]))
    return merged({key: (len(found), *min(found)) for key, found in groups.items()}, {})


def merged(first: Reasons, second: Reasons) -> Reasons:
    """Return both tallies together. Past fifty patterns, the longest are pooled under one wording.

    Which patterns stay depends on them alone and not on their counts, so the order of merging plays no part.
    """
    both = dict(first)
    for key, reason in second.items():
        _add(both, key, reason)
    patterns = sorted(both.keys() - {_POOLED}, key=lambda key: (len(key), key))
    for key in patterns[_KEPT:]:
        _add(both, _POOLED, both.pop(key))
    return both


def commonest(tally: Reasons) -> list[tuple[int, str, str]]:
    """Return the reasons, the commonest first."""
    return sorted(tally.values(), key=lambda reason: (-reason[0], reason[1]))


def _add(tally: Reasons, key: str, reason: tuple[int, str, str]) -> None:
    if key in tally:
        known = tally[key]
        reason = (known[0] + reason[0], *min(known[1:], reason[1:]))
    tally[key] = reason


@functools.lru_cache(1024)
def _clause(reason: str) -> tuple[str, str]:
    """An alert goes to a chat, so it gets a reason without the record's value and without the advice."""
    clause = _ADVICE.split(_VALUE.sub("a value", reason))[0][:_LONGEST].rstrip(".")
    return pattern(clause), clause
