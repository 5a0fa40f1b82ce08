"""A scored batch, and its share of each window."""

import base64
import dataclasses
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.alarms import strays
from tu_transforms.detectors.features import Arrays, concatenate
from tu_transforms.drift import reasons
from tu_transforms.drift.summariser import Placed, Summariser
from tu_transforms.drift.summary import UNPLACED, WINDOW_STEPS, WindowSummary
from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import InputError
from tu_transforms.records.batch import Batch
from tu_transforms.records.chunk import NO_POSITION, Faults
from tu_transforms.scoring.repeats import Latest, Seen
from tu_transforms.storage import arrays
from tu_transforms.timestamps import NO_TIME

_BY_RECORD = ("rows", "times", "has_own_time", "places", "ordinals", "segments", "late")


@dataclass(frozen=True)
class ScoredBatch:
    """Every record of a chunk, either in `scores` or in `rejected`."""

    source: str
    scores: pa.Table
    rejected: list[dict[str, Any]]
    measures: Arrays
    """One row per score."""
    rows: np.ndarray
    """For each record, its row of `scores`, or -1. The remaining arrays also have one entry per record."""
    times: np.ndarray
    has_own_time: np.ndarray
    """Whether it states its time, or else has its message's or none."""
    places: np.ndarray
    """The time by which it finds its window: its own, or that of a neighbour."""
    ordinals: np.ndarray
    segments: np.ndarray
    late: np.ndarray

    @classmethod
    def of(cls, batch: Batch, scores: pa.Table, measures: Arrays, faults: Faults) -> "ScoredBatch":
        chunk = batch.chunk
        scored = measures["row"]
        rows = np.full(len(chunk), -1)
        rows[scored] = np.arange(len(scored))
        return cls(
            source=chunk.source,
            scores=scores,
            rejected=[batch.rejection(row, faults[row]) for row in sorted(faults)],
            measures=measures | {"id": batch.ids.to_numpy(zero_copy_only=False)[scored]},
            rows=rows,
            times=batch.times,
            has_own_time=batch.has_own_time,
            places=batch.times,
            ordinals=chunk.records_before + (chunk.positions if chunk.ordinals is None else chunk.ordinals),
            segments=batch.segments.to_numpy(zero_copy_only=False),
            late=np.zeros(len(chunk), bool),
        )

    @property
    def own_times(self) -> np.ndarray:
        return self.times[self.has_own_time]

    @property
    def message_times(self) -> np.ndarray:
        """The times of the valid records that state none. An invalid message says nothing about the stream's time."""
        return self.times[~self.has_own_time & (self.rows >= 0) & (self.times != NO_TIME)]

    def late_after(self, closed: int | None, windowing: Windowing) -> "ScoredBatch":
        """Return the batch with the records of window `closed`, and of those before it, marked late."""
        if closed is None or windowing.by_count:
            return self
        return self._missing((self.places != NO_TIME) & (self.places < windowing.end(closed)))

    def without(self, seen: Seen | Latest) -> "ScoredBatch":
        """Return the batch with the records that were seen before marked late, so that no window has them twice."""
        if not seen:
            return self
        repeated = np.zeros(len(self.rows), bool)
        repeated[self.rows >= 0] = seen.holds(self.scores)
        is_scored = self.rows >= 0
        is_scored[self.rows >= 0] = self.scores["score"].is_valid()
        if not (repeated & is_scored).any():  # An unscored record is known by its time alone, which proves nothing.
            return self
        # The rejected and the unscored records among them have come again too.
        first, last = self.times[repeated].min(), self.times[repeated].max()
        return self._missing(repeated | (~is_scored & (self.places >= first) & (self.places <= last)))

    def _missing(self, missed: np.ndarray) -> "ScoredBatch":
        if not missed.any():
            return self
        late = self.late | (missed & (self.times != NO_TIME))
        column = self.scores.schema.get_field_index("late")
        scores = self.scores.set_column(column, "late", pa.array(late[self.rows >= 0]))
        return dataclasses.replace(self, scores=scores, late=late, places=np.where(missed, NO_TIME, self.places))

    def in_stream(self, closed: int | None, windowing: Windowing) -> "ScoredBatch":
        """Like `late_after`. Before a stream has a time, invalid messages get no window, since it might never close."""
        if closed is None and not len(self.own_times) and not len(self.message_times):
            return dataclasses.replace(self, places=np.where(self.times == NO_TIME, self.places, NO_TIME))
        return self.late_after(closed, windowing)

    def windows(self, summariser: Summariser, windowing: Windowing) -> list[WindowSummary]:
        """Summarise the batch by window."""
        return summaries([self], summariser, windowing)

    def _placed(self, windowing: Windowing, scored_before: int, rejected_before: int) -> Placed:
        """Place its records, as rows of the tables of several batches. The first of the rejected stands for no time."""
        if windowing.by_count and (self.ordinals == NO_POSITION).any():
            raise InputError("Windows of a number of records need files, whose records have an order. Give a duration.")
        places = self.ordinals if windowing.by_count else self.places
        has_place = places != NO_TIME
        rows = np.where(has_place, self.rows + scored_before, ~0)
        rows[self.rows < 0] = ~(rejected_before + np.arange(len(self.rejected)))
        return Placed(
            rows=rows,
            indices=np.where(has_place, places // windowing.size, UNPLACED),
            segments=self.segments,
            is_untimed=(self.times == NO_TIME) & (not windowing.by_count),
            elapsed=np.floor(places % windowing.size / windowing.size * WINDOW_STEPS) * has_place,
            is_astray=strays.astray(places, windowing.size),
        )

    def to_rows(self) -> list[dict[str, Any]]:
        """Return each record's row of `scores`, or of `rejected`."""
        scores = self.scores.to_pylist()
        rejected = iter(self.rejected)
        return [scores[row] if row >= 0 else next(rejected) for row in self.rows]

    def totals(self) -> dict[str, int]:
        """Count the records by what became of them."""
        unscored = self.scores["score"].null_count
        return {
            "read": len(self.rows),
            "scored": len(self.scores) - unscored,
            **({"unscored": unscored} if unscored else {}),
            "flagged": int(np.sum(self.measures.get("ood", 0))),
            "rejected": len(self.rejected),
            "late": int(self.late[self.rows >= 0].sum()),
        }

    def to_json(self) -> dict[str, Any]:
        """Return the batch as plain values. Its table is in Arrow's stream format."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.scores.schema) as stream:
            stream.write(self.scores)
        return {
            "source": self.source,
            "scores": base64.b64encode(sink.getvalue()).decode(),
            "rejected": self.rejected,
            "measures": {name: arrays.packed(array) for name, array in self.measures.items()},
            "records": {name: arrays.packed(getattr(self, name)) for name in _BY_RECORD},
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ScoredBatch":
        table = pa.ipc.open_stream(base64.b64decode(stored["scores"])).read_all()
        measures = {name: arrays.unpacked(array) for name, array in stored["measures"].items()}
        records = {name: arrays.unpacked(array) for name, array in stored["records"].items()}
        return cls(stored["source"], table, stored["rejected"], measures, **records)


def summaries(batches: Iterable[ScoredBatch], summariser: Summariser, windowing: Windowing) -> list[WindowSummary]:
    """Summarise batches by window. Late records, and those that cannot be given a time, are UNPLACED.

    Neighbouring batches with the same measures share their summaries, which costs far less than merging them.
    """
    found: list[WindowSummary] = []
    for _, group in itertools.groupby(batches, _form):
        alike = list(group)
        rejected = [{"reason": reasons.NO_TIME_GIVEN, "source": "\0", "id": ""}]
        scored = 0
        parts = []
        for batch in alike:
            parts.append(batch._placed(windowing, scored, len(rejected)))
            rejected += batch.rejected
            scored += len(batch.scores)
        placed = [np.concatenate(values) for values in zip(*parts, strict=True)]
        measures = concatenate([batch.measures for batch in alike])
        is_late = np.concatenate([batch.late for batch in alike])
        found += summariser.windows(measures, rejected, Placed(*(values[~is_late] for values in placed)))
        if is_late.any():
            late = summariser.windows(measures, rejected, Placed(*(values[is_late] for values in placed)))
            found += [window.as_late() for window in late]
    return found


def _form(batch: ScoredBatch) -> object:
    return {name: values.shape[1:] for name, values in batch.measures.items()}


class Neighbours:
    """Gives a rejected record without a time the place of the last record of its source that has one.

    Those at a source's start take the place of the first. So the result does not depend on the size of the batches.
    """

    def __init__(self) -> None:
        self._source = ""
        self._last = NO_TIME

    def placed(self, batch: ScoredBatch) -> ScoredBatch:
        timed = np.flatnonzero(batch.times != NO_TIME)
        before = self._last if batch.source == self._source else NO_TIME
        if before == NO_TIME and len(timed):
            before = batch.times[timed[0]]
        known = np.append(before, batch.times[timed])
        self._source = batch.source
        self._last = known[-1]
        lacking = np.flatnonzero((batch.times == NO_TIME) & (batch.rows < 0))
        if not len(lacking):
            return batch
        places = batch.times.copy()
        places[lacking] = known[np.searchsorted(timed, lacking)]
        return dataclasses.replace(batch, places=places)
