"""Records that are read one after another, such as the lines of a text file, and the chunks that they make."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np

from tu_transforms.records.chunk import Chunk, Column, Fault, Faults
from tu_transforms.records.limits import CHUNK_BYTES, CHUNK_ROWS, KEPT_BYTES, MAX_RECORD_BYTES, oversized


class Unfinished(Exception):
    """A file that may still grow ends in the middle of a record. The records before that one have been read."""


class Record(NamedTuple):
    """A record's bytes and the line it begins on. A `problem` says why it is not worth parsing."""

    line: int
    data: bytes
    problem: str | None = None


def as_text(file: IO[bytes], encoding: str | None) -> io.TextIOWrapper:
    """Return a file as text with any kind of line ending. Bytes that do not decode survive, and spoil no other line."""
    encoding = encoding or json.detect_encoding(file.read(4))
    file.seek(0)
    is_wide = len("\n".encode(encoding).removeprefix("".encode(encoding))) > 1  # Python cannot escape such bytes.
    return io.TextIOWrapper(file, encoding, "replace" if is_wide else "surrogateescape")


def as_bytes(text: str) -> bytes:
    """Return text from `as_text` in UTF-8."""
    return text.encode(errors="surrogateescape")


def read_lines(text: IO[str], *, whole: bool) -> Iterator[Record]:
    """Yield every line without its ending. A last line that has none counts only if the file is `whole`."""
    number = 0
    while line := text.readline(MAX_RECORD_BYTES + 1):
        number += 1
        if len(line) <= MAX_RECORD_BYTES:
            record = Record(number, as_bytes(line.removeprefix("\ufeff").removesuffix("\n")))
        else:
            start = as_bytes(line[:KEPT_BYTES])
            size = len(line)
            while line and not line.endswith("\n"):
                line = text.readline(1 << 20)
                size += len(line)
            record = Record(number, start, oversized(size))
        if not whole and not line.endswith("\n"):
            raise Unfinished(f"line {number} has no end")
        yield record


def runs(records: Iterable[Record], most: int) -> Iterator[list[Record]]:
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


def chunks(
    source: str,
    records: Iterable[Record],
    parse: Callable[[list[bytes]], tuple[dict[str, Column], Faults]],
    most: int = CHUNK_ROWS,
) -> Iterator[Chunk]:
    """Yield records as chunks. One with a problem is parsed as empty, and has that problem as its fault."""
    position = 0
    for run in runs(records, most):
        columns, faults = parse([b"" if record.problem else record.data for record in run])
        faults |= {row: Fault("malformed", record.problem) for row, record in enumerate(run) if record.problem}
        raw = [record.data for record in run]
        yield Chunk(source, columns, position + np.arange(len(run)), faults, raw, lines=[record.line for record in run])
        position += len(run)
