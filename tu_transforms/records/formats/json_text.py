"""JSON objects as columns: from lines, from an array, or spread over several lines."""

import collections
import contextlib
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from tu_transforms.records.chunk import Chunk, Column, Fault, Faults, arrow_columns, row_columns
from tu_transforms.records.formats import lines
from tu_transforms.records.formats.lines import Record, Unfinished
from tu_transforms.records.limits import (
    KEPT_BYTES,
    MAX_COLUMNS,
    MAX_DEPTH,
    MAX_RECORD_BYTES,
    check_values,
    has_too_many_values,
    oversized,
)

_NOT_BY_LINE = re.compile(r'\s*(\[\s*(\{|\]\s*$)|\{\s*\n\s*")')
_TOKEN = re.compile(r'"[^"\\]*+"|\\.|[{}"]', re.DOTALL)
_PADDING = b" \t\n\x00\x1a\x1e"
_BLOCK = 1 << 20
_SAMPLES = ((4, pa.int64()), (64, pa.float64()))
"""How many lines each try at a schema looks at, and the type that it gives to lists of whole numbers."""
_PIECES = 4
_LINES_PER_ODD_ONE = 64  # With more odd lines than this, looking for them costs more than parsing all one by one.
_TYPES: dict[type, pa.DataType] = {bool: pa.bool_(), float: pa.float64()}


def read(file: IO[bytes], source: str, *, whole: bool = True, encoding: str | None = None) -> Iterator[Chunk]:
    """Read one record per object. Blank lines are not records."""
    text = lines.as_text(file, encoding)
    by_line = not _NOT_BY_LINE.match(text.read(4096))
    text.seek(0)
    return lines.chunks(source, _lines(text, whole) if by_line else _objects(text, whole), parse_json)


def _lines(text: IO[str], whole: bool) -> Iterator[Record]:
    for record in lines.read_lines(text, whole=whole):
        data = record.data.strip(_PADDING).removesuffix(b",")
        if data or record.problem:
            yield record if data is record.data else record._replace(data=data)


def _objects(text: IO[str], whole: bool) -> Iterator[Record]:
    """Yield the outermost objects, found by counting the braces that are not in strings."""
    depth = size = open_arrays = 0
    in_string = False
    pieces: list[str] = []
    for block in _blocks(text):
        start = 0
        for brace, place in _braces(block, in_string):
            if brace in ('"', ""):
                in_string = bool(brace)
            elif brace == "{":
                if not depth:
                    open_arrays += _between(block[start:place])
                    start = place
                depth += 1
            elif depth and not (depth := depth - 1):
                yield _record([*pieces, block[start : place + 1]], size + place + 1 - start)
                pieces, size, start = [], 0, place + 1
        if not depth:
            open_arrays += _between(block[start:])
        elif (size := size + len(block) - start) <= MAX_RECORD_BYTES:
            pieces.append(block[start:])
    if (depth or open_arrays) and not whole:
        raise Unfinished("its JSON has no end")
    if depth or open_arrays:
        yield _record(pieces, size)._replace(problem="cut off: the file ends before its JSON does")


def _blocks(text: IO[str]) -> Iterator[str]:
    """Yield the text in blocks that never part a backslash from what it escapes."""
    while block := text.read(_BLOCK):
        yield block + text.read((len(block) - len(block.rstrip("\\"))) % 2)


def _braces(block: str, in_string: bool) -> Iterator[tuple[str, int]]:
    """Yield the braces outside strings with their places, and last a quote if the block ends in a string."""
    place = 0
    while token := _TOKEN.search(block, place):
        found, place = token[0], token.end()
        if found[0] == '"' and (in_string or len(found) == 1):
            in_string, place = not in_string, token.start() + 1
        elif found in "{}" and not in_string:
            yield found, token.start()
    yield '"' if in_string else "", len(block)


def _between(text: str) -> int:
    """Return how many arrays the text between two objects opens."""
    if stray := text.strip(" \t\n,[]\ufeff"):
        raise ValueError(f"it should hold only JSON objects, but has {stray[:40]!r} between them")
    return text.count("[") - text.count("]")


def _record(pieces: list[str], size: int) -> Record:
    if size > MAX_RECORD_BYTES:
        return Record(0, lines.as_bytes(pieces[0][:KEPT_BYTES]), oversized(size))
    return Record(0, lines.as_bytes("".join(pieces).replace("\n", " ")))


def parse_json(lines: Sequence[bytes]) -> tuple[dict[str, Column], Faults]:
    """Return one row per line."""
    return mostly_json(lines, lines, _object, "not a JSON object: ")


def mostly_json(
    lines: Sequence[bytes], values: Sequence[Any], parse: Callable[[Any], dict[str, Any]], prefix: str = ""
) -> tuple[dict[str, Column], Faults]:
    """Return one row per line. Arrow parses the lines that agree on their fields, and `parse` the others' `values`."""
    table, odd = _agreeing(lines)
    if table is None:
        return one_by_one(values, parse, prefix)
    usual = arrow_columns(table)
    if not odd:
        return usual, {}
    others, faults = one_by_one([values[row] for row in odd], parse, prefix)
    order = np.argsort([*np.delete(np.arange(len(lines)), odd), *odd])
    columns = {}
    for name in usual | others:
        column = usual.get(name, pa.nulls(len(table)))
        columns[name] = _joined(column, others.get(name, [None] * len(odd)), order)
    return columns, {odd[place]: fault for place, fault in faults.items()}


