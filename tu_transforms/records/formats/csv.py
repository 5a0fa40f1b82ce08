"""CSV and TSV files, as people and spreadsheets save them. Cells are read as text, so `007` stays `007`."""

import collections
import functools
import io
import itertools
import logging
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO

import ftfy
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tu_transforms.errors import InputError
from tu_transforms.records.chunk import Chunk, Column, Fault, Faults, arrow_columns, distinct, loose
from tu_transforms.records.formats import lines
from tu_transforms.records.formats.lines import Record
from tu_transforms.records.layout import listing
from tu_transforms.records.limits import CHUNK_BYTES, MAX_COLUMNS, rows_per_chunk
from tu_transforms.records.number_style import NumberStyle

MAX_QUOTED_LINES = 1000
_HEAD_LINES = 100
_STATED_SEPARATOR = re.compile(rb'"?sep=([\t;,|:])"?[\t;,| ]*', re.IGNORECASE)
_TOTAL = re.compile(rb'"?(grand total|totals?|sum|summe|gesamt):?"?[\t;,|]', re.IGNORECASE)
_BLANK = re.compile(rb'(?:[ \t,;|\x00\x1a]|"")*+')
_SEPARATORS = "\t;,|"
"""In order of preference: a decimal comma can split rows as evenly as the true separator does."""

_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*+([eE][+-]?\d+)?")
_UNNAMED = "Unnamed: "
"""How the name of a column without one begins, as in pandas."""


def read(file: IO[bytes], source: str, *, whole: bool = True, encoding: str | None = None) -> Iterator[Chunk]:
    """Read a header and its records. Titles, blank rows and repeats of the header are not records."""
    text = lines.as_text(file, encoding)
    is_unmarked = encoding is None and text.encoding == "utf-8"

    def from_the_top() -> Iterator[Record]:
        text.seek(0)
        found = lines.read_lines(text, whole=whole)
        return _in_utf8(found, source) if is_unmarked else found

    head = next(lines.runs(filter(_is_filled, from_the_top()), _HEAD_LINES), [])
    separators = _SEPARATORS
    if head and (stated := _STATED_SEPARATOR.fullmatch(head[0].data)):
        separators = stated[1].decode()
        del head[0]
    if not head:
        return
    for separator in separators:
        head = list(_quoted_records(iter(head), separator))
    place, separator = _find_header([line.data for line in head], source, separators)
    if head[place].problem:
        raise ValueError(f"its header is {head[place].problem}")
    rest = itertools.islice(from_the_top(), head[place].line - 1, None)
    records: Iterator[Record] = filter(_is_filled, _quoted_records(rest, separator))
    header = next(records).data
    names = _column_names(header, separator, source)
    parse = functools.partial(_parse, header=names, separator=separator)
    records = (record for record in records if record.data != header)
    style = None
    for chunk in lines.chunks(source, records, parse, rows_per_chunk(2 * len(names))):
        style = style or NumberStyle.of(chunk.columns, separator)
        yield replace(chunk, has_schema=True, number_style=style)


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


def _total_row(lines: Sequence[bytes], first_column: str) -> Faults:
    """Fault a spreadsheet's closing row of sums, known by its label in place of an id or beside an empty cell."""
    *others, last = lines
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
        if record.data.count(b'"') % 2 and not record.problem and not _fields(record.data, separator):
            more = _until_closed(ahead, records)
            if _fields(joined := b"\n".join(line.data for line in [record, *more]), separator):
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


def _find_header(lines: Sequence[bytes], source: str, separators: str) -> tuple[int, str]:
    """Return the header's place and the separator under which most lines fit it. What is above it is a title."""
    best = (0, 0)
    found = None
    for separator in separators:
        rows = [_fields(line, separator) for line in lines]
        is_split = any(len(row) > 1 for row in rows)
        if is_split and (place := _header_place(rows)) is not None and (width := _extent(rows[place])) > 1:
            fitting = sum(_extent(row) <= len(rows[place]) and width <= len(row) for row in rows[place:])
            if (fitting, -place) > best:
                best = (fitting, -place)
                found = (place, separator)
    if found:
        return found
    if len(separators) > 1 and not any(mark in lines[0] for mark in b"\t;,|") and b" " in lines[-1]:
        _refuse_spaces(lines, source)
    separator = max(separators, key=lambda separator: len(_fields(lines[0], separator)))
    if _is_data(first := _fields(lines[0], separator)):
        raise InputError(f"{source} has no header: it begins with {listing(first, 4)}. Add a line of column names.")
    return 0, separator  # For a single column that is a tab, which leaves decimal commas alone.


def _refuse_spaces(lines: Sequence[bytes], source: str) -> None:
    """Refuse a table of numbers that are separated by spaces."""
    names, values = (line.decode(errors="replace").split(None, MAX_COLUMNS) for line in (lines[0], lines[-1]))
    if len(names) == len(values) > 1 and _NUMBER.fullmatch(values[-1]):
        raise InputError(f"The columns of {source} are separated by spaces. Save it with commas or tabs.")


