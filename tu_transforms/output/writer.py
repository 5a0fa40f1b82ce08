"""The files of the four output streams, for every way of running."""

import dataclasses
import math
import time
import uuid
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tu_transforms.alarms.rows import Row
from tu_transforms.output.folder import LABELS, STREAMS, SUFFIXES, OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.scoring import scores
from tu_transforms.settings import as_flags
from tu_transforms.storage import files
from tu_transforms.storage.versions import json_lines

FILE_RECORDS = 50_000
_FILE_BYTES = 16 << 20
# On one machine the newest file is rewritten at each commit, so it can stay open long and readers still see all.
_REWRITTEN_SECONDS = 600


def is_full(*, size: int = 0, records: int = 0, age: float = 0, oldest: float = math.inf) -> bool:
    """Say whether a file should end, by what is known of it: its bytes, its records, or its age in seconds."""
    return size >= _FILE_BYTES or records >= FILE_RECORDS or age >= oldest


def rejected_lines(rows: list[Row]) -> bytes:
    """Return rows of `rejected`. Only the command writes them, so their reasons name its flags."""
    return json_lines(row | {"reason": as_flags(row["reason"])} for row in rows)


class OutputFile:
    """The content of one file of a stream, as it grows."""

    def __init__(self, stream: str, schema: pa.Schema | None = None) -> None:
        """A file of scores that may stay empty needs their `schema`."""
        self.stream, self._empty = stream, None if schema is None else schema.empty_table()
        self._pieces: list[Any] = []
        self.size = 0

    def add(self, piece: pa.Table | list[Row] | bytes) -> None:
        """Add a table of scores, rows of another stream, or the content of a smaller file."""
        if not len(piece):
            return
        if isinstance(piece, list):
            piece = rejected_lines(piece) if self.stream == "rejected" else json_lines(piece)
        elif isinstance(piece, bytes) and self.stream == "scores":
            piece = pq.ParquetFile(pa.BufferReader(piece)).read()
        self._pieces.append(piece)
        self.size += len(piece) if isinstance(piece, bytes) else piece.nbytes

    def content(self) -> bytes:
        if self.stream not in ("scores", LABELS):
            return b"".join(self._pieces)
        # Around a change of model, the pieces have different layers.
        self._pieces = [pa.concat_tables(self._pieces or [self._empty], promote_options="permissive").combine_chunks()]
        return scores.to_parquet(self._pieces[0])

    def stage(self, folder: OutputFolder, name: str | None = None) -> str:
        """Write the file where readers do not look, and return its name there."""
        files.write(folder.staged(name := name or uuid.uuid4().hex), self.content())
        return name


class Journal:
    """The newest file of each stream of a following run, committed together with its state."""

    def __init__(self, folder: OutputFolder, state: RunState, schema: pa.Schema) -> None:
        folder.recover(state)
        self._folder = folder
        self._schema = schema
        self._files = {stream: OutputFile(stream, schema) for stream in SUFFIXES}
        self._numbers = dict.fromkeys(SUFFIXES, 0) | state.next_files
        self._opened_at: dict[str, float] = {}
        # Readers find every stream at once.
        self._changed = {stream for stream in STREAMS if not self._numbers[stream]}

    def add(self, stream: str, piece: pa.Table | list[Row]) -> None:
        if len(piece):
            self._files[stream].add(piece)
            self._opened_at.setdefault(stream, time.monotonic())
            self._changed.add(stream)

    def begin_anew(self) -> None:
        """Give each stream a new file, since the earlier ones are gone."""
        for stream in self._opened_at:
            self._numbers[stream] += 1
        self._files = {stream: OutputFile(stream, self._schema) for stream in SUFFIXES}
        self._opened_at = {}
        self._changed = set(STREAMS)

    def commit(self, state: RunState) -> None:
        """Make the outputs so far, and the state that accounts for them, durable as one."""
        moves = [[self._files[name].stage(self._folder), name, self._numbers[name]] for name in sorted(self._changed)]
        # A restart begins new files, and so never has to read the old ones.
        next_files = {stream: number + (stream in self._opened_at) for stream, number in self._numbers.items()}
        self._folder.commit(dataclasses.replace(state, moves=moves, next_files=next_files))
        self._changed.clear()
        oldest = _REWRITTEN_SECONDS if files.is_local(self._folder.path) else 0  # A bucket may bill every version.
        for stream, opened_at in list(self._opened_at.items()):
            if is_full(size=self._files[stream].size, age=time.monotonic() - opened_at, oldest=oldest):
                self._files[stream] = OutputFile(stream)
                self._numbers[stream] += 1
                del self._opened_at[stream]
