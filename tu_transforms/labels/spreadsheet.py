"""Cells of a CSV file that no spreadsheet runs as a formula."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_SIGNS = "-=+@\uff0d\uff1d\uff0b\uff20"  # Some spreadsheets also obey their wide forms.
_FORMULA = rf"'* *[{_SIGNS}\t\r\n]"
_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?")


def guarded(text: str) -> str:
    """Return a text behind an apostrophe if it begins as a formula does. A negative number stays as it is."""
    return f"'{text}" if re.match(_FORMULA, text) and not _NUMBER.fullmatch(text) else text


def unguarded(texts: pa.Array) -> pa.Array:
    """Return texts as they were before they were `guarded`."""
    return pc.replace_substring_regex(texts, f"^'({_FORMULA})", r"\1")
