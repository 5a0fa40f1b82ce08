"""CSV and TSV files, as people and spreadsheets save them."""

import collections
import functools
import itertools
import logging
import posixpath
import re
from collections.abc import Iterator
from typing import IO

import ftfy
import numpy as np

from tu_transforms.records.chunk import Chunk, Fault, Faults, loose
from tu_transforms.records.formats import lines
from tu_transforms.records.formats.csv.header import SEPARATORS, column_names, find_header
from tu_transforms.records.formats.csv.number_style import NumberStyle
from tu_transforms.records.formats.csv.rows import parse_csv, split_fields
from tu_transforms.records.formats.lines import Record
from tu_transforms.records.limits import CHUNK_BYTES, rows_per_chunk

MAX_QUOTED_LINES = 1000
_HEAD_LINES = 100
_STATED_SEPARATOR = re.compile(rb'"?sep=([\t;,|:])"?[\t;,| ]*', re.IGNORECASE)
_TOTAL = re.compile(rb'"?(grand total|totals?|sum|summe|gesamt):?"?[\t;,|]', re.IGNORECASE)
_BLANK = re.compile(rb'(?:[ \t,;|\x00\x1a]|"")*+')


def read(file: IO[bytes], source: str, *, whole: bool = True, encoding: str | None = None) -> Iterator[Chunk]:
    """Read a header and its records. Titles, blank rows and repeats of the header are not records."""
    text = lines.as_text(file, encoding)
    is_unmarked = encoding is None and text.encoding == "utf-8"

    def from_the_top() -> Iterator[Record]:
        text.seek(0)
        found = lines.read_lines(text, whole=whole)
        return _in_utf8(found, source) if is_unmarked else found

    head = next(lines.runs(filter(_is_filled, from_the_top()), _HEAD_LINES), [])
    separators = SEPARATORS
    if head and (stated := _STATED_SEPARATOR.fullmatch(head[0].data)):
        separators = stated[1].decode()
        del head[0]
    if not head:
        return
    for separator in separators:
        head = list(_quoted_records(iter(head), separator))
    place, separator = find_header([line.data for line in head], source, separators)
    if head[place].problem:
        raise ValueError(f"its header is {head[place].problem}")
    rest = itertools.islice(from_the_top(), head[place].line - 1, None)
    records = filter(_is_filled, _quoted_records(rest, separator))
    header = next(records).data
    names = column_names(header, separator, source)
    position = 0
    style = None
    for run in lines.runs((record for record in records if record.data != header), rows_per_chunk(2 * len(names))):
        columns, faults = parse_csv(lines.usable(run), names, separator)
        style = style or NumberStyle.of(columns, separator)
        yield Chunk(
            source,
            columns,
            position + np.arange(len(run)),
            faults | _total_row(run, names[0]) | lines.problems(run),
            [record.data for record in run],
            has_schema=True,
            number_style=style,
            lines=[record.line for record in run],
        )
        position += len(run)


def _in_utf8(found: Iterator[Record], source: str) -> Iterator[Record]:
    """Read each line by itself as UTF-8 or Windows-1252, so that a stray byte cannot change what other lines say."""
    for line in found:
        if not (line.data.isascii() or line.problem):
            text, encoding = ftfy.guess_bytes(b"\n" + line.data)  # Within a file, no bytes are a byte order mark.
            line = Record(line.line, lines.as_bytes(text[1:]))
            if not encoding.startswith("utf-8"):
                _warn_of_guess(posixpath.dirname(source))
        yield line


@functools.lru_cache
def _warn_of_guess(folder: str) -> None:
    logging.getLogger(__name__).warning(
        "A file in %s has lines that are not in Unicode, which are read as Western European text. Their bytes do not "
        "show whether that is right. Give `encoding=cp1252` if it is, and otherwise the file's own, such as cp1250.",
        folder,
    )


def _total_row(run: list[Record], first_column: str) -> Faults:
    """Fault a spreadsheet's closing row of sums, known by its label in place of an id or beside an empty cell."""
    *others, last = (record.data for record in run)
    if not _TOTAL.match(last) or any(map(_TOTAL.match, others)):
        return {}
    if loose(first_column) != "id" and not re.search(rb"([\t;,|])\1", last):
        return {}
    return {len(others): Fault("malformed", "a row of totals, not a record")}


def _is_filled(record: Record) -> bool:
    return bool(record.problem) or not _BLANK.fullmatch(record.data)


def _quoted_records(records: Iterator[Record], separator: str) -> Iterator[Record]:
    """Join the lines of a quoted field. A quote that never closes spoils its own line and no other."""
    ahead: collections.deque[Record] = collections.deque()
    while (record := ahead.popleft() if ahead else next(records, None)) is not None:
        if record.data.count(b'"') % 2 and not record.problem and not _is_record(record.data, separator):
            more = _until_closed(ahead, records)
            if _is_record(joined := b"\n".join(line.data for line in [record, *more]), separator):
                record = Record(record.line, joined)
                for _ in more:
                    ahead.popleft()
        yield record


def _until_closed(ahead: collections.deque[Record], records: Iterator[Record]) -> list[Record]:
    """Return the next lines up to one that closes a quote, or none. They stay in `ahead`."""
    size = 0
    for count in range(MAX_QUOTED_LINES):
        if count == len(ahead):
            if (line := next(records, None)) is None:
                break
            ahead.append(line)
        if ahead[count].problem or (size := size + len(ahead[count].data)) > CHUNK_BYTES:
            break
        if ahead[count].data.count(b'"') % 2:
            return list(itertools.islice(ahead, count + 1))
    return []


def _is_record(text: bytes, separator: str) -> bool:
    try:
        return bool(split_fields(text, separator))
    except ValueError:
        return False
