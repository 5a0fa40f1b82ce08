"""The windows of a bounded run on one machine, kept on disk until all have come. Beam would keep them in memory."""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator

from tu_transforms.errors import StorageError

Packed = tuple[int, int, bytes]
"""A part of a window: its index, its number of records, and its summary."""


def store(folder: str, parts: Iterable[Packed]) -> None:
    with _opened(folder) as database, database:
        database.executemany("INSERT INTO parts VALUES (?, ?, ?)", parts)


def in_order(folder: str) -> Iterator[Packed]:
    with _opened(folder) as database:
        yield from database.execute("SELECT * FROM parts ORDER BY window")


@contextlib.contextmanager
def _opened(folder: str) -> Iterator[sqlite3.Connection]:
    try:
        with contextlib.closing(sqlite3.connect(os.path.join(folder, "windows"), timeout=600)) as database:
            database.executescript(
                "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF;"
                "CREATE TABLE IF NOT EXISTS parts (window, records, summary);"
                "CREATE INDEX IF NOT EXISTS by_window ON parts (window);"
            )
            yield database
    except sqlite3.Error as error:
        raise StorageError(f"Cannot keep the windows in {folder}: {error}. Free some space, or set TMPDIR.") from None
