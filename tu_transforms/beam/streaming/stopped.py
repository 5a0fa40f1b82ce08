"""The state of a streaming job that has stopped, from its output alone.

It needs no savepoint, so it also serves after a cancel, for another model, and across runners whose savepoints do not
fit each other.
"""

import dataclasses
import datetime
import json
import time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tu_transforms.alarms import events
from tu_transforms.alarms.alerts import remembered
from tu_transforms.alarms.misdated import is_future
from tu_transforms.alarms.segment import SegmentAlarms
from tu_transforms.alarms.state import MonitorState
from tu_transforms.beam.streaming.planner import Plan
from tu_transforms.connectors import addresses
from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.scoring.replay import Replay
from tu_transforms.storage import files
from tu_transforms.timestamps import EPOCH

_QUIET_SECONDS = 4  # A running job makes a plan every second.
_EMPTY_FILES = 100  # The search for the records of open windows ends after so many files without any.
_MICROSECOND = datetime.timedelta(microseconds=1)


def state_of(folder: OutputFolder, state: RunState) -> RunState:
    """Return a job's saved settings, with its alarms and with the offsets at which the next monitor starts."""
    last = folder.last_plan()
    if last is not None:
        time.sleep(
            min(max(Plan.read(folder.plan(last)).after.planned_at + _QUIET_SECONDS - time.time(), 0), _QUIET_SECONDS)
        )
        if folder.last_plan() != last:
            raise StorageError(f"The job that writes to {folder.path} is still running. Stop it first.")
    windowing, judged = Windowing.parse(state.run.window), folder.read_judged()
    monitor = MonitorState.from_json(judged) if judged else _from_rows(folder, windowing)
    if last is None:
        return dataclasses.replace(state, monitor=monitor)
    progress, key = Plan.read(folder.plan(last)).after, addresses.source_key(addresses.parse(state.run.inputs[0]))
    earlier = Replay(**state.replay) if state.replay else Replay(None, {}, [])
    begun = {name: max(progress.offsets.get(name, 0), earlier.begun.get(name, 0)) for name in progress.offsets}
    replay = Replay(monitor.closed, begun, _unwritten(folder, last, earlier, progress.offsets))
    starts = [*((str(work[0]), work[1]) for work in replay.unwritten), *_open_since(folder, monitor.closed, windowing)]
    if state.replay and monitor.closed == earlier.judged:  # It stopped before it had judged what it took over.
        starts += state.sources[key]["offsets"].items()
    offsets = {
        name: min([at, *(start for other, start in starts if other == name)]) for name, at in progress.offsets.items()
    }
    positions = {"source": key, "since": None, "offsets": offsets, "topic_id": progress.topic_id}
    return dataclasses.replace(state, monitor=monitor, sources={key: positions}, replay=dataclasses.asdict(replay))


def _unwritten(folder: OutputFolder, last: int, earlier: Replay, reached: dict[str, int]) -> list[list[Any]]:
    """Return the ranges of the last plans whose file of scores never appeared."""
    written, ranges = Plan.read(folder.plan(last)).after.written, list[list[Any]]()
    exists: dict[str, bool] = {}
    for number in range(last, -1, -1):
        if not files.exists(folder.plan(number)) or (plan := Plan.read(folder.plan(number))).after.file < written:
            break
        for work in plan.work:
            if work.file not in exists:
                exists[work.file] = files.exists(folder.named("scores", work.file))
            ranges += [] if exists[work.file] else [[work.partition, work.start, work.stop, work.closed]]
    # Of what this job itself took over, only that was its to write which the job before it had not written.
    left: list[list[Any]] = [
        *ranges,
        *([int(name), at, earlier.begun.get(name, 0), None] for name, at in reached.items()),
    ]
    own = [[n, max(start, earlier.begun.get(str(n), 0)), stop, closed] for n, start, stop, closed in ranges]
    for number, start, stop, closed in earlier.unwritten:
        own += [[number, max(start, first), min(stop, end), closed] for n, first, end, _ in left if n == number]
    return [work for work in own if work[1] < work[2]]


def _open_since(folder: OutputFolder, judged: int | None, windowing: Windowing) -> list[tuple[str, int]]:
    """Return partitions with offsets, the lowest of which are where the written records of open windows begin."""
    found, without = list[tuple[str, int]](), 0
    border = -(2**62) if judged is None else windowing.end(judged)
    for entry in reversed(files.match(files.join(folder.path, "scores"))):
        table = pq.read_table(pa.BufferReader(files.read(entry.path)), columns=["source", "position", "timestamp"])
        table = table.filter(pc.greater_equal(table["timestamp"].cast(pa.int64()), border))
        lowest = table.group_by("source").aggregate([("position", "min")]).to_pylist()
        places = [(row["source"], row["position_min"]) for row in lowest]
        if files.exists(rejected := folder.named("rejected", entry.path.rpartition("/part-")[2].partition(".")[0])):
            rows = map(json.loads, files.read(rejected).splitlines())
            places += [
                (r["source"], r["position"]) for r in rows if r["timestamp"] and _micros(r["timestamp"]) >= border
            ]
        found += [(source.rpartition("/")[2], position) for source, position in places]
        if (without := 0 if places else without + 1) == _EMPTY_FILES:
            break
    return found


def _from_rows(folder: OutputFolder, windowing: Windowing) -> MonitorState:
    """Rebuild the alarms of a job of release 0.1.0, which kept them only in its runner."""
    state = MonitorState()
    rows = (row for row in folder.rows("windows") if row["segment"] is None)
    sizes = {_micros(row["start"]) // windowing.size: row["count"] + row["invalid"] for row in rows}
    # A window of a few wrongly dated records may lie far ahead of the others.
    if past := [index for index in sorted(sizes) if not is_future(windowing, index)][-10:] or sorted(sizes)[-10:]:
        state.closed = state.silence.last = past[-1]
        state.silence.rate, state.silence.seen = sum(sizes[index] for index in past) / len(past), sum(sizes.values())
    for alert in folder.rows("alerts"):
        kind, segment = alert["data"]["kind"], alert["data"]["segment"]
        firing = remembered(alert) if alert["type"] == events.FIRING else None
        if (kind, segment) == ("silence", None):
            state.silence.firing = firing
        else:
            state.segments.setdefault(segment, SegmentAlarms(state.closed or 0)).alarms[kind].firing = firing
    return state


def _micros(text: str) -> int:
    return (datetime.datetime.fromisoformat(text) - EPOCH) // _MICROSECOND
