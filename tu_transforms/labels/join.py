"""Joining labels to scored records, in a temporary database, so that memory does not grow with either.

Which label a record has depends on which records and labels there are, and not on their order or their batches:

- A label with a time belongs to the one record that has its id and that time.
- If only one record has its id, a label belongs to it unless it is dated a day or more before. The last counts.

A record outside the sample takes its label like any other, so that no other record gets it, but is in no sum.
"""

import array
import contextlib
import itertools
import operator
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.drift.labelled import MOST_WINDOWS, OF_LABELS, OF_RECORDS, TRAITS, Task
from tu_transforms.errors import StorageError
from tu_transforms.timestamps import DAY, NO_TIME

COLUMNS = ["id", "timestamp", "segment", "predicted_class", "confidence", "score", "ood"]
"""What is needed of the scores, beside a regression's `prediction`."""

_UNIT = 1000  # Times are compared in milliseconds, which is all that JSON and many databases keep.
_NO_TIME = NO_TIME // _UNIT
_TRAITS = dict(zip(TRAITS, ("flagged", "level", "class", "class * class"), strict=True))
_OF_RECORDS = {"records": "1", "predicted": "class = 1", **_TRAITS}
_OF_RECORDS |= {f"squared_{name}": f"({value}) * ({value})" for name, value in _TRAITS.items()}
_OF_LABELS = {
    "labelled": "1",
    "loss": "loss",
    "squared_loss": "loss * loss",
    "called": "class = 1",
    "positive": "truth = 1",
    "hit": "class = 1 AND truth = 1",
    "label": "truth",
    "squared_label": "truth * truth",
    **{f"labelled_{name}": value for name, value in _TRAITS.items()},
}
_SUMS = (*OF_RECORDS, *OF_LABELS)
_RECORD = "id, time, score, window, segment, class, level, flagged, answer"
_IS_SCORED = "flagged IS NOT NULL"
_TABLES = f"""
    PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF; PRAGMA cache_size = -8000;
    CREATE TABLE records ({_RECORD}, label, PRIMARY KEY (id, time, score)) WITHOUT ROWID;
    CREATE TABLE labels (id, time, value, number, PRIMARY KEY (id, time)) WITHOUT ROWID;
    CREATE TABLE sums (window, segment, {" DEFAULT 0, ".join(_SUMS)} DEFAULT 0, PRIMARY KEY (window, segment))
        WITHOUT ROWID;
    CREATE TABLE windows (window, segment, row, PRIMARY KEY (window, segment)) WITHOUT ROWID;
    CREATE TABLE new_records ({_RECORD}, PRIMARY KEY (id, time, score)) WITHOUT ROWID;
    CREATE TABLE new_labels (id, time, value, number, PRIMARY KEY (id, time)) WITHOUT ROWID;
    CREATE TABLE touched (id, time, PRIMARY KEY (id, time)) WITHOUT ROWID;
    CREATE TABLE changes ({_RECORD}, old, new);
"""
_IS_KNOWN_RECORD = """EXISTS (
    SELECT 1 FROM records WHERE id = new_records.id AND time = new_records.time AND score = new_records.score
)"""
_IS_KNOWN_LABEL = """EXISTS (
    SELECT 1 FROM labels WHERE id = new_labels.id AND time = new_labels.time AND value = new_labels.value
)"""
_TOUCH = """
    INSERT OR IGNORE INTO touched
    SELECT id, time FROM {new} AS new WHERE EXISTS (SELECT 1 FROM labels WHERE id = new.id)
    UNION ALL
    SELECT id, (SELECT min(time) FROM records WHERE id = new.id) FROM {new} AS new
    WHERE EXISTS (SELECT 1 FROM labels WHERE id = new.id) AND EXISTS (SELECT 1 FROM records WHERE id = new.id)
"""
_RESOLVE = f"""
    INSERT INTO changes SELECT * FROM (
        SELECT own.*, CASE
            WHEN EXISTS (SELECT 1 FROM records WHERE id = own.id AND time = own.time AND score != own.score) THEN NULL
            WHEN EXISTS (SELECT 1 FROM records WHERE id = own.id AND time != own.time)
                THEN (SELECT value FROM labels WHERE id = own.id AND time = own.time AND time != {_NO_TIME})
            ELSE coalesce(
                (SELECT value FROM labels WHERE id = own.id AND time IN (own.time, {_NO_TIME}) ORDER BY number DESC),
                (
                    SELECT value FROM labels WHERE id = own.id AND time > own.time - {DAY // _UNIT}
                    ORDER BY number DESC
                )
            )
        END AS new FROM touched CROSS JOIN records AS own USING (id, time) LIMIT -1
    ) WHERE label IS NOT new
"""
_AMBIGUOUS = f"""
    SELECT count(*), min(id) FROM new_labels AS new
    WHERE (SELECT count(*) FROM (SELECT 1 FROM records WHERE id = new.id LIMIT 2)) = 2
    AND (time = {_NO_TIME} OR (SELECT count(*) FROM (
        SELECT 1 FROM records WHERE id = new.id AND time = new.time LIMIT 2
    )) != 1)
"""


