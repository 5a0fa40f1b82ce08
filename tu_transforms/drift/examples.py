"""The few records that a summary keeps beside its sums. Which ones stay never depends on the order of merging."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tu_transforms.drift import reasons
from tu_transforms.drift.reasons import Reasons
from tu_transforms.storage import arrays

STRANGEST = 10
SKEWED = 5
_LOGIT_RECORDS = 1000
_LOGITS_OF_ONE_CLASS = 250
DRAWS = 2**24
"""A draw is a whole number below this."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Examples:
    """What an alert quotes of one segment's records, and the sample that the estimate needs."""

    strangest: list[tuple[float, str]] = field(default_factory=list)
    """The highest scores, with their records' ids."""
    reasons: Reasons = field(default_factory=dict)
    unseen: dict[str, str] = field(default_factory=dict)
    """By the key of a column: the first of its unseen values in alphabetical order."""
    logits: np.ndarray | None = None
    """A `logit_sample`, if the reference has labels."""
    skewed: list[tuple[str, str]] = field(default_factory=list)
    """The first ids whose served answers are not the model's, each with both answers in words."""

    def __add__(self, other: "Examples") -> "Examples":
        return Examples.total([self, other])

    @classmethod
    def total(cls, parts: Iterable["Examples"]) -> "Examples":
        given = [part for part in parts if part is not NO_EXAMPLES]
        if len(given) < 2:
            return given[0] if given else NO_EXAMPLES
        samples = [part.logits for part in given if part.logits is not None]
        return cls(
            strangest=sorted((found for part in given for found in part.strangest), reverse=True)[:STRANGEST],
            reasons=functools.reduce(reasons.merged, (part.reasons for part in given)),
            unseen=dict(sorted((found for part in given for found in part.unseen.items()), reverse=True)),
            logits=logit_sample(np.concatenate(samples)) if samples else None,
            skewed=sorted(found for part in given for found in part.skewed)[:SKEWED],
        )

    def quoted(self) -> "Examples":
        """Return only the strangest records."""
        return Examples(self.strangest)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"logits": arrays.packed(self.logits)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Examples":
        return cls(
            strangest=[(score, name) for score, name in stored["strangest"]],
            reasons={key: tuple(found) for key, found in stored["reasons"].items()},
            unseen=stored["unseen"],
            logits=arrays.unpacked(stored["logits"]),
            skewed=[(name, quote) for name, quote in stored["skewed"]],
        )


NO_EXAMPLES = Examples()


def logit_sample(rows: np.ndarray) -> np.ndarray:
    """Return the rows of each class that have the lowest draws. A row holds a draw, a predicted class and logits."""
    classes = rows.shape[1] - 2
    most = min(_LOGIT_RECORDS // classes, _LOGITS_OF_ONE_CLASS)
    order = np.lexsort((rows[:, 2], rows[:, 0], rows[:, 1]))
    labels = rows[order, 1]
    rank_in_class = np.arange(len(order)) - np.searchsorted(labels, labels)
    return rows[order[rank_in_class < most]]


def draws(fingerprints: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return a whole number for each record that a float32 holds exactly, and that looks random."""
    mixed = fingerprints + times.view(np.uint64) * _MIXER
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * _MIXER
    return (mixed >> np.uint64(40)).astype(np.float32)
