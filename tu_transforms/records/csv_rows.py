"""Delimited text as columns of text. Types are the business of whoever needs the column, so `007` stays `007`."""

import csv
import io
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.csv

from tu_transforms.records.chunk import Column, Fault, Faults, arrow_columns


def split_fields(line: bytes, separator: str) -> list[str]:
    """Return the fields of one record, or raise ValueError."""
    text = line.decode()
    if '"' not in text:
        return text.split(separator)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    try:
        return next(csv.reader([text], delimiter=separator, strict=True, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"a quote is out of place ({error})") from None


def parse_csv(lines: Sequence[bytes], header: Sequence[str], separator: str) -> tuple[dict[str, Column], Faults]:
    """Return one row per record."""
    text = b"\n".join(lines)
    if b'"' not in text and (table := _in_arrow(text, header, separator)) is not None and len(table) == len(lines):
        return arrow_columns(table), {}
    rows, faults = [], {}
    for row, line in enumerate(lines):
        try:
            fields = split_fields(line, separator)
            if len(fields) < len(header) or any(fields[len(header) :]):
                raise ValueError(f"has {len(fields)} fields, but the header has {len(header)}")
        except ValueError as error:
            fields, faults[row] = [""] * len(header), Fault("malformed", f"not a CSV record: {error}")
        rows.append(fields[: len(header)])
    columns = zip(header, zip(*rows, strict=True), strict=True)
    return {name: pa.array(cells, pa.string()) for name, cells in columns}, faults


def _in_arrow(text: bytes, header: Sequence[str], separator: str) -> pa.Table | None:
    try:
        return pyarrow.csv.read_csv(
            io.BytesIO(text),
            pyarrow.csv.ReadOptions(column_names=list(header), use_threads=False, block_size=len(text) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
