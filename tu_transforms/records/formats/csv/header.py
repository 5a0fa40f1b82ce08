"""Finding the separator and the header in the first lines of a delimited file."""

import collections
import re
from collections.abc import Sequence

from tu_transforms.errors import InputError
from tu_transforms.records.chunk import distinct
from tu_transforms.records.formats.csv.rows import UNNAMED, split_fields
from tu_transforms.records.layout import listing
from tu_transforms.records.limits import MAX_COLUMNS

SEPARATORS = "\t;,|"
"""In order of preference: a decimal comma can split rows as evenly as the true separator does."""

_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*+([eE][+-]?\d+)?")


def find_header(lines: Sequence[bytes], source: str, separators: str = SEPARATORS) -> tuple[int, str]:
    """Return the header's place and the separator under which most lines fit it. What is above it is a title."""
    best, found = (0, 0), None
    for separator in separators:
        rows = [_fields(line, separator) for line in lines]
        widths = [len(row) for row in rows if len(row) > 1]
        if widths and (place := _header_place(rows)) is not None and (width := _extent(rows[place])) > 1:
            fitting = sum(_extent(row) <= len(rows[place]) and width <= len(row) for row in rows[place:])
            if (fitting, -place) > best:
                best, found = (fitting, -place), (place, separator)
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


def column_names(line: bytes, separator: str, source: str) -> list[str]:
    """Return the names in a header, or raise InputError."""
    fields = split_fields(line.removeprefix(b"# "), separator)  # NumPy's savetxt writes the header as a comment.
    if len(fields) > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns. Save it as Parquet, with a list column.")
    return distinct([name.strip() or f"{UNNAMED}{place}" for place, name in enumerate(fields)])


def _fields(line: bytes, separator: str) -> list[str]:
    try:
        return split_fields(line, separator)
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
