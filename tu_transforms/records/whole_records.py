"""A row as the dict that the user's `preprocess` function gets, alike from every format."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

from tu_transforms.records import images
from tu_transforms.records.cell_text import LETTERS, numbers, parsed
from tu_transforms.records.chunk import Chunk, Column, cell, loose

_CODE = re.compile(r"0\d+")  # No program writes a number so.


def reader(chunk: Chunk, id_column: str, is_text: Mapping[str, bool] | None) -> Callable[[int], dict[str, Any]]:
    """Return the function from a row to its record.

    `is_text` says what some columns held when the reference was built, since CSV cannot. It is None for a reference
    of release 0.1.0, whose function has to get a number for any text that spells one.
    """
    lenient = dataclasses.replace(chunk, has_schema=False)  # The function may not use the column of an unclear number.

    def value_of(name: str, column: Column) -> Callable[[int], Any]:
        if loose(name) == loose(id_column):
            return lambda row: cell(column, row)
        known, plain = (is_text or {}).get(name), lenient.numbers(name)
        stays = chunk.is_typed(name) if known is None else known

        def value(row: int) -> Any:
            if (pixels := _pixels(found := cell(column, row))) is not None:
                return pixels
            if isinstance(found, Mapping):
                return images.unwrapped(found) if is_text is not None and found.keys() == {"b64"} else found
            if not isinstance(found, str) or plain is None:
                return found
            if is_text is None:
                return found if found in LETTERS or (array := numbers(cell(plain, row))) is None else array.tolist()
            if not found and not chunk.is_typed(name):
                return None
            if not (stays or _CODE.fullmatch(found) or (found in LETTERS and known is None)):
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
