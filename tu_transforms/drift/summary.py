"""The summary of a window: arrays with a row for each segment, which are bounded in size and merge by addition."""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.drift import reasons
from tu_transforms.drift.cells import CELLS
from tu_transforms.drift.examples import NO_EXAMPLES, Examples
from tu_transforms.drift.groups.candidates import Candidates
from tu_transforms.storage import arrays

MIN_RECORDS = 10
MAX_SEGMENTS = 100
OTHER_SEGMENTS = "(other)"
_MOST_NAMED = 1000
UNPLACED = -(1 << 62)
"""The index that stands for no window: that of records which are late, have no time, or are in an unread file."""

TALLIES = ("count", "invalid", "flagged", "untimed", "unscored", "late", "unread", "lost", "elapsed", "astray")
WINDOW_STEPS = 1000


def _tally(name: str) -> Any:
    place = TALLIES.index(name)
    return property(lambda summary: summary.tallies.T[place])


@dataclass(frozen=True, eq=False)
class Summary:
    """Sums over the records of one segment or, with one more axis in front, over those of several."""

    tallies: np.ndarray = field(default_factory=lambda: np.zeros(len(TALLIES)))
    sums: Arrays = field(default_factory=dict)
    """One that is absent is zero."""
    examples: Any = NO_EXAMPLES
    """`Examples`, or an array of them."""

    count = _tally("count")
    """The scored records, of which some are `flagged`."""
    flagged = _tally("flagged")
    invalid = _tally("invalid")
    """The rejected records. The `untimed` ones among them took their place from the record before them."""
    untimed = _tally("untimed")
    unscored = _tally("unscored")
    """Valid records outside the sample, which count in the columns' sums, or of another reference, which do not."""
    late = _tally("late")
    """Records that missed their window. They are not among the `records`."""
    unread = _tally("unread")
    """Files whose records could not be read."""
    lost = _tally("lost")
    """Records that their source deleted before they were read."""
    elapsed = _tally("elapsed")
    """The sum of how far into the window each record lies, in whole `WINDOW_STEPS`, which add up in any order."""
    astray = _tally("astray")
    """Records that came among those of quite another time."""

    @classmethod
    def of(cls, sums: Arrays | None = None, examples: Any = NO_EXAMPLES, **tallies: Any) -> "Summary":
        """Return a summary with the named tallies, which are numbers or arrays of one length."""
        found = np.zeros((*np.broadcast(0, *tallies.values()).shape, len(TALLIES)))
        for name, values in tallies.items():
            found[..., TALLIES.index(name)] = values
        return cls(found, sums or {}, examples)

    @classmethod
    def stack(cls, summaries: Sequence["Summary"]) -> "Summary":
        """Return the summaries of single segments as the rows of one."""
        sums: Arrays = {}
        for row, summary in enumerate(summaries):
            for name, values in summary.sums.items():
                if name not in sums:
                    sums[name] = np.zeros((len(summaries), len(values)))
                sums[name][row] = values
        tallies = np.array([summary.tallies for summary in summaries]).reshape(-1, len(TALLIES))
        return cls(tallies, sums, np.array([summary.examples for summary in summaries], object))

    @property
    def records(self) -> Any:
        """How many records there are, valid or not."""
        return self.count + self.invalid + self.unscored

    @cached_property
    def shares(self) -> np.ndarray:
        """Each class's share of the scored records."""
        return (self.sums["classes"].T / self.count).T

    @cached_property
    def watched(self) -> Any:
        """How many records the columns' sums cover."""
        return self.sums["cells"][..., :CELLS].sum(axis=-1)

    @property
    def cell_shares(self) -> np.ndarray:
        """Each cell's share of those, column after column."""
        return (self.sums["cells"].T / self.watched).T

    @property
    def is_enough(self) -> bool:
        """Whether there are enough records to judge. A few invalid ones beside a small sample do not make it so."""
        return bool(self.count + (self.invalid if self.invalid >= self.unscored else 0) >= MIN_RECORDS)

    def __getitem__(self, rows: Any) -> "Summary":
        return Summary(self.tallies[rows], {name: sums[rows] for name, sums in self.sums.items()}, self.examples[rows])

    def __add__(self, other: "Summary") -> "Summary":
        sums = self.sums | other.sums
        sums |= {name: self.sums[name] + other.sums[name] for name in self.sums.keys() & other.sums.keys()}
        return Summary(self.tallies + other.tallies, sums, self.examples + other.examples)

    def regrouped(self, targets: Sequence[int], size: int) -> "Summary":
        """Return a summary of so many rows, in which each of these rows is added to its target."""
        if list(targets) == list(range(size)):
            return self
        order = np.argsort(targets, kind="stable")
        used, starts = np.unique(np.array(targets, int)[order], return_index=True)

        def moved(values: np.ndarray) -> np.ndarray:
            found = np.zeros((size, values.shape[1]))
            found[used] = np.add.reduceat(values[order], starts)
            return found

        examples = np.full(size, NO_EXAMPLES, object)
        for target, rows in zip(used, np.split(order, starts[1:]), strict=False):
            examples[target] = Examples.total(self.examples[rows])
        return Summary(moved(self.tallies), {name: moved(sums) for name, sums in self.sums.items()}, examples)

    def scaled(self, factor: float) -> "Summary":
        """Return the sums of one segment as if each record weighed `factor`."""
        return Summary(self.tallies * factor, {name: sums * factor for name, sums in self.sums.items()})

    def to_json(self) -> dict[str, Any]:
        return {
            "tallies": self.tallies.tolist(),
            "widths": {name: sums.shape[-1] for name, sums in self.sums.items()},
            "sums": arrays.packed(np.concatenate([self.tallies[..., :0], *self.sums.values()], axis=-1)),
            "examples": [examples.to_json() for examples in np.ravel(self.examples)],
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Summary":
        values = arrays.unpacked(stored["sums"])
        ends = np.cumsum(list(stored["widths"].values()), dtype=int)
        sums = dict(zip(stored["widths"], np.split(values, ends, axis=-1), strict=False))
        rows = values.shape[:-1]
        examples = np.array([Examples.from_json(found) for found in stored["examples"]], object)
        return cls(np.reshape(stored["tallies"], (*rows, len(TALLIES))), sums, examples.reshape(rows)[()])


@dataclass(frozen=True, eq=False)
class WindowSummary:
    """The records of one window. The segment None holds those of a stream without segments, and unread files."""

    index: int
    reference_id: str = ""
    """The reference in whose terms the sums are."""
    segments: tuple[str | None, ...] = ()
    rows: Summary = field(default_factory=lambda: Summary.stack([]))
    candidates: Candidates = field(default_factory=Candidates)
    left_out: tuple[str, ...] = ()
    """The first names of the segments that are pooled."""

    @classmethod
    def of(cls, index: int, reference_id: str, parts: dict[str | None, Summary]) -> "WindowSummary":
        return cls(index, reference_id, tuple(parts), Summary.stack(list(parts.values())))

    @classmethod
    def of_lost(cls, reference_id: str, lost: Iterable[Sequence[Any]]) -> "WindowSummary":
        """Return the summary of records that were deleted unread, from pairs of how many and which."""
        parts = (
            Summary.of({}, Examples(reasons=reasons.one(which, count, which)), lost=count) for count, which in lost
        )
        return cls.of(UNPLACED, reference_id, {None: sum(parts, Summary())})

    @cached_property
    def overall(self) -> Summary:
        rows = self.rows
        sums = {name: sums.sum(axis=0) for name, sums in rows.sums.items()}
        return Summary(rows.tallies.sum(axis=0), sums, Examples.total(rows.examples))

    @cached_property
    def records(self) -> int:
        return int(self.rows.records.sum())

    def parts(self) -> dict[str | None, Summary]:
        """Return the summary of all records under None, and then those of the segments in order."""
        named = sorted((name, row) for row, name in enumerate(self.segments) if name is not None)
        return {None: self.overall, **{name: self.rows[row] for name, row in named}}

    def merged(self, other: "WindowSummary", known: Collection[str] = ()) -> "WindowSummary":
        """Return both parts of a window together, in the terms of the reference that made the `other`."""
        if not other.segments:
            return self
        own = self.for_reference(other.reference_id)
        names = [*own.segments, *other.segments]
        segments, targets = pooled(names, known)
        first = own.rows.regrouped(targets[: len(own.segments)], len(segments))
        second = other.rows.regrouped(targets[len(own.segments) :], len(segments))
        candidates = own.candidates + other.candidates
        pool = left_out([*names, *own.left_out, *other.left_out], segments)
        return WindowSummary(other.index, other.reference_id, segments, first + second, candidates, pool)

    def for_reference(self, reference_id: str) -> "WindowSummary":
        """Return what a reference can read of the window: all if it made the sums, and else the tallies."""
        if reference_id == self.reference_id:
            return self
        rows = self.rows
        examples = np.array([Examples(reasons=found.reasons) for found in rows.examples], object)
        kept = {
            name: getattr(rows, name) for name in ("invalid", "untimed", "late", "unread", "lost", "elapsed", "astray")
        }
        counted = Summary.of({}, examples, unscored=rows.count + rows.unscored, **kept)
        return WindowSummary(self.index, reference_id, self.segments, counted, left_out=self.left_out)

    def as_late(self) -> "WindowSummary":
        late = self.rows.records
        examples = np.array([Examples(reasons=reasons.one(reasons.LATE, int(count))) for count in late], object)
        return WindowSummary(UNPLACED, self.reference_id, self.segments, Summary.of({}, examples, late=late))

    def mark(self) -> str:
        """Return a hash that tells these records from others. It rests on no sum of floats, so a retry repeats it."""
        found = self.overall
        ids = [name for _, name in found.examples.strangest] + [name for *_, name in found.examples.reasons.values()]
        classes = found.sums["classes"].tolist() if found.count and found.sums else []
        return _hash(json.dumps([self.records, int(found.late), classes, sorted(ids)])).hex()[:16]

    def to_json(self) -> dict[str, Any]:
        named = {"index": self.index, "reference_id": self.reference_id, "segments": list(self.segments)}
        return named | {
            "rows": self.rows.to_json(),
            "candidates": self.candidates.to_json(),
            "left_out": list(self.left_out),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "WindowSummary":
        rows = Summary.from_json(stored["rows"])
        segments = tuple(stored["segments"])
        candidates = Candidates.from_json(stored["candidates"])
        return cls(stored["index"], stored["reference_id"], segments, rows, candidates, tuple(stored["left_out"]))


def pooled(names: Iterable[str | None], known: Collection[str]) -> tuple[tuple[str | None, ...], list[int]]:
    """Return the segments that stand for some names, and each name's place among them.

    Segments past the cap are pooled, the `known` ones last. Which stay depends on their names alone, so one that was
    pooled can never come back with a part of its records.
    """
    names = list(names)
    kept = dict.fromkeys(names)
    if len(kept) > MAX_SEGMENTS:
        ordinary = [name for name in kept if name is not None and name != OTHER_SEGMENTS]
        ordinary.sort(key=lambda name: (name not in known, _hash(name)))
        for name in ordinary[MAX_SEGMENTS:]:
            del kept[name]
            kept[OTHER_SEGMENTS] = None
    places = {name: place for place, name in enumerate(kept)}
    return tuple(kept), [places[name if name in places else OTHER_SEGMENTS] for name in names]


def left_out(names: Iterable[str | None], kept: Collection[str | None]) -> tuple[str, ...]:
    """Return the first of the names that have no row of their own."""
    if OTHER_SEGMENTS not in kept:
        return ()
    return tuple(sorted(name for name in set(names).difference(kept) if name is not None)[:_MOST_NAMED])


@lru_cache(4 * _MOST_NAMED)
def _hash(text: str) -> bytes:
    """Return an order of texts that favours none, and is the same in every process."""
    return hashlib.sha256(text.encode()).digest()
