"""Dividing a Kafka topic among a cluster's workers.

One planner turns new offsets into ranges, and keeps the watermark by the rules of a local monitor, from the last few
records of each range. Workers read and score the ranges, so no record passes through the planner's key.

Each plan is stored before it is carried out. A job that falls back to a checkpoint replays the stored plans, so the
same records are late, the same windows close, and the same files are written again under the same names.
"""

import copy
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tu_transforms.alarms.belief import RECENT
from tu_transforms.alarms.watermark import Backlog, Watermark
from tu_transforms.beam.job import MonitorJob
from tu_transforms.connectors.source import parse_start
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.writer import FILE_RECORDS, is_full
from tu_transforms.records.batch import event_times
from tu_transforms.records.chunk import Chunk
from tu_transforms.runs.plans import Plan, Progress, Work
from tu_transforms.storage import files

if TYPE_CHECKING:
    from tu_transforms.connectors.kafka.topic import Topic


_RANGE = 2000
_FILE_SECONDS, _QUIET_FILE_SECONDS = 60, 10
_KEPT_PLANS = 3600
_PAUSE_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Planner:
    """Makes plans, or finds them made."""

    job: MonitorJob
    folder: OutputFolder
    start: str
    idle_after: float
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
        ends = self._partition_ends(topic, state)
        if now - state.planned_at >= _PAUSE_SECONDS:  # Time for which the job was down is not time without records.
            state.watermark |= {"heard": {}, "all_idle_at": None}
        watermark = Watermark(policy, self.idle_after, state.watermark)
        taken = self._next_offsets(state, ends, watermark)
        for number, chunk in topic.read({number: offsets[-RECENT:] for number, offsets in taken.items()}, 5):
            self._observe(watermark, str(number), chunk, now)

        plan = Plan([], {}, state)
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
        extents, topic_id = topic.extents(), topic.identity()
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
