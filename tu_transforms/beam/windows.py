"""From scored batches to one summary per window, on Beam's own windowing."""

import logging
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import FixedWindows, GlobalWindows, TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from tu_transforms.alarms import misdated
from tu_transforms.beam import coders
from tu_transforms.beam.transform import MergeFn
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summary import UNPLACED, WindowSummary
from tu_transforms.scoring.job import MonitorJob
from tu_transforms.timestamps import NO_TIME, SECOND

KEY = "stream"
_Merged = Any  # A WindowSummary or None. Beam reads the hints of a step, and can fail on a union of dataclasses.
_COUNTED_LATENESS = 86_400  # Seconds for which what misses its window still reaches the alarm step, to be counted.
MILLISECOND = 1000  # Runners keep timestamps no finer.
_EARLIEST_STAMP = -60_000_000_000 * SECOND  # An element that is stamped earlier has no time.


@beam.ptransform_fn
def SummariseWindows(batches: beam.PCollection, *, job: MonitorJob) -> beam.PCollection:
    """Emit each window's summary once, with a key, when the watermark passes its end plus the allowed lateness.

    Beam's own allowed lateness would fire a window again. Moving the windows and their contents later by that much
    delays the one firing instead. What crosses the shuffle is a summary per batch and window, never a record.
    """
    policy = job.policy
    size = policy.windowing.size * _tick(policy)
    windows = FixedWindows(Duration(micros=size), Timestamp(micros=policy.lateness % size))
    keyed = beam.typehints.KV[str, coders.Shuffled]
    merged = (
        batches
        | "Summarise" >> beam.ParDo(_SummariseFn(job, batches.is_bounded)).with_output_types(keyed)
        | "Window" >> beam.WindowInto(windows, allowed_lateness=0 if batches.is_bounded else _COUNTED_LATENESS)
        | "Merge" >> beam.CombinePerKey(_MergeWindowsFn(job))
        | "Unwindow" >> beam.WindowInto(GlobalWindows())
    )
    merged.element_type = keyed
    return merged


def last_instant(policy: AlarmPolicy, index: int) -> Timestamp:
    """Return the last timestamp before a window is judged."""
    return Timestamp(micros=policy.closes_at(index) * _tick(policy) - MILLISECOND)


def _tick(policy: AlarmPolicy) -> int:
    """In count windows, each record stands for a millisecond of Beam's time."""
    return MILLISECOND if policy.windowing.by_count else 1


class _SummariseFn(beam.DoFn):
    def __init__(self, job: MonitorJob, bounded: bool) -> None:
        self._job, self._bounded = job, bounded

    def setup(self) -> None:
        self._summariser = self._job.summariser()
        self._warned = False

    def process(self, batch: Any, stamp: Timestamp = beam.DoFn.TimestampParam) -> Iterator[TimestampedValue]:
        """Take a ScoredBatch or a ready WindowSummary."""
        policy = self._job.policy
        if isinstance(batch, WindowSummary):
            yield self._keyed(batch)
            return
        if not self._warned and not policy.windowing.by_count and (batch.times[batch.rows >= 0] == NO_TIME).any():
            self._warned = True
            logging.getLogger(__name__).warning("Records without a time are in no window. Check Score's time_column.")
        present = None if self._bounded or stamp.micros < _EARLIEST_STAMP else policy.last_closed(stamp.micros) + 1
        for window in batch.windows(self._summariser, policy.windowing):
            is_ahead = window.index == UNPLACED or (
                present is not None and misdated.is_unreachable(policy.windowing, window.index, present)
            )
            yield self._keyed(WindowSummary(present or 0, ahead=[window]) if is_ahead else window)

    def _keyed(self, window: WindowSummary) -> TimestampedValue:
        """A stream's alarm state needs one key. A batch has a key for each window, as many under one key are slow."""
        key = str(window.index) if self._bounded else KEY
        return TimestampedValue((key, window), last_instant(self._job.policy, window.index))


class _SummaryCoder(beam.coders.Coder):
    """The coder of an open window. A running job's graph holds this class by its name, so it must not move."""

    def encode(self, window: _Merged) -> bytes:
        return coders.dumps(window).encode()

    def decode(self, encoded: bytes) -> _Merged:
        return coders.loads(encoded)


class _MergeWindowsFn(MergeFn):
    def __init__(self, job: MonitorJob) -> None:
        self._job = job

    def setup(self) -> None:
        self._known = self._job.summariser().segments

    def get_accumulator_coder(self) -> beam.coders.Coder:
        return _SummaryCoder()

    def create_accumulator(self) -> _Merged:
        return None

    def add_input(self, merged: _Merged, window: _Merged) -> _Merged:
        return merged.merged(window, self._known) if merged and window else merged or window
