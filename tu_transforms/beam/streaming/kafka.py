"""Kafka in, as a splittable DoFn of our own.

KafkaIO stamps records with the message's time or the clock, lets an empty partition hold the watermark for ever, and
hands records from Java to Python one at a time. This source goes by the records' own times, and moves batches.

One `Planner` turns new offsets into ranges. Workers read and score those, so no record passes through its key.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.io import iobase
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from tu_transforms.beam.elements import FileEnd, FilePiece, Ranges, Shuffled, Tick
from tu_transforms.beam.streaming.planner import RANGE, Planner, topic_names
from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.drift.summary import WindowSummary
from tu_transforms.runs.plans import Progress

_PLAN_SECONDS = 1.0
_READ_PATIENCE = 300
_BEFORE_ALL = Timestamp(-40_000_000_000)  # Earlier than any time that a record can have.
_DONE = ""


@beam.ptransform_fn
def ScoreKafka(
    begin: Any, *, addresses: Sequence[KafkaAddress], planner: Planner, positions: Mapping[str, Any]
) -> beam.PCollection:
    """Reads and scores topics, as FilePiece, FileEnd, Tick, and a WindowSummary of any records that are lost.

    `positions` are by the topics' keys.
    """
    first = Progress(closed=planner.job.start.sealed)
    for name, address in zip(topic_names(addresses), addresses, strict=True):
        own = positions.get(address.key, {})
        first.place(name, own.get("offsets", {}), own.get("topic_id"))
    started = begin | "Start" >> beam.Impulse() | "Progress" >> beam.Map(lambda _, first: first, first.dumps())
    planned = started | "Plan" >> beam.ParDo(_PlanFn(addresses, planner)).with_output_types(Shuffled)
    planned.is_bounded = False
    return planned | "Spread" >> beam.Reshuffle() | "Score" >> beam.ParDo(_ScoreRangeFn(addresses, planner))


class _Tracker(iobase.RestrictionTracker):
    """The restriction is the planner's progress, as JSON. Claiming a plan moves it on."""

    def __init__(self, progress: str) -> None:
        self._progress = progress

    def current_restriction(self) -> str:
        return self._progress

    def try_claim(self, position: str) -> bool:
        if self._progress != _DONE:
            self._progress = position
        return self._progress != _DONE

    def try_split(self, fraction_of_remainder: float) -> tuple[str, str] | None:
        if fraction_of_remainder or self._progress == _DONE:
            return None
        rest = self._progress
        self._progress = _DONE
        return _DONE, rest

    def check_done(self) -> bool:
        return self._progress == _DONE

    def current_progress(self) -> iobase.RestrictionProgress:
        return iobase.RestrictionProgress(completed=0, remaining=1)

    def is_bounded(self) -> bool:
        return False


class _Provider(beam.RestrictionProvider):
    def initial_restriction(self, element: str) -> str:
        return element

    def create_tracker(self, restriction: str) -> _Tracker:
        return _Tracker(restriction)

    def restriction_coder(self) -> beam.coders.Coder:
        return beam.coders.StrUtf8Coder()

    def restriction_size(self, element: str, restriction: str) -> int:
        return 1

    def truncate(self, element: str, restriction: str) -> None:
        """Draining ends the source at once."""


class _KafkaFn(beam.DoFn):
    def __init__(self, addresses: Sequence[KafkaAddress], planner: Planner) -> None:
        self._addresses = addresses
        self._planner = planner
        self._job = planner.job

    def setup(self) -> None:
        from tu_transforms.connectors.kafka.topic import Topic  # It comes with an extra.

        self._loaded = self._job.scoring.loaded()
        named = zip(topic_names(self._addresses), self._addresses, strict=True)
        self._topics = {name: Topic(address, self._job.policy.name) for name, address in named}

    def teardown(self) -> None:
        for topic in self._topics.values():
            topic.close()

    def _summaries(self, lost: list[tuple[int, str]]) -> list[WindowSummary]:
        return [WindowSummary.of_lost(self._loaded.reference.id, lost)] if lost else []


_PROGRESS = beam.DoFn.RestrictionParam(_Provider())
_WATERMARK = beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider())


class _PlanFn(_KafkaFn):
    @beam.DoFn.unbounded_per_element()
    def process(self, _first: str, tracker: Any = _PROGRESS, watermark: Any = _WATERMARK) -> Iterator[Any]:
        if (stored := tracker.current_restriction()) == _DONE:
            return
        before = Progress.loads(stored)
        time.sleep(min(max(before.planned_at + _PLAN_SECONDS - time.time(), 0), _PLAN_SECONDS))
        now = self._closing_time(before)
        plan = self._planner.next(list(self._topics.values()), before)
        if not tracker.try_claim(plan.after.dumps()):
            return
        share = sum(work.stop - work.start for work in plan.work) // self._planner.workers + 1
        elements: list[Any] = [*Ranges.of(plan.work, min(share, RANGE))]
        elements += [FileEnd(*complete) for complete in plan.complete.items()]
        elements += self._summaries(plan.lost)
        if plan.after.closed is not None and plan.after.closed != before.closed:
            elements.append(Tick(plan.after.closed))
        yield from (TimestampedValue(element, now) for element in elements)
        watermark.set_watermark(self._closing_time(plan.after))
        tracker.defer_remainder()

    def _closing_time(self, progress: Progress) -> Timestamp:
        """Beam's watermark stands where the last window closed, so that Beam and the plans agree on what is late."""
        closed = progress.closed
        return _BEFORE_ALL if closed is None else Timestamp(micros=self._job.policy.closes_at(closed))


class _ScoreRangeFn(_KafkaFn):
    def setup(self) -> None:
        super().setup()
        self._loaded.scorer()

    def process(self, element: Any) -> Iterator[Any]:
        if not isinstance(element, Ranges):
            yield element
            return
        first = element.work[0]
        topic = self._topics[first.topic]
        ranges = {work.partition: range(work.start, work.stop) for work in element.work}
        chunks = (chunk for _, chunk in topic.read(ranges, _READ_PATIENCE))
        job = self._job
        windowing = job.policy.windowing
        written = []
        counted = []
        replay = job.replay.within({topic.address.key: first.topic_id})
        for task in replay.tasks(chunks, self._loaded.scorer(), job.scoring.reading, windowing):
            batch = task.batch
            if task.to_count:
                batch = batch.in_stream(first.closed, windowing)
                counted.append(batch)
            if task.to_write:
                written.append(batch)
        yield FilePiece(first.file, written, counted, len(ranges))
        yield from self._summaries(topic.take_gone())
