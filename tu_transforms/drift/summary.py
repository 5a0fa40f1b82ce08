"""The summary of a window: bounded in size, and the same whatever the order in which its parts are merged."""

import base64
import collections
import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays

MIN_RECORDS = 10
STRANGEST = 10
MAX_SEGMENTS = 100
OTHER_SEGMENTS = "(other)"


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

    @property
    def records(self) -> int:
        """How many records there are, valid or not."""
        return int(self.count + self.invalid)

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
        )

    def scaled(self, factor: float) -> "Summary":
        """Return the sums as if each record weighed `factor`."""
        sums = {name: values * factor for name, values in self.sums.items()}
        return Summary(self.count * factor, self.invalid * factor, self.flagged * factor, sums)

    def to_json(self) -> dict[str, Any]:
        """Return the summary as plain values. Its sums are little-endian doubles in base64, which is quick to read."""
        sums = {name: base64.b64encode(values.astype("<f8").tobytes()).decode() for name, values in self.sums.items()}
        return {**vars(self), "sums": sums, "tu_buckets": sorted(self.tu_buckets.items())}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Summary":
        return cls(
            stored["count"],
            stored["invalid"],
            stored["flagged"],
            {name: _doubles(values) for name, values in stored["sums"].items()},
            collections.Counter(dict(stored["tu_buckets"])),
            [(score, name) for score, name in stored["strangest"]],
        )


@dataclass
class WindowSummary:
    """The summaries of one window: of all its records, and of each segment."""

    index: int
    overall: Summary = field(default_factory=Summary)
    segments: dict[str, Summary] = field(default_factory=dict)
    ahead: list["WindowSummary"] = field(default_factory=list)
    """Windows in the future, which travel with this one since Beam's watermark may never reach them."""

    def parts(self) -> list[tuple[str | None, Summary]]:
        """Return the summary of all records under None, and then those of the segments in order."""
        return [(None, self.overall), *sorted(self.segments.items())]

    @property
    def is_tiny(self) -> bool:
        """Whether there are too few records for any test."""
        return self.overall.records < MIN_RECORDS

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
        return WindowSummary(other.index, self.overall + other.overall, segments, self.ahead + other.ahead)

    def to_json(self) -> dict[str, Any]:
        segments = {name: summary.to_json() for name, summary in self.segments.items()}
        ahead = [window.to_json() for window in self.ahead]
        return {"index": self.index, "overall": self.overall.to_json(), "segments": segments, "ahead": ahead}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "WindowSummary":
        segments = {name: Summary.from_json(summary) for name, summary in stored["segments"].items()}
        ahead = [cls.from_json(window) for window in stored.get("ahead", ())]
        return cls(stored["index"], Summary.from_json(stored["overall"]), segments, ahead)


def _doubles(stored: str | list[float]) -> np.ndarray:
    """Version 1 stored a list."""
    return np.frombuffer(base64.b64decode(stored), "<f8") if isinstance(stored, str) else np.array(stored, np.float64)


def name_hash(name: str) -> bytes:
    """Return an order of names that favours none, and is the same in every process."""
    return hashlib.sha256(name.encode()).digest()
