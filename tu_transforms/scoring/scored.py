"""A scored batch, and its share of each window."""

import base64
import dataclasses
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.detectors.features import Arrays
from tu_transforms.drift import reasons
from tu_transforms.drift.summariser import Summariser
from tu_transforms.drift.summary import UNPLACED, WindowSummary
from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import InputError
from tu_transforms.records.chunk import NO_POSITION
from tu_transforms.timestamps import NO_TIME

_BY_RECORD = ("rows", "times", "by_message_time", "ordinals", "segments", "late")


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

    def late_after(self, closed: int | None, windowing: Windowing) -> "ScoredBatch":
        """Return the batch with the records of window `closed`, and of those before it, marked late."""
        if closed is None or windowing.by_count:
            return self
        if not (late := (self.times != NO_TIME) & (self.times < windowing.end(closed))).any():
            return self
        column = self.scores.schema.get_field_index("late")
        scores = self.scores.set_column(column, "late", pa.array(late[self.rows >= 0]))
        return dataclasses.replace(self, scores=scores, late=late)

    def windows(self, summariser: Summariser, windowing: Windowing) -> list[WindowSummary]:
        """Summarise the batch by window. Late records, and those that cannot be given a time, are UNPLACED."""
        if windowing.by_count and (self.ordinals == NO_POSITION).any():
            raise InputError("Windows of a number of records need files, whose records have an order. Give a duration.")
        places = self.ordinals if windowing.by_count else self._completed_times(windowing)
        indices, untimed, rows = places // windowing.size, places == NO_TIME, self.rows.copy()
        indices[untimed | self.late] = UNPLACED
        rows[self.rows < 0] = ~np.arange(len(self.rejected))
        rows[untimed & (self.rows >= 0)] = ~len(self.rejected)
        rejected = [*self.rejected, {"reason": reasons.NO_TIME_GIVEN, "source": "\0", "id": ""}]

        def summarised(chosen: np.ndarray) -> Iterator[WindowSummary]:
            segments: Any = None if self.segments is None else self.segments[chosen]
            return summariser.windows(self.measures, rows[chosen], indices[chosen], segments, rejected)

        late = [window.as_late() for window in summarised(self.late)] if self.late.any() else []
        return [*summarised(~self.late), *late]

    def _completed_times(self, windowing: Windowing) -> np.ndarray:
        """Return the times, in which a rejected record that has none takes that of its neighbours.

        A run of such records is spread between the two around it, if it is long enough to fill the windows between.
        """
        lacking = np.flatnonzero((self.times == NO_TIME) & (self.rows < 0))
        if not len(lacking) or not len(timed := np.flatnonzero((self.times != NO_TIME) & ~self.late)):
            return self.times
        place = np.searchsorted(timed, lacking)
        before, after = timed[np.maximum(place - 1, 0)], timed[np.minimum(place, len(timed) - 1)]
        step = (self.times[after] - self.times[before]) // np.maximum(after - before, 1)
        step[(step < 0) | (step > windowing.size)] = 0
        times = self.times.copy()
        times[lacking] = self.times[before] + step * (lacking - before)
        return times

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

    def to_json(self) -> dict[str, Any]:
        """Return the batch as plain values. Its table is in Arrow's stream format, and its arrays are in NumPy's."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.scores.schema) as stream:
            stream.write(self.scores)
        return {
            "scores": base64.b64encode(sink.getvalue()).decode(),
            "rejected": self.rejected,
            "measures": {name: _stored(array) for name, array in self.measures.items()},
            "records": {name: _stored(getattr(self, name)) for name in _BY_RECORD},
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ScoredBatch":
        table = pa.ipc.open_stream(base64.b64decode(stored["scores"])).read_all()
        measures, records = ({name: _array(a) for name, a in stored[part].items()} for part in ("measures", "records"))
        return cls(table, stored["rejected"], measures, **records)


def _stored(array: np.ndarray | None) -> str | list[str] | None:
    if array is None or array.dtype == object:
        return None if array is None else array.tolist()
    np.save(buffer := io.BytesIO(), array)
    return base64.b64encode(buffer.getvalue()).decode()


def _array(stored: str | list[str] | None) -> Any:
    if isinstance(stored, str):
        return np.load(io.BytesIO(base64.b64decode(stored)))
    return None if stored is None else np.array(stored, object)