def _column_names(line: bytes, separator: str, source: str) -> list[str]:
    """Return the names in a header, or raise InputError."""
    fields = _split_fields(line.removeprefix(b"# "), separator)  # NumPy's savetxt writes the header as a comment.
    if len(fields) > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns. Save it as Parquet, with a list column.")
    return distinct([name.strip() or f"{_UNNAMED}{place}" for place, name in enumerate(fields)])


def _fields(line: bytes, separator: str) -> list[str]:
    try:
        return _split_fields(line, separator)
    except ValueError:
        return []


def _extent(row: Sequence[str]) -> int:
    return next((len(row) - place for place, field in enumerate(reversed(row)) if field), 0)


def _header_place(rows: Sequence[list[str]]) -> int | None:
    """Return the first of the widest rows above the data."""
    usual = collections.Counter(_extent(row) for row in reversed(rows) if len(row) > 1).most_common(1)[0][0]
    above: list[int] = []
    for place, row in enumerate(rows):
        if row and row[0].endswith(":"):  # As in "Exported:,2024-01-15".
            continue
        if not _is_data(row):
            above.append(place)
        elif len(row) >= usual and 2 * sum(map(bool, row)) > usual:
            break
    else:  # All is text, so nothing marks where the data begins, and only a much narrower row is a title.
        return next((place for place in above if 2 * _extent(rows[place]) > usual), None)
    return max(above, key=lambda place: min(_extent(rows[place]), usual), default=None)


def _is_data(row: Sequence[str]) -> bool:
    """Say whether a row holds numbers, other than the 0, 1, 2 that pandas names columns by."""
    numbers = [field for field in row if _NUMBER.fullmatch(field)]
    counted = (numbers == [str(start + step) for step in range(len(numbers))] for start in (0, 1))
    names_a_column = any(field.casefold() in ("id", "timestamp", "label") for field in row)
    return not (any(counted) and numbers != ["1"]) and not names_a_column


def _split_fields(line: bytes, separator: str) -> list[str]:
    """Return the fields of one record without the spaces around them, or raise ValueError.

    Past MAX_COLUMNS, one more field stands for the rest.
    """
    text = line.decode(errors="replace")
    if '"' not in text:
        return [field.strip(" ") for field in text.split(separator, MAX_COLUMNS)]
    fields: list[str] = []
    start = 0
    while match := _field(separator).match(text, start):
        quoted, bare, more = match.groups()
        fields.append(bare.rstrip(" ") if quoted is None else quoted.replace('""', '"'))
        if not more or len(fields) > MAX_COLUMNS:
            return fields
        start = match.end()
    raise ValueError(f"a quote is out of place in field {len(fields) + 1}")


def _parse(lines: Sequence[bytes], header: Sequence[str], separator: str) -> tuple[dict[str, Column], Faults]:
    """Return one row per record. Columns without a name may be absent from the end of a record."""
    faults = _total_row(lines, header[0])
    if (parsed := _in_arrow(lines, header, separator)) is not None:
        return parsed, faults
    width = len(header)
    needed = max((place for place, name in enumerate(header, 1) if not name.startswith(_UNNAMED)), default=0)
    rows = []
    for row, line in enumerate(lines):
        try:
            fields = _split_fields(line, separator)
            if len(fields) < needed or any(fields[width:]):
                raise ValueError(f"has {len(fields)} fields, but the header has {needed}")
        except ValueError as error:
            fields = []
            faults.setdefault(row, Fault("malformed", f"not a CSV record: {error}"))
        rows.append(fields[:width] + [""] * (width - len(fields)))
    columns = zip(header, zip(*rows, strict=True), strict=True)
    return {name: pa.array(cells, pa.string()) for name, cells in columns}, faults


@functools.cache
def _field(separator: str) -> re.Pattern[str]:
    return re.compile(rf' *+(?:"((?:[^"]++|"")*+)" *+|((?!")[^{separator}]*+))([{separator}]|\Z)')


def _in_arrow(lines: Sequence[bytes], header: Sequence[str], separator: str) -> dict[str, Column] | None:
    text = b"\n".join(lines)
    quoted = b'"' in text
    if quoted and not _is_tidy(lines, separator):
        return None
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO(text),
            pyarrow.csv.ReadOptions(column_names=list(header), use_threads=False, block_size=len(text) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines):
        return None
    columns = arrow_columns(table)
    return columns if quoted or b" " not in text else {name: pc.utf8_trim(columns[name], " ") for name in columns}


def _is_tidy(lines: Sequence[bytes], separator: str) -> bool:
    """Say whether no quote is out of place and no field is padded. Arrow would let both pass into the values."""
    field = f'("([^"]|"")*"|[^" {separator}]([^{separator}]*[^ {separator}])?|)'
    return not pc.match_substring_regex(pa.array(lines, pa.binary()), f"^{field}([{separator}]{field})*$").false_count