def _joined(column: pa.Array, more: Column, order: np.ndarray) -> Column:
    """Return a column and some more values in that order. It stays in Arrow if its type holds them as they are."""
    with contextlib.suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        typed = pa.array(more, column.type)
        if typed.to_pylist() == more and not any(isinstance(value, bool) for value in more):
            return pa.concat_arrays([column, typed]).take(order)
    cells = [*column.to_pylist(), *more]
    return [cells[row] for row in order.tolist()]


def one_by_one(
    values: Sequence[Any], parse: Callable[[Any], dict[str, Any]], prefix: str = ""
) -> tuple[dict[str, Column], Faults]:
    """Return one row per value. One that `parse` refuses with a ValueError keeps its place, and gets a fault."""
    rows = []
    faults = {}
    for row, value in enumerate(values):
        try:
            rows.append(parse(value))
        except ValueError as error:
            rows.append({})
            faults[row] = Fault("malformed", f"{prefix}{error}")
    return row_columns(rows), faults


def _object(line: bytes) -> dict[str, Any]:
    check_values(line)
    try:
        value = json.loads(line.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise ValueError(f"nested deeper than {MAX_DEPTH} levels") from None
    if not isinstance(value, dict):
        raise ValueError(f"found a {type(value).__name__}")
    check_limits(value, line)
    return value


def check_limits(record: dict[str, Any], text: bytes) -> None:
    """Raise ValueError if the record that was parsed from `text` is too wide or too deep."""
    if len(record) > MAX_COLUMNS:
        raise ValueError(f"more than {MAX_COLUMNS:,} fields")
    if text.count(b"[") + text.count(b"{") <= MAX_DEPTH:
        return
    level: list[Any] = [record]
    for _ in range(MAX_DEPTH):
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for items in children for child in items if isinstance(child, dict | list)]
    if level:
        raise ValueError(f"nested deeper than {MAX_DEPTH} levels")


def _agreeing(lines: Sequence[bytes]) -> tuple[pa.Table | None, list[int]]:
    """Return the table of the lines that fit one schema, if nearly all do, and the rows of the others."""
    schemas = []
    for count, whole_lists in _SAMPLES:
        schema = _schema(lines, count, whole_lists)
        if schema and schema not in schemas:
            if (table := _in_arrow(lines, schema)) is not None:
                return table, []
            schemas.append(schema)
    for schema in schemas:
        tables = []
        odd = []
        for piece in _split(lines, range(len(lines)), schema):
            if isinstance(piece, int):
                odd.append(piece)
            else:
                tables.append(piece)
            if len(odd) * _LINES_PER_ODD_ONE > len(lines):
                break
        else:
            return pa.concat_tables(tables), odd
    return None, []


def _split(lines: Sequence[bytes], rows: range, schema: pa.Schema) -> Iterator[pa.Table | int]:
    """Split rows that Arrow has refused. Yield in order the tables that it takes, and the single rows that are left."""
    if len(rows) == 1:
        yield rows[0]
        return
    step = math.ceil(len(rows) / _PIECES)
    for start in range(0, len(rows), step):
        piece = rows[start : start + step]
        table = _in_arrow(lines[piece.start : piece.stop], schema)
        if table is None:
            yield from _split(lines, piece, schema)
        else:
            yield table


def _schema(lines: Sequence[bytes], count: int, whole_lists: pa.DataType) -> pa.Schema | None:
    """Return the types of some lines. Arrow's guesses depend on a record's neighbours: an id could become a date."""
    if not lines:
        return None
    count = max(1, min(count, _BLOCK // 16 // max(len(lines[0]), 1)))
    sample = []
    for line in lines[:: math.ceil(len(lines) / count)]:
        with contextlib.suppress(ValueError):
            sample.append(_object(line))
    if not sample:
        return None
    usual = collections.Counter(map(frozenset, sample)).most_common(1)[0][0]
    sample.sort(key=lambda record: record.keys() != usual)
    with contextlib.suppress(ValueError):  # A name that is not Unicode.
        return pa.schema(_type(sample, whole_lists, pa.int64()))
    return None


def _in_arrow(lines: Sequence[bytes], schema: pa.Schema) -> pa.Table | None:
    # Arrow would read two objects from one line, or one from two, and the rows would lose their places.
    text = b"\n".join(lines)
    letters = np.frombuffer(text, np.uint8)
    lengths = np.fromiter(map(len, lines), np.int64, len(lines))
    ends = np.cumsum(lengths + 1) - 1
    if lengths.min() < 2 or np.count_nonzero(letters == ord("\n")) >= len(lines):
        return None
    if (letters[ends - lengths] != ord("{")).any() or (letters[ends - 1] != ord("}")).any():
        return None
    if any(has_too_many_values(lines[row]) for row in np.flatnonzero(lengths > _BLOCK).tolist()):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except (ValueError, pa.ArrowException):
        return None
    return table if len(table) == len(lines) else None


def _type(values: list[Any], whole_lists: pa.DataType, whole: pa.DataType) -> pa.DataType:
    """Return the type of the first of some values that is not null. Whole numbers among fractions are floats."""
    first = next((value for value in values if value is not None), None)
    if isinstance(first, dict):
        objects = [value for value in values if isinstance(value, dict)]
        return pa.struct({key: _type([one.get(key) for one in objects], whole_lists, whole) for key in first})
    if isinstance(first, list):
        items = [value[0] for value in values if isinstance(value, list) and value]
        return pa.list_(_type(items or [0.0], whole_lists, whole_lists))
    if type(first) is int and any(isinstance(value, float) for value in values):
        return pa.float64()
    return _TYPES.get(type(first), whole if type(first) is int else pa.string())
