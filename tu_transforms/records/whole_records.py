"""A row as the dict that the user's `preprocess` function gets, alike from every format."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

from tu_transforms.records import images
from tu_transforms.records.cell_text import LETTERS, parsed
from tu_transforms.records.chunk import Chunk, Column, cell, loose

_CODE = re.compile(r"0\d+")  # No program writes a number so.


def reader(chunk: Chunk, id_column: str, is_text: Mapping[str, bool]) -> Callable[[int], dict[str, Any]]:
    """Return the function from a row to its record.

    `is_text` says what some columns held when the reference was built, since CSV cannot.
    """
    lenient = dataclasses.replace(chunk, has_schema=False)  # The function may not use the column of an unclear number.

    def value_of(name: str, column: Column) -> Callable[[int], Any]:
        if loose(name) == loose(id_column):
            return lambda row: cell(column, row)
        plain = lenient.numbers(name)
        stays_text = is_text.get(name, chunk.is_typed(name))

        def value(row: int) -> Any:
            found = cell(column, row)
            if (pixels := _pixels(found)) is not None:
                return pixels
            if isinstance(found, Mapping) and found.keys() == {"b64"}:
                return images.unwrapped(found)
            if not isinstance(found, str) or plain is None:
                return found
            if not found and not chunk.is_typed(name):
                return None
            may_be_category = found in LETTERS and name not in is_text
            if not (stays_text or may_be_category or _CODE.fullmatch(found)):
                with contextlib.suppress(ValueError, RecursionError):
                    return parsed(cell(plain, row))
            return found

        return value

    values = {name: value_of(name, column) for name, column in chunk.columns.items()}
    return lambda row: {name: value(row) for name, value in values.items()}


def _pixels(value: Any) -> Any:
    with contextlib.suppress(ValueError):  # A damaged image stays bytes, since the function may not use it.
        if (content := images.encoded(value)) is not None:
            return images.pixels(content)
    return None
