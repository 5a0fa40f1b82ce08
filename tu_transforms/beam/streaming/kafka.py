"""Kafka in, as a splittable DoFn of our own.

KafkaIO stamps records with the message's time or the clock, lets an empty partition hold the watermark for ever, and
hands records from Java to Python one at a time. This source goes by the records' own times, and moves batches.

One planner turns new offsets into ranges, and keeps the watermark by the rules of a local monitor, from the last few
records of each range. Workers read and score the ranges, so no record passes through the planner's key.

Each plan is stored before it is carried out. A job that falls back to a checkpoint replays the stored plans, so the
same records are late, the same windows close, and the same files are written again under the same names.
"""

import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import apache_beam as beam
from apache_beam.io import iobase
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from tu_transforms.alarms.belief import RECENT
from tu_transforms.alarms.watermark import Backlog, Watermark
from tu_transforms.beam.elements import FileEnd, FilePiece, Shuffled, Tick
from tu_transforms.beam.job import MonitorJob
from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.connectors.source import parse_start
from tu_transforms.drift.summary import WindowSummary
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.writer import FILE_RECORDS, is_full
from tu_transforms.records.batch import event_times
from tu_transforms.records.chunk import Chunk
from tu_transforms.runs.plans import Plan, Progress, Work
from tu_transforms.storage import files

if TYPE_CHECKING:
    from tu_transforms.connectors.kafka.topic import Topic


_RANGE = 2000
_FILE_SECONDS = 60
_QUIET_FILE_SECONDS = 10
_KEPT_PLANS = 3600
_PAUSE_SECONDS = 30

_PLAN_SECONDS = 1.0
_READ_PATIENCE = 300
_BEFORE_ALL = Timestamp(-40_000_000_000)  # Earlier than any time that a record can have.
_DONE = ""


@dataclass(frozen=True, kw_only=True)
class Planner:
    """Makes plans, or finds them made."""

    job: MonitorJob
    folder: OutputFolder
    start: str
    idle_after: float | None
    workers: int

    def next(self, topic: "Topic", before: Progress) -> Plan | None:
        """Return the plan that follows some progress, or None while the brokers are away."""
        path = self.folder.plan(before.plan)
        if files.exists(path):
            return Plan.read(path)
        try:
            plan = self._make(topic, copy.deepcopy(before), time.time())
        except ConnectionError:
            return None
        plan.write(path)
        topic.publish({int(number): offset for number, offset in plan.after.offsets.items()})
        if before.plan >= _KEPT_PLANS:
            files.remove(self.folder.plan(before.plan - _KEPT_PLANS))
        return plan

    def _make(self, topic: "Topic", state: Progress, now: float) -> Plan:
        policy = self.job.policy
        topic.take_gone()  # What the last plan's look at the times found deleted, a worker reports.
        ends = self._partition_ends(topic, state)
        plan = Plan([], {}, state, topic.take_gone())
        if now - state.planned_at >= _PAUSE_SECONDS:  # Time for which the job was down is not time without records.
            state.watermark |= {"heard": {}, "all_idle_at": None}
        watermark = Watermark(policy, self.idle_after, state.watermark)
        taken = self._next_offsets(state, ends, watermark)
        for number, chunk in topic.read({number: offsets[-RECENT:] for number, offsets in taken.items()}, 5):
            self._observe(watermark, str(number), chunk, now)

        for number, offsets in taken.items():
            state.offsets[str(number)] = offsets.stop
            for start in offsets[::_RANGE]:
                stop = min(start + _RANGE, offsets.stop)
                _assign(plan, Work(number, start, stop, _name(state.file), state.closed), now)
        is_quiet = now - state.file_added_at >= _QUIET_FILE_SECONDS
        if is_quiet or is_full(age=now - state.file_opened_at, oldest=_FILE_SECONDS):
            _complete(plan)

        backlog = {name: Backlog.ORDERED if end > state.offsets[name] else Backlog.NONE for name, end in ends.items()}
        reached = watermark.advance(backlog, now)
        if reached is not None and (state.closed is None or policy.last_closed(reached) > state.closed):
            state.closed = policy.last_closed(reached)
        state.watermark = watermark.to_json(clocks=True)
        state.plan += 1
        state.planned_at = now
        return plan

    def _next_offsets(self, state: Progress, ends: dict[str, int], watermark: Watermark) -> dict[int, range]:
        """Share the room for more records among the partitions that have some, and are not far ahead."""
        waiting = [name for name, end in ends.items() if end > state.offsets[name]]
        paused = watermark.ahead(dict.fromkeys(waiting, Backlog.ORDERED))
        ready = [name for name in waiting if name not in paused]
        share = self._room(state) // max(len(ready), 1)
        if not share:
            return {}
        return {int(name): range(state.offsets[name], ends[name])[: max(share, RECENT)] for name in ready}

    def _observe(self, watermark: Watermark, partition: str, chunk: Chunk, now: float) -> None:
        """Move a partition on by some of its records. Only the model can say if one without a time is valid."""
        layout = self.job.scoring.reading.layout
        found = event_times(layout.view(chunk), layout)
        watermark.observe(partition, found.times[found.are_own], now)
        if not watermark.has_own_times:
            for batch in self.job.scoring.score([chunk]):
                watermark.observe(partition, batch.message_times, now, are_own=False)

    def _partition_ends(self, topic: "Topic", state: Progress) -> dict[str, int]:
        """Return where each partition ends, and settle where the new ones begin."""
        extents = topic.extents()
        topic_id = topic.identity()
        known = {int(number): offset for number, offset in state.offsets.items()}
        state.offsets = {str(n): at for n, at in topic.mended(known, extents, state.topic_id, topic_id).items()}
        state.topic_id = topic_id or state.topic_id
        if new := [number for number in extents if str(number) not in state.offsets]:
            since = None if state.offsets else parse_start(self.start)
            starts = topic.starts({number: extents[number] for number in new}, since)
            if not state.offsets and self.start == "latest":
                starts = {number: extents[number][1] for number in new}
            state.offsets |= {str(number): offset for number, offset in starts.items()}
        return {str(number): end for number, (_, end) in extents.items()}

    def _room(self, state: Progress) -> int:
        """Return how many records may be handed out. Ranges are too small for a runner's own back-pressure to act."""
        while state.written < state.file and files.exists(self.folder.named("scores", _name(state.written))):
            state.written += 1
        return max((self.workers + 1 - (state.file - state.written)) * FILE_RECORDS - state.file_records, 0)


