"""From scored batches to one summary per window, on Beam's own windowing."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import FixedWindows, GlobalWindows, TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from tu_transforms.detect.settings import AlarmSettings
from tu_transforms.detect.summary import WindowSummary
from tu_transforms.detect.windowing import NO_TIME
from tu_transforms.io import versions
from tu_transforms.scoring.job import JudgingJob

KEY = "stream"
# A WindowSummary or None. Beam reads the hints of a step, and fails now and then on a union of dataclasses.
_Merged = Any
_COUNTED_LATENESS = 86_400  # Seconds for which what misses its window still reaches the alarm step, to be counted.
_MILLISECOND = 1000  # Runners keep timestamps no finer.
_WINDOW_VERSION = 1


class SummariseWindows(beam.PTransform):
    """Emit each window's summary once, with a key, when the watermark passes its end plus the allowed lateness.

    Beam's own allowed lateness would fire a window again. Moving the windows and their contents later by that much
    delays the one firing instead. What crosses the shuffle is a summary per batch and window, never a record.
    """

    def __init__(self, job: JudgingJob) -> None:
        super().__init__()
        self._job = job

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        settings = self._job.settings
        size = settings.windowing.size * _tick(settings)
        windows = FixedWindows(Duration(micros=size), Timestamp(micros=settings.lateness % size))
        return (
            batches
            | "Summarise"
            >> beam.ParDo(_SummariseFn(self._job, batches.is_bounded)).with_output_types(tuple[str, WindowSummary])
            | "Window" >> beam.WindowInto(windows, allowed_lateness=0 if batches.is_bounded else _COUNTED_LATENESS)
            | "Merge" >> beam.CombinePerKey(_MergeFn(self._job, stored=not batches.is_bounded))
            | "Unwindow" >> beam.WindowInto(GlobalWindows())
        )


def last_instant(settings: AlarmSettings, index: int) -> Timestamp:
    """Return the last timestamp before a window is judged."""
    return Timestamp(micros=settings.closes_at(index) * _tick(settings) - _MILLISECOND)


def dump_window(window: _Merged) -> str:
    """Return a window's summary, or None, as a runner keeps it in its checkpoints."""
    return versions.dumps({"window": window and window.to_json()}, _WINDOW_VERSION)


def load_window(text: str | bytes) -> _Merged:
    """Undo `dump_window`, or raise StorageError."""
    window = versions.loads(text, "A window that the job saved", _WINDOW_VERSION)["window"]
    return window and WindowSummary.from_json(window)


def _tick(settings: AlarmSettings) -> int:
    """In count windows, each record stands for a millisecond of Beam's time."""
    return _MILLISECOND if settings.windowing.by_count else 1


class _SummariseFn(beam.DoFn):
    def __init__(self, job: JudgingJob, bounded: bool) -> None:
        self._job, self._bounded = job, bounded

    def setup(self) -> None:
        self._summariser = self._job.summariser()
        self._warned = False

    def process(self, batch: Any) -> Iterator[TimestampedValue]:
        """Take a ScoredBatch or a ready WindowSummary."""
        settings = self._job.settings
        if isinstance(batch, WindowSummary):
            yield self._keyed(batch)
            return
        if not self._warned and not settings.windowing.by_count and (batch.times[batch.rows >= 0] == NO_TIME).any():
            self._warned = True
            logging.getLogger(__name__).warning("Records without a time are in no window. Check Score's time_column.")
        for window in batch.windows(self._summariser, settings.windowing):
            yield self._keyed(window)

    def _keyed(self, window: WindowSummary) -> TimestampedValue:
        """A stream's alarm state needs one key. In a batch, Beam's time would grow with the square of its windows."""
        key = str(window.index) if self._bounded else KEY
        return TimestampedValue((key, window), last_instant(self._job.settings, window.index))


class _SummaryCoder(beam.coders.Coder):
    """A stream's open windows are kept in checkpoints, which later versions must be able to read."""

    def encode(self, window: _Merged) -> bytes:
        return dump_window(window).encode()

    def decode(self, encoded: bytes) -> _Merged:
        return load_window(encoded)


class _MergeFn(beam.CombineFn):
    def __init__(self, job: JudgingJob, *, stored: bool) -> None:
        self._job, self._stored = job, stored

    def setup(self) -> None:
        self._known = self._job.summariser().segments

    def get_accumulator_coder(self) -> beam.coders.Coder:
        return _SummaryCoder() if self._stored else beam.coders.PickleCoder()

    def create_accumulator(self) -> _Merged:
        return None

    def add_input(self, merged: _Merged, window: _Merged) -> _Merged:
        return merged.merged(window, self._known) if merged and window else merged or window

    def merge_accumulators(self, windows: Iterable[_Merged]) -> _Merged:
        merged = None
        for window in windows:
            merged = self.add_input(merged, window)
        return merged

    def extract_output(self, merged: _Merged) -> _Merged:
        return merged
