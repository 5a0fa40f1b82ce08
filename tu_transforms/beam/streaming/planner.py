"""Turns the new offsets of Kafka topics into ranges, and keeps one watermark over all their partitions.

It goes by the rules of a local monitor, on the last few records of each partition.

Each plan is stored before it is carried out. A job that falls back to a checkpoint replays the stored plans, so the
same records are late, the same windows close, and the same files are written again under the same names.
"""

import contextlib
import dataclasses
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tu_transforms.alarms.belief import RECENT
from tu_transforms.alarms.watermark import Backlog, Watermark
from tu_transforms.beam.job import MonitorJob
from tu_transforms.beam.stalling import Watch
from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.connectors.source import parse_start
from tu_transforms.errors import SettingsError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.writer import FILE_RECORDS, is_full
from tu_transforms.records.batch import event_times
from tu_transforms.records.chunk import Chunk
from tu_transforms.runs.plans import Plan, Progress, Work, number_of, partition_name, topic_of
from tu_transforms.storage import files
from tu_transforms.timestamps import NO_TIME

if TYPE_CHECKING:
    from tu_transforms.connectors.kafka.topic import Topic

RANGE = 2000
_FILE_SECONDS = 60
_QUIET_FILE_SECONDS = 10
_KEPT_PLANS = 3600
_PAUSE_SECONDS = 30
_READ_PATIENCE = 5


def topic_names(addresses: Sequence[KafkaAddress]) -> list[str]:
    """Return what the plans call each of a job's topics."""
    return [address.key if place else "" for place, address in enumerate(addresses)]


