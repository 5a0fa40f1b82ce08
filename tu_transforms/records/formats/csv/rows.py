"""Delimited text as columns of text. Types are the business of whoever needs the column, so `007` stays `007`."""

import functools
import io
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tu_transforms.records.chunk import Column, Fault, Faults, arrow_columns
from tu_transforms.records.limits import MAX_COLUMNS

UNNAMED = "Unnamed: "
"""How the name of a column without one begins, as in pandas."""


def split_fields(line: bytes, separator: str) -> list[str]:
    """Return the fields of one record without the spaces around them, or raise ValueError.

    Past MAX_COLUMNS, one more field stands for the rest.
    """
    text = line.decode()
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


def parse_csv(lines: Sequence[bytes], header: Sequence[str], separator: str) -> tuple[dict[str, Column], Faults]:
    """Return one row per record. Columns without a name may be absent from the end of a record."""
    if (parsed := _in_arrow(lines, header, separator)) is not None:
        return parsed, {}
    width = len(header)
    needed = max((place for place, name in enumerate(header, 1) if not name.startswith(UNNAMED)), default=0)
    rows, faults = [], {}
    for row, line in enumerate(lines):
        try:
            fields = split_fields(line, separator)
            if len(fields) < needed or any(fields[width:]):
                raise ValueError(f"has {len(fields)} fields, but the header has {needed}")
        except UnicodeDecodeError:
            fields, faults[row] = [], Fault("malformed", "has bytes that its file's encoding lacks; check `encoding`")
        except ValueError as error:
            fields, faults[row] = [], Fault("malformed", f"not a CSV record: {error}")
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
