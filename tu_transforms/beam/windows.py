"""From scored batches to one summary per window, on Beam's own windowing."""

import logging
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import FixedWindows, GlobalWindows, TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from tu_transforms.alarms import belief
from tu_transforms.beam.elements import ElementCoder, Shuffled
from tu_transforms.beam.job import MergeFn, MonitorJob
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summary import UNPLACED, WindowSummary
from tu_transforms.scoring.scored import summaries
from tu_transforms.timestamps import NO_TIME, SECOND

Due = tuple[int, Shuffled]
"""The window at whose close a summary is needed, or UNPLACED for at once, and the summary."""

_COUNTED_LATENESS = 86_400  # Seconds for which what misses its window still reaches the alarm step, to be counted.
MILLISECOND = 1000  # Runners keep timestamps no finer.
_EARLIEST_STAMP = -60_000_000_000 * SECOND  # An element that is stamped earlier has no time.


@beam.ptransform_fn
def SummariseWindows(batches: beam.PCollection, *, job: MonitorJob) -> beam.PCollection:
    """Emit each window's summary once, as a `Due`, when the watermark passes its end plus the allowed lateness.

    Beam's own allowed lateness would fire a window again. Moving the windows and their contents later by that much
    delays the one firing instead. What crosses the shuffle is a summary per batch and window, never a record.
    """
    policy = job.policy
    size = policy.windowing.size * _tick(policy)
    windows = FixedWindows(Duration(micros=size), Timestamp(micros=policy.lateness % size))
    summarised = batches | "Summarise" >> beam.ParDo(_SummariseFn(job, batches.is_bounded)).with_output_types(Due)
    at_once = summarised | "AtOnce" >> beam.Filter(lambda due: due[0] == UNPLACED).with_output_types(Due)
    merged = (
        summarised
        | "Stamp" >> beam.FlatMap(_stamped, policy).with_output_types(tuple[tuple[int, int], Shuffled])
        | "Window" >> beam.WindowInto(windows, allowed_lateness=0 if batches.is_bounded else _COUNTED_LATENESS)
        | "Merge" >> beam.CombinePerKey(_MergeWindowsFn(job))
        | "Unwindow" >> beam.WindowInto(GlobalWindows())
        | "Due" >> beam.MapTuple(lambda key, window: (key[0], window)).with_output_types(Due)
    )
    return (merged, at_once) | beam.Flatten()


def _stamped(due: Any, policy: AlarmPolicy) -> Iterator[Any]:
    index, window = due
    if index != UNPLACED:
        yield TimestampedValue(((index, window.index), window), last_instant(policy, index))


def last_instant(policy: AlarmPolicy, index: int) -> Timestamp:
    """Return the last timestamp before a window is judged."""
    return Timestamp(micros=policy.closes_at(index) * _tick(policy) - MILLISECOND)


def _tick(policy: AlarmPolicy) -> int:
    """In count windows, each record stands for a millisecond of Beam's time."""
    return MILLISECOND if policy.windowing.by_count else 1


class _SummariseFn(beam.DoFn):
    def __init__(self, job: MonitorJob, is_bounded: bool) -> None:
        self._job = job
        self._is_bounded = is_bounded

    def setup(self) -> None:
        self._summariser = self._job.summariser()
        self._warned = False

    def process(self, batch: Any, stamp: Timestamp = beam.DoFn.TimestampParam) -> Iterator[Any]:
        """Take one or more ScoredBatch, the empty summary of a closing window, or a summary of lost records."""
        present = None
        if not self._is_bounded and stamp.micros >= _EARLIEST_STAMP:
            present = self._job.policy.last_closed(stamp.micros) + 1
        if isinstance(batch, WindowSummary):
            yield (present if batch.index == UNPLACED and present is not None else batch.index), batch
            return
        windowing = self._job.policy.windowing
        batches = batch if isinstance(batch, list) else [batch]
        lack_times = any((one.times[one.rows >= 0] == NO_TIME).any() for one in batches)
        if lack_times and not self._warned and not windowing.by_count:
            self._warned = True
            logging.getLogger(__name__).warning("Records without a time are in no window. Check Score's time_column.")
        for window in summaries(batches, self._summariser, windowing):
            # The watermark may never reach these, so they arrive with the present window.
            is_stray = window.index == UNPLACED or belief.Reach(windowing, present).is_unreachable(window.index)
            yield (present if is_stray and present is not None else window.index), window


class _MergeWindowsFn(MergeFn):
    def __init__(self, job: MonitorJob) -> None:
        self._job = job

    def setup(self) -> None:
        self._known = self._job.summariser().segments

    def get_accumulator_coder(self) -> beam.coders.Coder:
        return ElementCoder()

    def create_accumulator(self) -> Any:
        return WindowSummary(UNPLACED)

    def add_input(self, merged: Any, window: Any) -> Any:
        if merged.index == UNPLACED and not merged.segments:
            return window
        return merged.merged(window, self._known)