@dataclass(frozen=True, kw_only=True)
class Planner:
    """Makes plans, or finds them made."""

    job: MonitorJob
    folder: OutputFolder
    start: str
    idle_after: float | None
    workers: int

    def next(self, topics: Sequence["Topic"], before: Progress) -> Plan:
        """Return the plan that follows some progress."""
        path = self.folder.plan(before.plan)
        if files.exists(path):
            return Plan.read(path)
        named = dict(zip(topic_names([topic.address for topic in topics]), topics, strict=True))
        plan, reached = self._make(named, Progress.loads(before.dumps()), time.time())
        if not (reached or plan.complete or plan.lost) and plan.after.closed == before.closed:
            return plan  # It is not stored, lest a long outage push out the plans that may yet be replayed.
        plan.after.plan += 1
        plan.write(path)
        for name in reached:
            named[name].publish(plan.after.offsets_of(name))
        if before.plan >= _KEPT_PLANS:
            files.remove(self.folder.plan(before.plan - _KEPT_PLANS))
        return plan

    def _make(self, topics: Mapping[str, "Topic"], state: Progress, now: float) -> tuple[Plan, list[str]]:
        """Return a plan, and the topics that could be read. The others hold the windows open."""
        policy = self.job.policy
        plan = Plan([], {}, state)
        if now - state.planned_at >= _PAUSE_SECONDS:  # Time for which the job was down is not time without records.
            state.watermark |= {"heard": {}, "all_idle_at": None}
        watermark = Watermark(policy, self.idle_after, state.watermark)
        watch = Watch(**state.watch)
        ends: dict[str, int] = {}
        for name, topic in topics.items():
            topic.take_gone()  # What the last plan's look at the times found deleted, a worker reports.
            with contextlib.suppress(ConnectionError):
                ends |= self._partition_ends(name, topic, state)
            plan.lost.extend(topic.take_gone())

        taken = self._next_offsets(state, ends, watermark)
        is_full_up = not taken and any(end > state.offsets[name] for name, end in ends.items())
        watch.has_read = watch.has_read or is_full_up
        reached = []
        for name in dict.fromkeys(map(topic_of, ends)):
            own = {number_of(partition): found for partition, found in taken.items() if topic_of(partition) == name}
            try:
                last = list(topics[name].read({number: own[number][-RECENT:] for number in own}, _READ_PATIENCE))
            except ConnectionError:
                continue
            reached.append(name)
            for number, chunk in last:
                if self._observe(watermark, partition_name(name, number), chunk, state.closed, now):
                    watch.has_read = True
            _hand_out(plan, name, own, now)
        is_quiet = now - state.file_added_at >= _QUIET_FILE_SECONDS
        if is_quiet or is_full(age=now - state.file_opened_at, oldest=_FILE_SECONDS):
            _complete(plan)

        down = [name for name in topics if name not in reached]
        backlog = {name: Backlog.ORDERED if end > state.offsets[name] else Backlog.NONE for name, end in ends.items()}
        for name in down:
            backlog |= {partition_name(name, number): Backlog.ORDERED for number in state.offsets_of(name) or [0]}
        moment = watermark.advance(backlog, now)
        if moment is not None and (state.closed is None or policy.last_closed(moment) > state.closed):
            state.closed = policy.last_closed(moment)
        unreachable = [topics[name].address.key for name in down]
        rhythm = max(map(watermark.wait, backlog))
        watch.look(self.job, self.folder, now, unreachable=unreachable, idle_after=self.idle_after, rhythm=rhythm)
        state.watch = dataclasses.asdict(watch)
        state.watermark = watermark.to_json(clocks=True)
        state.planned_at = now
        return plan, reached

    def _next_offsets(self, state: Progress, ends: dict[str, int], watermark: Watermark) -> dict[str, range]:
        """Share the room for more records among the partitions that have some, and are not far ahead."""
        waiting = [name for name, end in ends.items() if end > state.offsets[name]]
        unknown = [name for name in state.offsets if name not in ends]
        paused = watermark.ahead(dict.fromkeys(waiting + unknown, Backlog.ORDERED))
        ready = [name for name in waiting if name not in paused]
        share = self._room(state) // max(len(ready), 1)
        if not share:
            return {}
        return {name: range(state.offsets[name], ends[name])[: max(share, RECENT)] for name in ready}

    def _observe(self, watermark: Watermark, partition: str, chunk: Chunk, closed: int | None, now: float) -> bool:
        """Move a partition on by some of its records, and say whether any is for a window that is still open."""
        layout = self.job.scoring.reading.layout
        found = event_times(layout.view(chunk), layout)
        times = [found.times[found.are_own]]
        watermark.observe(partition, times[0], now)
        if not watermark.has_own_times:  # Only the model can say if a record without a time is valid.
            for batch in self.job.scoring.score([chunk]):
                watermark.observe(partition, batch.message_times, now, are_own=False)
                times.append(batch.message_times)
        border = NO_TIME + 1 if closed is None else self.job.policy.windowing.end(closed)
        return any((part >= border).any() for part in times)

    def _partition_ends(self, name: str, topic: "Topic", state: Progress) -> dict[str, int]:
        """Return where each partition of a topic ends, and settle where the new ones begin."""
        extents = topic.extents()
        if not extents:
            return {}
        topic_id = topic.identity()
        if any(found == topic_id for other, found in state.topic_ids.items() if other != name):
            raise SettingsError(f"{topic.address} is another input's topic, by other brokers. Give it once.")
        known = state.offsets_of(name)
        new = {number: extent for number, extent in extents.items() if number not in known}
        if not known and self.start == "latest":
            starts = {number: end for number, (_, end) in new.items()}
        else:
            starts = topic.starts(new, None if known else parse_start(self.start))
        state.place(name, starts | topic.mended(known, extents, state.topic_ids.get(name), topic_id), topic_id)
        return {partition_name(name, number): end for number, (_, end) in extents.items()}

    def _room(self, state: Progress) -> int:
        """Return how many records may be handed out. Ranges are too small for a runner's own back-pressure to act."""
        while state.written < state.file and files.exists(self.folder.named("scores", _name(state.written))):
            state.written += 1
        return max((self.workers + 1 - (state.file - state.written)) * FILE_RECORDS - state.file_records, 0)


def _name(file: int) -> str:
    return f"{file:09d}"


def _hand_out(plan: Plan, topic: str, ranges: Mapping[int, range], now: float) -> None:
    state = plan.after
    for number, offsets in ranges.items():
        state.offsets[partition_name(topic, number)] = offsets.stop
        for start in offsets[::RANGE]:
            stop = min(start + RANGE, offsets.stop)
            work = Work(number, start, stop, _name(state.file), state.closed, topic, state.topic_ids.get(topic))
            _assign(plan, work, now)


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
