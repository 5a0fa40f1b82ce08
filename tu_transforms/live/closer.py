"""Windows on one machine. Beam's in-process engines close no window while a source runs, so this does."""

import dataclasses
from typing import Any

import numpy as np

from tu_transforms.detect.events import Event
from tu_transforms.detect.handover import Start
from tu_transforms.detect.judge import Judge
from tu_transforms.detect.summary import WindowSummary
from tu_transforms.detect.watch import Row, Watch
from tu_transforms.scoring.scored import ScoredBatch

_MAX_STRAY_WINDOWS = 1000
_STRAY_WINDOWS_AHEAD = 10_000


class Closer:
    """Holds the summaries of open windows, and hands each to the watch when the watermark has passed it."""

    def __init__(self, judge: Judge, start: Start) -> None:
        self.watch = Watch(judge, start.watch)
        self.closed = start.closed
        self._settings, self._summariser = judge.settings, judge.norm.summariser
        self._open = {window["index"]: WindowSummary.from_json(window) for window in start.open}

    def add(self, batch: ScoredBatch) -> ScoredBatch:
        """Count a batch in its windows, and return it with its late records marked."""
        windowing = self._settings.windowing
        if windowing.by_count:
            batch = dataclasses.replace(batch, ordinals=self.next_ordinal + np.arange(len(batch.rows)))
        batch = batch.late_after(self.closed, windowing)
        for window in batch.windows(self._summariser, windowing):
            self.add_window(window)
        return batch

    def add_window(self, window: WindowSummary) -> int:
        """Take in a part of a window, and return how many records it is too late for."""
        records = int(window.overall.count + window.overall.invalid)
        if self.closed is not None and window.index <= self.closed:
            return records
        if records:
            earlier = self._open.get(window.index)
            self._open[window.index] = earlier.merged(window, self._summariser.segments) if earlier else window
        return 0

    @property
    def next_ordinal(self) -> int:
        """In count windows, the place of the next record."""
        waiting = sum(int(window.overall.count + window.overall.invalid) for window in self._open.values())
        return waiting + (0 if self.closed is None else self._settings.windowing.end(self.closed))

    def advance(self, watermark: int) -> tuple[list[Row], list[Event]]:
        """Judge the windows that a watermark closes, and raise the alarm if the stream has gone silent."""
        closed = self._settings.last_closed(watermark)
        rows: list[Row] = []
        alerts: list[Event] = []
        if self.closed is None or closed > self.closed:
            self.closed = closed
            for index in sorted(index for index in self._open if index <= closed):
                more_rows, more_alerts = self.watch.close(self._open.pop(index))
                rows += more_rows
                alerts += more_alerts
            alerts += self.watch.empty_through(closed)
            rows += self._shed_strays(closed)
        return rows, alerts

    def to_json(self) -> dict[str, Any]:
        """Return the state as plain values."""
        return {
            "watch": self.watch.to_json(),
            "closed": self.closed,
            "open": [w.to_json() for w in self._open.values()],
        }

    def _shed_strays(self, closed: int) -> list[Row]:
        """Records with wrong dates open windows that would wait for years. Past a number, the furthest are written."""
        far = [
            index for index, window in self._open.items() if index > closed + _STRAY_WINDOWS_AHEAD and window.is_tiny
        ]
        return [row for index in sorted(far)[_MAX_STRAY_WINDOWS:] for row in self.watch.aside(self._open.pop(index))]
