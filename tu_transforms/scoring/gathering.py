"""Gathering small tables of scores. Arrow takes as long for one row as for hundreds, and kilobytes for each table."""

import itertools
import operator
from collections.abc import Sequence

import pyarrow as pa

_MOST_TABLES = 256


class Gathered:
    """Tables that wait to be joined into one, which has those of the `columns` that they have."""

    def __init__(self, columns: Sequence[str], most_records: int) -> None:
        self._columns = columns
        self._most_records = most_records
        self._tables: list[pa.Table] = []
        self._records = 0

    def __bool__(self) -> bool:
        return bool(self._tables)

    @property
    def is_full(self) -> bool:
        return len(self._tables) >= _MOST_TABLES or self._records >= self._most_records

    def add(self, table: pa.Table) -> None:
        self._tables.append(table)
        self._records += len(table)

    def joined(self) -> pa.Table:
        """Return all that waits. The tables of two models may differ in their columns."""
        parts = []
        for schema, alike in itertools.groupby(self._tables, operator.attrgetter("schema")):
            parts.append(pa.concat_tables(alike).select([name for name in self._columns if name in schema.names]))
        return pa.concat_tables(parts, promote_options="permissive").combine_chunks()

    def take(self) -> pa.Table:
        """Return the same, and begin anew."""
        table = self.joined()
        self._tables = []
        self._records = 0
        return table
