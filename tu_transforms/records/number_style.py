"""Decimal commas and thousands separators. `1,234` means what the other numbers of its file say it does."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

UNCLEAR_NUMBER = "(unclear decimal mark)"
_SPACES = " '\u00a0\u202f\u2009\u2019"
_OTHER = {".": ",", ",": "."}
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_CLEAR_MAJORITY = 10


def _pattern(mark: str) -> str:
    group = f"[{_OTHER[mark]}{_SPACES}]"
    whole = rf"\d*|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"  # The last is India's.
    return rf"^[+-]?({whole})([{mark}]\d+)?([eE][+-]?\d+)?$"


_NUMBER = {mark: _pattern(mark) for mark in _OTHER}


@dataclass(frozen=True)
class NumberStyle:
    """The decimal mark of each column of a file, where its first rows show one."""

    marks: Mapping[str, str]
    points_by_default: bool
    """Whether `1.234` is a fraction in a column without a known mark."""

    @classmethod
    def of(cls, columns: Mapping[str, pa.Array], separator: str) -> "NumberStyle":
        """Learn the style from a file's first rows. A column that shows none follows the others, if they agree."""
        votes = {name: _votes(column) for name, column in columns.items()}
        points, commas = (sum(vote[side] for vote in votes.values()) for side in (0, 1))
        usual = _winner(points, commas)
        if usual == "," == separator:  # A quoted "1,2" among commas may as well be a list.
            usual = None
        marks = {name: _winner(*vote) if any(vote) else usual for name, vote in votes.items()}
        return cls({name: mark for name, mark in marks.items() if mark}, separator != ";" and not commas)

    def plain(self, name: str, column: pa.Array) -> tuple[pa.Array, list[int]]:
        """Return a column with its numbers written as Python does, and the rows that can be read in two ways."""
        mark = self.marks.get(name)
        points = mark == "." or (mark is None and self.points_by_default)
        if not _holds(column, rb"[,( '\x80-\xff]" if points else rb"[.,( '\x80-\xff]"):
            return column, []
        column = pc.replace_substring(column, "\u2212", "-")
        column = pc.replace_substring_regex(column, r"^\(([\d.,]+)\)$", r"-\1")  # As accountants write a negative.
        if mark:
            return _rewritten(column, mark), []
        either = pc.match_substring_regex(column, _EITHER)
        unclear = pc.and_(either, pc.match_substring(column, ",")) if points else either
        by_comma = pc.and_not(pc.match_substring_regex(column, _NUMBER[","]), either)
        plain = pc.if_else(by_comma, _rewritten(column, ","), _rewritten(column, "."))
        marked = pc.binary_join_element_wise(column, UNCLEAR_NUMBER, " ")
        return pc.if_else(unclear, marked, plain), pc.indices_nonzero(unclear).to_pylist()


def _holds(column: pa.Array, characters: bytes) -> bool:
    data = column.buffers()[2]
    return data is not None and re.search(characters, memoryview(data)) is not None


def _votes(column: pa.Array) -> tuple[int, int]:
    """Count the cells that are numbers only with a decimal point, and only with a decimal comma."""
    if not _holds(column, rb"[.,]"):
        return 0, 0
    point, comma = (pc.match_substring_regex(column, _NUMBER[mark]) for mark in ".,")
    return pc.and_not(point, comma).true_count, pc.and_not(comma, point).true_count


def _winner(points: int, commas: int) -> str | None:
    if points > _CLEAR_MAJORITY * commas:
        return "."
    return "," if commas > _CLEAR_MAJORITY * points else None


def _rewritten(column: pa.Array, mark: str) -> pa.Array:
    ungrouped = pc.replace_substring_regex(column, f"[{_OTHER[mark]}{_SPACES}]", "")
    is_number = pc.match_substring_regex(column, _NUMBER[mark])
    return pc.if_else(is_number, pc.replace_substring(ungrouped, mark, "."), column)
