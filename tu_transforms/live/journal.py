"""The output files of a running monitor, committed together with its state.

A commit stages the new version of each stream's newest file, replaces the state, and then moves the staged files
into place. The state names those moves, so a restart finishes them or, if the state was not replaced, drops the staged
files. Readers only ever see whole files, and each record in one of them.
"""

import time
import uuid
from typing import Any

import pyarrow as pa

from tu_transforms.io import files, scores
from tu_transforms.io.outputs import STREAMS, OutputFolder, json_lines

# A file is rewritten at each commit until it is this large or this old: about a thousand files a week per stream.
_FULL_BYTES = 16 << 20
_FULL_SECONDS = 600


class _Stream:
    """The content of a stream's newest file."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.pieces: list[Any] = []
        self.changed = number == 0  # Readers should find every stream from the start.
        self.size = 0
        self.since = 0.0

    def add(self, piece: pa.Table | bytes) -> None:
        if len(piece):
            self.since = self.since if self.pieces else time.monotonic()
            self.pieces.append(piece)
            self.size += len(piece) if isinstance(piece, bytes) else piece.nbytes
            self.changed = True

    @property
    def is_full(self) -> bool:
        return bool(self.pieces) and (self.size >= _FULL_BYTES or time.monotonic() - self.since >= _FULL_SECONDS)


class Journal:
    """Gathers outputs, and commits them."""

    def __init__(self, folder: OutputFolder, schema: pa.Schema, stored: dict[str, Any] | None) -> None:
        self._folder, self._schema = folder, schema
        stored = stored or {}
        self._move(stored.get("moves", []))
        folder.drop_staged()
        self._streams = {name: _Stream(stored.get("next_files", {}).get(name, 0)) for name in STREAMS}

    def add_scores(self, table: pa.Table) -> None:
        """Add rows to `scores`."""
        self._streams["scores"].add(table)

    def add_rows(self, stream: str, rows: list[dict[str, Any]]) -> None:
        """Add rows to one of the JSON Lines streams."""
        self._streams[stream].add(json_lines(rows))

    @property
    def changed(self) -> bool:
        """Whether anything waits to be committed."""
        return any(stream.changed for stream in self._streams.values())

    def commit(self, state: dict[str, Any]) -> None:
        """Make the outputs so far, and the state that accounts for them, durable as one."""
        moves = []
        for name, stream in self._streams.items():
            if stream.changed:
                moves.append([staged := uuid.uuid4().hex, name, stream.number])
                files.write(self._folder.staged(staged), self._content(name, stream))
        # A restart begins new files, and so never has to read the old ones.
        next_files = {name: stream.number + bool(stream.pieces) for name, stream in self._streams.items()}
        self._folder.write_state(state | {"moves": moves, "next_files": next_files})
        self._move(moves)
        for name, stream in self._streams.items():
            stream.changed = False
            if stream.is_full:
                self._streams[name] = _Stream(stream.number + 1)

    def _content(self, name: str, stream: _Stream) -> bytes:
        if name != "scores":
            return b"".join(stream.pieces)
        if not stream.pieces:
            return scores.to_parquet(self._schema.empty_table())
        stream.pieces = [pa.concat_tables(stream.pieces).combine_chunks()]
        return scores.to_parquet(stream.pieces[0])

    def _move(self, moves: list[list[Any]]) -> None:
        for staged, name, number in moves:
            if files.exists(self._folder.staged(staged)):
                files.move(self._folder.staged(staged), self._folder.file(name, number))