class Arrival(NamedTuple):
    """How many of some labels were new, how many of those could belong to several records, and one such id."""

    new: int
    ambiguous: int
    example: str | None


class Part(NamedTuple):
    """One segment of a window. The segment is None if the stream has none."""

    segment: str | None
    sums: np.ndarray


class Join:
    """Keeps sums of the records and their labels, by window and segment. One thread at a time uses it."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.joined = 0
        """How often a record has got a label."""
        self.touched: int | None = None
        """The first window whose labels have changed, until the caller sets this to None."""
        self._count = 0
        self._database = sqlite3.connect("", check_same_thread=False)  # This file has no name, so no kill leaves it.
        self._database.create_function("error", 2, _mean_error, deterministic=True)
        with self._changing() as database:
            database.executescript(_TABLES)

    def __del__(self) -> None:
        self._database.close()

    def add_scores(self, scores: pa.Table, windows: np.ndarray) -> None:
        """Add records, each with its window. One that is there already counts once."""
        if scores["score"].null_count:
            is_scored = scores["score"].is_valid().to_numpy(zero_copy_only=False)
            self._add_unscored(scores.filter(~is_scored), windows[~is_scored])
            scores, windows = scores.filter(is_scored), windows[is_scored]
        if not len(scores):
            return
        level = scores["confidence"].fill_null(0).to_numpy()
        answers: Iterable[bytes | None] = itertools.repeat(None)
        if self.task.is_regression:
            values = _matrix(scores["prediction"])
            if values.shape[1] != self.task.outputs:  # The labels are not for the model that gave these.
                return
            level, answers = values.mean(axis=1), map(np.ndarray.tobytes, values)
        # Another size of batch may round a score in another way.
        arrays = [_times(scores), scores["score"].to_numpy().round(4), windows]
        arrays += [scores[name].to_numpy() for name in ("predicted_class", "ood")]
        times, keys, places, classes, flags = (values.tolist() for values in arrays)
        ids, segments = scores["id"].to_pylist(), scores["segment"].fill_null("").to_pylist()
        rows = zip(ids, times, keys, places, segments, classes, level.tolist(), flags, answers, strict=False)
        self._add_records("?, ?, ?, ?, ?, ?, ?, ?, ?", rows)

    def add_labels(self, labels: pa.Table) -> Arrival:
        """Add labels. One that has the id and the time of an earlier one corrects that."""
        if not len(labels):
            return Arrival(0, 0, None)
        matrix = _matrix(labels["label"])
        if matrix.shape[1] != self.task.outputs:
            return Arrival(0, 0, None)
        values = map(np.ndarray.tobytes, matrix) if self.task.is_regression else matrix[:, 0].tolist()
        rows = zip(labels["id"].to_pylist(), _times(labels).tolist(), values, itertools.count(self._count))
        self._count += len(labels)
        with self._changing() as database:
            database.execute("DELETE FROM new_labels")
            database.executemany("INSERT OR REPLACE INTO new_labels VALUES (?, ?, ?, ?)", rows)
            (new,) = database.execute(f"SELECT count(*) FROM new_labels WHERE NOT {_IS_KNOWN_LABEL}").fetchone()
            database.execute("INSERT OR REPLACE INTO labels SELECT * FROM new_labels")
            database.execute(_TOUCH.format(new="new_labels"))
            self._resolve(database)
            return Arrival(new, *database.execute(_AMBIGUOUS).fetchone())

    def set_rows(self, rows: Iterable[tuple[int, str | None, str]]) -> None:
        """Keep a text for each of some windows and segments. Only windows that have one are judged."""
        with self._changing() as database:
            database.executemany("INSERT OR REPLACE INTO windows VALUES (?, coalesce(?, ''), ?)", rows)

    def rows(self, window: int) -> dict[str | None, str]:
        found = self._database.execute("SELECT segment, row FROM windows WHERE window = ? ORDER BY segment", [window])
        return {segment or None: row for segment, row in found}

    def drop_rows(self, window: int) -> None:
        with self._changing() as database:
            database.execute("DELETE FROM windows WHERE window = ?", [window])

    def windows(self, first: float, last: float) -> Iterator[tuple[int, list[Part]]]:
        """Yield the judged windows in a range, each with the sums of its segments."""
        found = self._database.execute(
            f"SELECT judged.window, sums.segment, {', '.join(_SUMS)} FROM windows AS judged LEFT JOIN sums "
            "USING (window) WHERE judged.segment = '' AND window BETWEEN ? AND ? ORDER BY window",
            [first, last],
        )
        for window, rows in itertools.groupby(found, operator.itemgetter(0)):
            yield window, [Part(row[1] or None, np.array(row[2:], float)) for row in rows if row[1] is not None]

    def labelled(self, first: float = -np.inf, last: float = np.inf) -> int:
        """Return how many records in a range of windows have a label."""
        query = "SELECT total(labelled) FROM sums WHERE window BETWEEN ? AND ?"
        return int(self._database.execute(query, [first, last]).fetchone()[0])

    def start_before(self, window: int, labels: int) -> int:
        """Return the window from which on there are so many labels before that one, looking back only so far."""
        found = self._database.execute(
            "SELECT window, total(labelled) FROM sums WHERE window < ? GROUP BY window ORDER BY window DESC LIMIT ?",
            [window, MOST_WINDOWS],
        )
        with contextlib.closing(found):
            for earlier, count in found:
                window = earlier
                if (labels := labels - count) <= 0:
                    break
        return window

    def some_ids(self) -> list[str]:
        found = self._database.execute(f"SELECT DISTINCT id FROM records WHERE {_IS_SCORED} LIMIT 3")
        return [name for (name,) in found]

    def keep_last(self, records: int) -> None:
        """Forget the windows before the last that hold so many records, and their labels."""
        found = self._database.execute(
            "SELECT max(window) FROM "
            "(SELECT window, total(count(*)) OVER (ORDER BY window DESC) AS count FROM records GROUP BY window) "
            "WHERE count >= ?",
            [records],
        )
        first = found.fetchone()[0]
        with self._changing() as database:
            for time in ("time", _NO_TIME):
                old = f"SELECT id, {time} FROM records WHERE window < ?"
                database.execute(f"DELETE FROM labels WHERE (id, time) IN ({old})", [first])
            database.execute("DELETE FROM labels WHERE number < ?", [self._count - 2 * records])
            for table in ("records", "sums", "windows"):
                database.execute(f"DELETE FROM {table} WHERE window < ?", [first])

    def _add_unscored(self, scores: pa.Table, windows: np.ndarray) -> None:
        rows = zip(scores["id"].to_pylist(), _times(scores).tolist(), windows.tolist(), strict=True)
        self._add_records("?, ?, '', ?, NULL, NULL, NULL, NULL, NULL", rows)

    def _add_records(self, values: str, rows: Iterable[tuple[Any, ...]]) -> None:
        with self._changing() as database:
            database.execute("DELETE FROM new_records")
            database.executemany(f"INSERT OR IGNORE INTO new_records VALUES ({values})", rows)
            database.execute(f"DELETE FROM new_records WHERE {_IS_KNOWN_RECORD}")
            database.execute(_added(_OF_RECORDS, f"new_records WHERE {_IS_SCORED}"))
            if self._count:
                database.execute(_TOUCH.format(new="new_records"))
            database.execute("INSERT INTO records SELECT *, NULL FROM new_records")
            self._resolve(database)

    def _resolve(self, database: sqlite3.Connection) -> None:
        """Give the touched records their labels, and move the sums by what changes."""
        database.execute(_RESOLVE)
        for name, sign in (("old", -1), ("new", 1)):
            outcome = f"class != {name} AS loss, {name} AS truth"
            if self.task.is_regression:
                outcome = f"error(answer, {name}) AS loss, 0 AS truth"
            changed = f"(SELECT *, {outcome} FROM changes WHERE {name} IS NOT NULL AND {_IS_SCORED} LIMIT -1)"
            database.execute(_added(_OF_LABELS, changed, sign))
        database.execute(f"INSERT OR REPLACE INTO records SELECT {_RECORD}, new FROM changes")
        found = database.execute(f"SELECT min(CASE WHEN {_IS_SCORED} THEN window END), count(new) FROM changes")
        first, joined = found.fetchone()
        self.joined += joined
        if first is not None:
            self.touched = first if self.touched is None else min(first, self.touched)
        database.execute("DELETE FROM changes")
        database.execute("DELETE FROM touched")

    @contextlib.contextmanager
    def _changing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            raise StorageError(
                f"Cannot keep the records that wait for labels: {error}. Free some temporary space, or set TMPDIR."
            ) from None


def _added(sums: dict[str, str], rows: str, sign: int = 1) -> str:
    """Return the statement that adds some sums over rows to those of their windows and segments."""
    totals = ", ".join(f"{sign} * total({value})" for value in sums.values())
    updates = ", ".join(f"{name} = {name} + excluded.{name}" for name in sums)
    return (
        f"INSERT INTO sums (window, segment, {', '.join(sums)}) SELECT window, segment, {totals} FROM {rows} "
        f"GROUP BY window, segment ON CONFLICT (window, segment) DO UPDATE SET {updates}"
    )


def _times(table: pa.Table) -> np.ndarray:
    return np.asarray(table["timestamp"].cast(pa.int64()).fill_null(NO_TIME).to_numpy() // _UNIT)


def _matrix(column: Any) -> np.ndarray:
    """Return lists as rows. Those of different lengths, as around a change of model, have no column."""
    if len(pc.list_value_length(column).unique()) > 1:
        return np.empty((len(column), 0))
    return np.asarray(pc.list_flatten(column).to_numpy(), np.float64).reshape(len(column), -1)


def _mean_error(answer: bytes, label: bytes) -> float:
    errors = list(map(operator.sub, array.array("d", answer), array.array("d", label)))
    return float(sum(map(abs, errors)) / len(errors))
