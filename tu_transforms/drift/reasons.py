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
_KEPT, _LONGEST = 20, 200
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
    """Return both tallies together, the commonest reason first. Past twenty reasons, the rarest are dropped."""
    both = first | second
    for key in first.keys() & second.keys():
        both[key] = (first[key][0] + second[key][0], *min(first[key][1:], second[key][1:]))
    return dict(sorted(both.items(), key=lambda item: (-item[1][0], item[0]))[:_KEPT])


@functools.lru_cache(1024)
def _clause(reason: str) -> tuple[str, str]:
    """An alert goes to a chat, so it gets a reason without the record's value and without the advice."""
    clause = _ADVICE.split(_VALUE.sub("a value", reason))[0][:_LONGEST].rstrip(".")
    return pattern(clause), clause
