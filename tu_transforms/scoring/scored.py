"""A scored batch, and its share of each window."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.detect.observed import Arrays
from tu_transforms.detect.summarise import Summariser
from tu_transforms.detect.summary import WindowSummary
from tu_transforms.detect.windowing import NO_TIME, Windowing
from tu_transforms.errors import InputError
from tu_transforms.records.chunk import NO_POSITION


@dataclass(frozen=True)
class ScoredBatch:
    """Every record of a chunk, either in `scores` or in `rejected`."""

    scores: pa.Table
    rejected: list[dict[str, Any]]
    measures: Arrays
    """One row per score."""
    rows: np.ndarray
    """For each record, its row of `scores`, or -1. The remaining arrays also have one entry per record."""
    times: np.ndarray
    by_message_time: np.ndarray
    ordinals: np.ndarray
    segments: np.ndarray | None
    late: np.ndarray

    def marked_late(self, late: np.ndarray) -> "ScoredBatch":
        """Return the batch with those records taken out of their windows, which have been judged."""
        if not late.any():
            return self
        column = self.scores.schema.get_field_index("late")
        scores = self.scores.set_column(column, "late", pa.array(late[self.rows >= 0]))
        return dataclasses.replace(self, scores=scores, late=late)

    def late_after(self, last_judged: int | None, windowing: Windowing) -> "ScoredBatch":
        """Return the batch with the records of window `last_judged`, and of those before it, marked late."""
        if last_judged is None or windowing.by_count:
            return self
        return self.marked_late((self.times != NO_TIME) & (self.times < windowing.end(last_judged)))

    def windows(self, summariser: Summariser, windowing: Windowing) -> list[WindowSummary]:
        """Summarise the batch by window. A late record is in none, nor is one without a time."""
        if windowing.by_count and (self.ordinals == NO_POSITION).any():
            raise InputError("Windows of a number of records need files, whose records have an order. Give a duration.")
        places = self.ordinals if windowing.by_count else self.times
        counted = (places != NO_TIME) & ~self.late
        segments = None if self.segments is None else self.segments[counted]
        return list(summariser.windows(self.measures, self.rows[counted], places[counted] // windowing.size, segments))

    def to_rows(self) -> list[dict[str, Any]]:
        """Return each record's row of `scores`, or of `rejected`."""
        scores, rejected = self.scores.to_pylist(), iter(self.rejected)
        return [scores[row] if row >= 0 else next(rejected) for row in self.rows]

    def totals(self) -> dict[str, int]:
        """Count the records by what became of them."""
        return {
            "read": len(self.rows),
            "scored": len(self.scores),
            "flagged": int(self.measures["ood"].sum()) if len(self.scores) else 0,
            "rejected": len(self.rejected),
            "late": int(self.late[self.rows >= 0].sum()),
        }
