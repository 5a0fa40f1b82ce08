"""The records that a program hands to a monitor, as one more source of chunks."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tu_transforms.alarms.watermark import Backlog, Watermark
from tu_transforms.connectors.source import Poll
from tu_transforms.drift.summariser import UNSCORED
from tu_transforms.errors import InputError
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk, Fault
from tu_transforms.records.memory import as_chunk
from tu_transforms.runs.pairs import Pair
from tu_transforms.scorer import Scorer
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.settings import ColumnSettings
from tu_transforms.timestamps import DAY, NO_TIME, SECOND

SOURCE = "input"


class Intake:
    """Numbers the records of all calls, and knows which calls are under way. One thread at a time uses it."""

    def __init__(self, position: int = 0, is_live: bool = False) -> None:
        self.position = position
        self._is_live = is_live
        """Whether the records are of the present. The clock says nothing about a replay of older ones."""
        self._calls: dict[object, float] = {}
        """For each call that is under way, where the watermark stood when it began."""
        self._heard_at = -math.inf

    def admit(self, chunk: Chunk, pair: Pair, watermark: Watermark, now: float) -> tuple[Chunk, object]:
        """Begin a call. Return its records with their positions, and the ticket to `finish` it with."""
        chunk = dataclasses.replace(chunk, positions=chunk.positions + self.position)
        if not watermark.has_own_times:
            chunk = _stamped(chunk, pair, now)
        self.position = int(chunk.positions[-1]) + 1 if len(chunk) else self.position
        ticket = object()
        self._calls[ticket] = -math.inf if watermark.time is None else watermark.time
        return chunk, ticket

    def finish(self, ticket: object, batches: list[ScoredBatch], now: float) -> None:
        del self._calls[ticket]
        if batches:
            self._heard_at = now
            times = batches[-1].times[batches[-1].times != NO_TIME]
            if len(times):
                self._is_live = bool((np.abs(times - now * SECOND) < DAY).any())

    def is_busy(self, now: float, seconds: float) -> bool:
        """Say whether a call is under way, or brought records in the last seconds."""
        return bool(self._calls) or now - self._heard_at < seconds

    def poll(self) -> Poll:
        return Poll([], {SOURCE: Backlog.NONE if self._is_live else Backlog.ORDERED})

    def limit(self) -> float:
        """Return the time past which no window may close, so that one thread never makes another's records late."""
        return min(self._calls.values(), default=math.inf)

    def to_json(self) -> dict[str, Any]:
        return {"position": self.position, "is_live": self._is_live}


def in_order(batches: list[ScoredBatch], scorer: Scorer) -> tuple[pa.Table, list[dict[str, Any]], np.ndarray]:
    """Return the scores and the rejected rows of one call, and the model's output for each of its records."""
    tables = [batch.scores for batch in batches] or [scorer.schema.empty_table()]
    scores = pa.concat_tables(tables, promote_options="permissive")
    rejected = [dict(row) for batch in batches for row in batch.rejected]
    if len(batches) > 1:  # Around a change of model, two pairs have shared the records.
        scores = scores.sort_by("position")
        rejected.sort(key=lambda row: row["position"])
    first = min((batch.ordinals[0] for batch in batches), default=0)
    outputs = np.full((sum(len(batch.rows) for batch in batches), scorer.model.output_width), np.nan, np.float32)
    for batch in batches:
        if "outputs" in batch.measures and batch.measures["outputs"].shape[1] == outputs.shape[1]:
            rows = batch.ordinals[batch.rows >= 0] - first
            outputs[rows] = batch.measures["outputs"]
            if UNSCORED in batch.measures:
                outputs[rows[batch.measures[UNSCORED]]] = np.nan
    return scores, rejected, outputs


def chunk_of(records: Any, pair: Pair) -> Chunk:
    """Return records as a chunk. Those of a table that lacks a column are all invalid, with the table's fault."""
    specs = pair.scorer.model.inputs
    chunk = pair.unpack(as_chunk(records, specs[0].name))
    if chunk.has_schema:
        try:
            decode(chunk.between(0, 1), specs, pair.scorer.completed(pair.config.reading.layout))
        except InputError as error:
            faults = dict.fromkeys(range(len(chunk)), Fault("missing", str(error)))
            chunk = dataclasses.replace(chunk, faults=faults)
    return dataclasses.replace(chunk, has_schema=False)


def _stamped(chunk: Chunk, pair: Pair, now: float) -> Chunk:
    """Give records the time of their arrival, unless a time column was named or they seem to have one."""
    layout = pair.config.reading.layout
    if layout.time_column != ColumnSettings.time_column or layout.view(chunk).find(layout.time_column) is not None:
        return chunk
    if _holds_times(chunk.columns):
        return chunk
    return dataclasses.replace(chunk, message_times=np.full(len(chunk), int(now * SECOND)))


def _holds_times(columns: Mapping[str, Any]) -> bool:
    for column in columns.values():
        if isinstance(column, pa.Array) and pa.types.is_temporal(column.type):
            return True
        if isinstance(column, np.ndarray) and column.dtype.kind == "M":
            return True
    return False
