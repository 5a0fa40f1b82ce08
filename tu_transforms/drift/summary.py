"""The summary of a window: bounded in size, and the same whatever the order in which its parts are merged."""

import base64
import collections
import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.drift import logit_sample, reasons
from tu_transforms.drift.reasons import Reasons

MIN_RECORDS = 10
STRANGEST = 10
MAX_SEGMENTS = 100
OTHER_SEGMENTS = "(other)"
UNPLACED = -(1 << 62)
"""The index that stands for no window: that of records which are late, have no time, or are in an unread file."""


@dataclass
class Summary:
    """Sums over the records of one window and segment."""

    count: float = 0
    invalid: float = 0
    flagged: float = 0
    sums: Arrays = field(default_factory=dict)
    tu_buckets: collections.Counter[int] = field(default_factory=collections.Counter)
    strangest: list[tuple[float, str]] = field(default_factory=list)
    """The highest scores, with their records' ids."""
    late: int = 0
    """Records that missed their window. They are not among the `records`."""
    unread: int = 0
    """Files whose records could not be read."""
    reasons: Reasons = field(default_factory=dict)
    logits: np.ndarray | None = None
    """A `logit_sample`, if the reference has labels."""
    unseen: dict[str, str] = field(default_factory=dict)
    """By the key of a column: the first of its unseen values in alphabetical order."""
    earlier: int = 0
    """Valid records that another reference scored. They count in the window's row, but in no test."""

    def for_another_reference(self) -> "Summary":
        return Summary(invalid=self.invalid, reasons=self.reasons, earlier=int(self.count) + self.earlier)

    def as_late(self) -> "Summary":
        return Summary(late=self.records, reasons=reasons.one(reasons.LATE, self.records))

    @property
    def records(self) -> int:
        """How many records there are, valid or not."""
        return int(self.count + self.invalid) + self.earlier

    @property
    def shares(self) -> np.ndarray:
        """Each class's share of the valid records."""
        return self.sums["classes"] / self.count

    def __add__(self, other: "Summary") -> "Summary":
        both = self.sums.keys() & other.sums.keys()
        sums = self.sums | other.sums | {name: self.sums[name] + other.sums[name] for name in both}
        return Summary(
            self.count + other.count,
            self.invalid + other.invalid,
            self.flagged + other.flagged,
            sums,
            self.tu_buckets + other.tu_buckets,
            sorted(self.strangest + other.strangest, reverse=True)[:STRANGEST],
            self.late + other.late,
            self.unread + other.unread,
            reasons.merged(self.reasons, other.reasons),
            logit_sample.merged(self.logits, other.logits),
            dict(sorted([*self.unseen.items(), *other.unseen.items()], reverse=True)),
            self.earlier + other.earlier,
        )

    def scaled(self, factor: float) -> "Summary":
        """Return the sums as if each record weighed `factor`."""
        sums = {name: values * factor for name, values in self.sums.items()}
        return Summary(self.count * factor, self.invalid * factor, self.flagged * factor, sums)

    def to_json(self) -> dict[str, Any]:
        """Return the summary as plain values. Its sums are little-endian doubles in base64, which is quick to read."""
        sums = {name: _encoded(values, "<f8") for name, values in self.sums.items()}
        logits = None if self.logits is None else [self.logits.shape[1], _encoded(self.logits, "<f4")]
        return {**vars(self), "sums": sums, "tu_buckets": sorted(self.tu_buckets.items()), "logits": logits}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Summary":
        logits = stored.get("logits")
        return cls(
            stored["count"],
            stored["invalid"],
            stored["flagged"],
            {name: _doubles(values) for name, values in stored["sums"].items()},
            collections.Counter(dict(stored["tu_buckets"])),
            [(score, name) for score, name in stored["strangest"]],
            stored.get("late", 0),
            stored.get("unread", 0),
            {key: tuple(found) for key, found in stored.get("reasons", {}).items()},
            np.frombuffer(base64.b64decode(logits[1]), "<f4").reshape(-1, logits[0]) if logits else None,
            stored.get("unseen", {}),
            stored.get("earlier", 0),
        )


@dataclass
class WindowSummary:
    """The summaries of one window: of all its records, and of each segment."""

    index: int
    overall: Summary = field(default_factory=Summary)
    segments: dict[str, Summary] = field(default_factory=dict)
    ahead: list["WindowSummary"] = field(default_factory=list)
    """What travels with this window since Beam's watermark may never reach it: future ones, and unplaced records."""

    def parts(self) -> list[tuple[str | None, Summary]]:
        """Return the summary of all records under None, and then those of the segments in order."""
        return [(None, self.overall), *sorted(self.segments.items())]

    @property
    def is_tiny(self) -> bool:
        """Whether there are too few records for any test."""
        return self.overall.records < MIN_RECORDS

    def as_late(self) -> "WindowSummary":
        segments = {name: summary.as_late() for name, summary in self.segments.items()}
        return WindowSummary(UNPLACED, self.overall.as_late(), segments)

    def for_another_reference(self) -> "WindowSummary":
        segments = {name: summary.for_another_reference() for name, summary in self.segments.items()}
        return WindowSummary(self.index, self.overall.for_another_reference(), segments)

    def mark(self) -> str:
        """Return a hash that tells these records from others. It rests on no sum of floats, so a retry repeats it."""
        found = self.overall
        ids = sorted([name for _, name in found.strangest] + [reason[2] for reason in found.reasons.values()])
        facts = [found.records, found.late, found.sums["classes"].tolist() if found.count else [], ids]
        return name_hash(json.dumps(facts)).hex()[:16]

    def merged(self, other: "WindowSummary", known: Collection[str] = ()) -> "WindowSummary":
        """Return both parts of a window together. Segments past the cap are pooled, the `known` ones last.

        Which segments stay depends on their names alone, so one that was pooled can never come back with a part of
        its records.
        """
        segments = dict(self.segments)
        for name, summary in other.segments.items():
            segments[name] = segments[name] + summary if name in segments else summary
        if len(segments) > MAX_SEGMENTS:
            names = sorted(segments.keys() - {OTHER_SEGMENTS}, key=lambda name: (name not in known, name_hash(name)))
            for name in names[MAX_SEGMENTS:]:
                segments[OTHER_SEGMENTS] = segments.get(OTHER_SEGMENTS, Summary()) + segments.pop(name)
        ahead: dict[int, WindowSummary] = {}
        for window in self.ahead + other.ahead:
            ahead[window.index] = ahead[window.index].merged(window, known) if window.index in ahead else window
        return WindowSummary(other.index, self.overall + other.overall, segments, list(ahead.values()))

    def to_json(self) -> dict[str, Any]:
        segments = {name: summary.to_json() for name, summary in self.segments.items()}
        ahead = [window.to_json() for window in self.ahead]
        return {"index": self.index, "overall": self.overall.to_json(), "segments": segments, "ahead": ahead}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "WindowSummary":
        segments = {name: Summary.from_json(summary) for name, summary in stored["segments"].items()}
        ahead = [cls.from_json(window) for window in stored.get("ahead", ())]
        return cls(stored["index"], Summary.from_json(stored["overall"]), segments, ahead)


def _encoded(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _doubles(stored: str | list[float]) -> np.ndarray:
    """Version 1 stored a list."""
    return np.frombuffer(base64.b64decode(stored), "<f8") if isinstance(stored, str) else np.array(stored, np.float64)


def name_hash(name: str) -> bytes:
    """Return an order of names that favours none, and is the same in every process."""
    return hashlib.sha256(name.encode()).digest()
