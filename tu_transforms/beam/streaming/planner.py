"""Dividing a Kafka topic among a cluster's workers.

One planner turns new offsets into ranges, and keeps the watermark by the rules of a local monitor, from the last few
records of each range. Workers read and score the ranges, so no record passes through the planner's key.

Each plan is stored before it is carried out. A job that falls back to a checkpoint replays the stored plans, so the
same records are late, the same windows close, and the same files are written again under the same names.
"""

import copy
import time
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tu_transforms.alarms.watermark import RECENT, Backlog, Watermark
from tu_transforms.beam.elements import Work
from tu_transforms.connectors.source import parse_start
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.writer import FILE_RECORDS, is_full
from tu_transforms.records.batch import event_times
from tu_transforms.scoring.job import MonitorJob
from tu_transforms.storage import files, versions
from tu_transforms.timestamps import NO_TIME

if TYPE_CHECKING:
    from tu_transforms.connectors.kafka.topic import Topic

FORMAT_VERSION = 2

_RANGE = 2000
_FILE_SECONDS, _QUIET_FILE_SECONDS = 60, 10
_KEPT_PLANS = 3600
_PAUSE_SECONDS = 30


@dataclass(kw_only=True)
class Progress:
    """All that the next plan depends on."""

    plan: int = 0
    offsets: dict[str, int] = field(default_factory=dict)
    topic_id: str | None = None
    watermark: dict[str, Any] = field(default_factory=dict)
    closed: int | None = None
    planned_at: float = 0
    file: int = 0
    file_ranges: int = 0
    file_records: int = 0
    file_opened_at: float = 0
    file_added_at: float = 0
    written: int = 0
    """The files before this one are known to be written."""

    def dumps(self) -> str:
        """Return the text that a runner keeps in its checkpoints."""
        return versions.dumps(asdict(self), FORMAT_VERSION)

    @classmethod
    def loads(cls, text: str) -> "Progress":
        return cls(**versions.loads(text, "The job's saved progress", FORMAT_VERSION))


@dataclass(frozen=True)
class Plan:
    """Work, the files that it completes with their numbers of ranges, and the progress after it."""

    work: list[Work]
    complete: dict[str, int]
    after: Progress

    @classmethod
    def read(cls, path: str) -> "Plan":
        stored = versions.loads(files.read(path), path, FORMAT_VERSION)
        return cls([Work(**work) for work in stored["work"]], stored["complete"], Progress(**stored["after"]))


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
        files.write(path, versions.dumps(asdict(plan), FORMAT_VERSION).encode())
        topic.publish({int(number): offset for number, offset in plan.after.offsets.items()})
        if before.plan >= _KEPT_PLANS:
            files.remove(self.folder.plan(before.plan - _KEPT_PLANS))
        return plan

    def _make(self, topic: "Topic", state: Progress, now: float) -> Plan:
        policy, layout, ends = self.job.policy, self.job.scoring.layout, self._partition_ends(topic, state)
        # Time for which the job was down is not time for which the topic was idle.
        clocks: dict[str, Any] = {} if now - state.planned_at < _PAUSE_SECONDS else {"heard": {}, "all_idle_at": None}
        watermark = Watermark(policy, self.idle_after, state.watermark | clocks)
        waiting = {name: end for name, end in ends.items() if end > state.offsets[name]}
        paused = watermark.ahead(dict.fromkeys(waiting, Backlog.ORDERED))
        share = self._room(state) // max(len(waiting) - len(paused), 1)
        taken = {
            int(name): range(state.offsets[name], min(end, state.offsets[name] + max(share, RECENT)))
            for name, end in waiting.items()
            if share and name not in paused
        }
        for number, chunk in topic.read({number: offsets[-RECENT:] for number, offsets in taken.items()}, 5):
            times = event_times(layout.view(chunk), layout)[0]
            garbage, timed = np.isin(np.arange(len(chunk)), list(chunk.faults)), times != NO_TIME
            watermark.observe(str(number), times[timed & ~garbage], now)
            if (timed & garbage).any():
                watermark.observe_garbage(str(number), times[timed & garbage], now)

        plan = Plan([], {}, state)
        for number, offsets in taken.items():
            state.offsets[str(number)] = offsets.stop
            for start in offsets[::_RANGE]:
                _assign(
                    plan, Work(number, start, min(start + _RANGE, offsets.stop), _name(state.file), state.closed), now
                )
        if (
            is_full(age=now - state.file_opened_at, oldest=_FILE_SECONDS)
            or now - state.file_added_at >= _QUIET_FILE_SECONDS
        ):
            _complete(plan)
        backlog = {name: Backlog.ORDERED if end > state.offsets[name] else Backlog.NONE for name, end in ends.items()}
        if (mark := watermark.advance(backlog, now)) is not None:
            closed = policy.last_closed(mark)
            state.closed = closed if state.closed is None else max(closed, state.closed)
        state.watermark, state.plan, state.planned_at = watermark.to_json(clocks=True), state.plan + 1, now
        return plan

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
    state.file_opened_at, state.file_added_at = state.file_opened_at if state.file_ranges else now, now
    state.file_ranges += 1
    state.file_records += work.stop - work.start
    if is_full(records=state.file_records):
        _complete(plan)


def _complete(plan: Plan) -> None:
    state = plan.after
    if state.file_ranges:
        plan.complete[_name(state.file)] = state.file_ranges
        state.file, state.file_ranges, state.file_records = state.file + 1, 0, 0
