"""JSON Lines and CSV files."""

import codecs
import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO

import numpy as np

from tu_transforms.errors import InputError
from tu_transforms.io.readers import CHUNK_BYTES, CHUNK_ROWS
from tu_transforms.records.chunk import Chunk, Column, Faults
from tu_transforms.records.csv_rows import parse_csv, split_fields
from tu_transforms.records.json_rows import parse_json
from tu_transforms.records.layout import listing

_MAX_QUOTED_LINES = 100

_Parser = Callable[[Sequence[bytes]], tuple[dict[str, Column], Faults]]


def read_jsonl(file: IO[bytes], source: str) -> Iterator[Chunk]:
    """Read one JSON object a line. Blank lines are not records."""
    return _chunks(filter(None, map(bytes.strip, _lines(file))), parse_json, source, has_schema=False)


def read_csv(file: IO[bytes], source: str) -> Iterator[Chunk]:
    """Read a header and its records. Blank rows are not records."""
    separator = ","
    records = (record for record in _quoted_records(_lines(file), separator) if record.strip(b" \t,"))
    if (first := next(records, None)) is None:
        return
    header = [name.strip() for name in split_fields(first, separator)]
    if twice := [name for name, count in collections.Counter(header).items() if name and count > 1]:
        raise InputError(f"The header of {source} has {listing(twice)} more than once. Give each column its own name.")
    yield from _chunks(records, lambda lines: parse_csv(lines, header, separator), source, has_schema=True)


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    for number, line in enumerate(file):
        yield (line if number else line.removeprefix(codecs.BOM_UTF8)).rstrip(b"\r\n")


def _quoted_records(lines: Iterator[bytes], separator: str) -> Iterator[bytes]:
    """Join the lines of a quoted field. A quote that never closes spoils its own line and no other."""
    ahead: collections.deque[bytes] = collections.deque()
    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        if line.count(b'"') % 2 and not _is_record(line, separator):
            ahead.extend(itertools.islice(lines, _MAX_QUOTED_LINES - len(ahead)))
            more = next((count for count, other in enumerate(ahead, 1) if other.count(b'"') % 2), 0)
            if _is_record(joined := b"\n".join([line, *itertools.islice(ahead, more)]), separator):
                line = joined
                for _ in range(more):
                    ahead.popleft()
        yield line


def _is_record(text: bytes, separator: str) -> bool:
    try:
        return bool(split_fields(text, separator))
    except ValueError:
        return False


def _chunks(records: Iterable[bytes], parse: _Parser, source: str, *, has_schema: bool) -> Iterator[Chunk]:
    position = 0
    for lines in _runs(records):
        columns, faults = parse(lines)
        yield Chunk(source, columns, position + np.arange(len(lines)), faults, lines, has_schema=has_schema)
        position += len(lines)


def _runs(records: Iterable[bytes]) -> Iterator[list[bytes]]:
    run, size = [], 0
    for record in records:
        run.append(record)
        size += len(record)
        if len(run) == CHUNK_ROWS or size >= CHUNK_BYTES:
            yield run
            run, size = [], 0
    if run:
        yield run