def _name(file: int) -> str:
    return f"{file:09d}"


def _assign(plan: Plan, work: Work, now: float) -> None:
    state = plan.after
    plan.work.append(work)
    if not state.file_ranges:
        state.file_opened_at = now
    state.file_added_at = now
    state.file_ranges += 1
    state.file_records += work.stop - work.start
    if is_full(records=state.file_records):
        _complete(plan)


def _complete(plan: Plan) -> None:
    state = plan.after
    if state.file_ranges:
        plan.complete[_name(state.file)] = state.file_ranges
        state.file += 1
        state.file_ranges = state.file_records = 0


@beam.ptransform_fn
def ScoreKafka(begin: Any, *, address: KafkaAddress, planner: Planner, positions: dict[str, Any]) -> beam.PCollection:
    """Reads and scores a topic, as FilePiece, FileEnd, Tick, and a WindowSummary of any records that are lost."""
    offsets = positions.get("offsets", {})
    topic_id = positions.get("topic_id")
    first = Progress(offsets=offsets, topic_id=topic_id, closed=planner.job.start.closed).dumps()
    started = begin | "Start" >> beam.Impulse() | "Progress" >> beam.Map(lambda _, first: first, first)
    planned = started | "Plan" >> beam.ParDo(_PlanFn(address, planner)).with_output_types(Shuffled)
    planned.is_bounded = False
    return planned | "Spread" >> beam.Reshuffle() | "Score" >> beam.ParDo(_ScoreRangeFn(address, planner))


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
    def __init__(self, address: KafkaAddress, planner: Planner) -> None:
        self._address = address
        self._planner = planner
        self._job = planner.job

    def setup(self) -> None:
        from tu_transforms.connectors.kafka.topic import Topic  # It comes with an extra.

        self._loaded = self._job.scoring.loaded()
        self._topic = Topic(self._address, self._job.policy.name)

    def teardown(self) -> None:
        self._topic.close()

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
        if plan := self._planner.next(self._topic, before):
            if not tracker.try_claim(plan.after.dumps()):
                return
            elements: list[Any] = [*plan.work, *(FileEnd(*complete) for complete in plan.complete.items())]
            elements += self._summaries(plan.lost)
            if plan.after.closed is not None and plan.after.closed != before.closed:
                elements.append(Tick(plan.after.closed))
            yield from (TimestampedValue(element, now) for element in elements)
            now = self._closing_time(plan.after)
        watermark.set_watermark(now)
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
        if not isinstance(element, Work):
            yield element
            return
        ranges = {element.partition: range(element.start, element.stop)}
        chunks = (chunk for _, chunk in self._topic.read(ranges, _READ_PATIENCE))
        job = self._job
        windowing = job.policy.windowing
        written = []
        counted = []
        for task in job.replay.tasks(chunks, self._loaded.scorer(), job.scoring.reading, windowing):
            batch = task.batch
            if task.to_count:
                batch = batch.in_stream(element.closed, windowing)
                counted.append(batch)
            if task.to_write:
                written.append(batch)
        yield FilePiece(element.file, written, counted)
        yield from self._summaries(self._topic.take_gone())
