"""Pub/Sub in, through the runner's own source, whose watermark follows the messages' times."""

import random
import time
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from tu_transforms.beam.score import ScoreBatches
from tu_transforms.beam.streaming.elements import FileEnd, Piece, Tick
from tu_transforms.beam.windows import last_instant
from tu_transforms.detect.settings import AlarmSettings
from tu_transforms.detect.windowing import SECOND
from tu_transforms.io import addresses, versions
from tu_transforms.io.outputs import FILE_RECORDS
from tu_transforms.io.readers import CHUNK_BYTES, CHUNK_ROWS
from tu_transforms.records.chunk import NO_POSITION
from tu_transforms.records.messages import messages_chunk
from tu_transforms.scoring.job import JudgingJob
from tu_transforms.scoring.scored import ScoredBatch

_FILE_TIME = 300 * SECOND
_GATE_VERSION = 1


def read_pubsub(address: addresses.PubSubAddress, id_attribute: str | None, time_attribute: str | None) -> Any:
    """Return the transform that reads a topic's or a subscription's messages, as bytes."""
    addresses.extra("google.pubsub_v1", "gcp")
    place = {address.collection.removesuffix("s"): address.path}
    return beam.io.ReadFromPubSub(**place, id_label=id_attribute, timestamp_attribute=time_attribute)


class ScoreMessages(beam.PTransform):
    """Scores an unbounded PCollection of bytes, as Piece, FileEnd and Tick."""

    def __init__(self, source: str, job: JudgingJob, shards: int) -> None:
        super().__init__()
        self._source, self._job, self._shards = source, job, shards

    def expand(self, messages: beam.PCollection) -> beam.PCollection:
        return (
            messages
            | "Batch" >> beam.ParDo(_BatchFn(self._source))
            | "Score" >> ScoreBatches(self._job.scoring)
            | "Shard" >> beam.Map(_shard, self._shards).with_output_types(tuple[int, Any])
            | "Gate" >> beam.ParDo(_GateFn(self._job.settings))
        )


def _shard(batch: Any, shards: int) -> tuple[int, Any]:
    return random.randrange(shards), batch


class _BatchFn(beam.DoFn):
    def __init__(self, source: str) -> None:
        self._source = source

    def start_bundle(self) -> None:
        self._values: list[bytes] = []
        self._stamps: list[Timestamp] = []
        self._size = 0

    def process(self, value: bytes, stamp: Timestamp = beam.DoFn.TimestampParam) -> Iterator[Any]:
        self._values.append(value)
        self._stamps.append(stamp)
        self._size += len(value)
        if len(self._values) >= CHUNK_ROWS or self._size >= CHUNK_BYTES:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        values, stamps = self._values, self._stamps
        self.start_bundle()
        if values:
            times = [stamp.micros for stamp in stamps]
            chunk = messages_chunk(self._source, values, np.full(len(values), NO_POSITION), times)
            yield GlobalWindows.windowed_value(chunk, min(stamps))


class _GateFn(beam.DoFn):
    """Marks late records, which Beam would drop unseen, and names the files.

    A timer is always set for the next window's close. It holds this step's watermark there, so a record that passes
    as on time cannot become late further on.
    """

    STATE = userstate.ReadModifyWriteStateSpec("gate", beam.coders.StrUtf8Coder())
    CLOSE = userstate.TimerSpec("close", TimeDomain.WATERMARK)

    def __init__(self, settings: AlarmSettings) -> None:
        self._settings = settings

    def process(
        self,
        keyed: tuple[int, Any],
        stamp: Timestamp = beam.DoFn.TimestampParam,
        stored: Any = beam.DoFn.StateParam(STATE),
        close: Any = beam.DoFn.TimerParam(CLOSE),
    ) -> Iterator[Any]:
        batch: ScoredBatch = keyed[1]
        if not (state := _gate_state(stored)):
            state = {"closed": self._settings.last_closed(stamp.micros), "file": 0, "pieces": 0, "records": 0}
            # The time makes the names of a new job's files differ from those of a drained one.
            state["prefix"] = f"{stamp.micros // SECOND}-{keyed[0]:03d}"
            close.set(last_instant(self._settings, state["closed"] + 1))
        yield Piece(_file(state), [batch.late_after(state["closed"], self._settings.windowing)])
        state["since"] = state["since"] if state["pieces"] else state["closed"]
        state["pieces"] += 1
        state["records"] += len(batch.rows)
        if state["records"] >= FILE_RECORDS or state.get("draining"):
            yield _end_file(state)
        stored.write(versions.dumps(state, _GATE_VERSION))

    @userstate.on_timer(CLOSE)
    def on_close(
        self, stored: Any = beam.DoFn.StateParam(STATE), close: Any = beam.DoFn.TimerParam(CLOSE)
    ) -> Iterator[Any]:
        state = _gate_state(stored)
        state["closed"] += 1
        # Only the end of the stream takes the watermark past the present. That is no silence, and ends the timers.
        state["draining"] = self._settings.closes_at(state["closed"]) > (time.time() + 1) * SECOND
        if not state["draining"]:
            yield Tick(state["closed"])
            close.set(last_instant(self._settings, state["closed"] + 1))
        age = (state["closed"] - state["since"]) * self._settings.windowing.size
        if state["pieces"] and (state["draining"] or age >= _FILE_TIME):
            yield _end_file(state)
        stored.write(versions.dumps(state, _GATE_VERSION))


def _gate_state(stored: Any) -> dict[str, Any]:
    return versions.loads(stored.read() or "{}", "The job's saved gate", _GATE_VERSION)


def _file(state: dict[str, Any]) -> str:
    return f"{state['prefix']}-{state['file']:09d}"


def _end_file(state: dict[str, Any]) -> FileEnd:
    end = FileEnd(_file(state), state["pieces"])
    state.update(file=state["file"] + 1, pieces=0, records=0)
    return end
