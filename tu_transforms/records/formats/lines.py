"""The lines of a text file, in UTF-8 and of bounded length."""

import codecs
import contextlib
import io
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from tu_transforms.records.chunk import Fault, Faults
from tu_transforms.records.limits import CHUNK_BYTES, CHUNK_ROWS, KEPT_BYTES, MAX_RECORD_BYTES, oversized

_HEAD_BYTES = 1 << 20


class Unfinished(Exception):
    """A file that may still grow ends in the middle of a record. The records before that one have been read."""


class Record(NamedTuple):
    """A record's bytes and the line it begins on. A `problem` says why it is not worth parsing."""

    line: int
    data: bytes
    problem: str | None = None


def as_text(file: IO[bytes], encoding: str) -> IO[str]:
    """Return a file as text with any kind of line ending. Bytes that are not UTF-8 survive, to fault their row."""
    return io.TextIOWrapper(
        file, encoding, "surrogateescape" if codecs.lookup(encoding).name.startswith("utf-8") else "replace"
    )


def head(file: IO[bytes]) -> bytes:
    """Return about the first megabyte of a file, cut at the end of a character, and go back to its start."""
    start = b""
    with contextlib.suppress(EOFError):  # A .gz that is cut off fails again, once its sound records have been read.
        while len(start) < _HEAD_BYTES and (piece := file.read(_HEAD_BYTES // 64)):
            start += piece
    file.seek(0)
    return start[: next((end for end in range(len(start) // 2 * 2, 0, -2) if start[end - 1] < 0x80), 0)]


def as_bytes(text: str) -> bytes:
    """Return text from `as_text` in UTF-8."""
    return text.encode(errors="surrogateescape")


def read_lines(text: IO[str]) -> Iterator[tuple[int, bytes, str | None]]:
    """Yield the fields of a Record for every line. Of an oversized one only the start is kept."""
    number = 0
    while line := text.readline(MAX_RECORD_BYTES + 1):
        number += 1
        if len(line) <= MAX_RECORD_BYTES:
            yield number, line.removeprefix("\ufeff").encode(errors="surrogateescape"), None
            continue
        start, size = as_bytes(line[:KEPT_BYTES]), len(line)
        while line and not line.endswith("\n"):
            line = text.readline(1 << 20)
            size += len(line)
        yield number, start + line[-1:].encode(), oversized(size)


def ended(lines: Iterable[tuple[int, bytes, str | None]], *, whole: bool) -> Iterator[Record]:
    """Take the endings off lines. A last line without one counts only if the file is `whole`."""
    for number, data, problem in lines:
        if not whole and not data.endswith(b"\n"):
            raise Unfinished(f"line {number} has no end")
        yield Record(number, data.removesuffix(b"\n"), problem)


def runs(records: Iterable[Record], most: int = CHUNK_ROWS) -> Iterator[list[Record]]:
    """Group records into chunks. Those before an unfinished or damaged one are still given."""
    run: list[Record] = []
    size = 0
    try:
        for record in records:
            run.append(record)
            size += len(record.data)
            if len(run) == most or size >= CHUNK_BYTES:
                yield run
                run, size = [], 0
    except Exception:
        if run:
            yield run
        raise
    if run:
        yield run


def usable(run: Iterable[Record]) -> list[bytes]:
    """Return what to parse of each record."""
    return [b"" if record.problem else record.data for record in run]


def problems(run: Iterable[Record]) -> Faults:
    """Return the faults of the records that are not worth parsing."""
    return {row: Fault("malformed", record.problem) for row, record in enumerate(run) if record.problem}
