"""The groups in output folders, and their known members as a file to label."""

import csv
import datetime
import io
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tu_transforms.alarms.rows import Row
from tu_transforms.errors import SettingsError, StorageError
from tu_transforms.labels.spreadsheet import guarded
from tu_transforms.output.state import Run
from tu_transforms.records.chunk import Chunk, cell, distinct, loose
from tu_transforms.report.folders import Output, with_numbering
from tu_transforms.report.groups import Group, Groups
from tu_transforms.report.lookup import Reader
from tu_transforms.report.members import Mention, scores_of
from tu_transforms.report.settings import InputFileSettings
from tu_transforms.storage import files

_LOG = logging.getLogger(__name__)
_SCHEMA = pa.schema(
    {
        "group": pa.string(),
        "id": pa.string(),
        "timestamp": pa.timestamp("us", "UTC"),
        "segment": pa.string(),
        "source": pa.string(),
        "position": pa.int64(),
        "predicted_class": pa.string(),
        "label": pa.string(),
    }
)


def read_groups(outputs: Sequence[Output]) -> tuple[dict[str, Group], list[Mention]]:
    """Return the groups by their subjects, which are numbered if several have one, and all that name a member."""
    groups = Groups()
    mentions = []
    for output, is_anew in with_numbering(outputs):
        if is_anew:
            groups.start_anew()
        rows = [row for row in output.rows("windows") if row.get("groups")]
        for row in rows:
            if row["segment"] is None:
                groups.add(row)
        for row in rows:
            for entry in row["groups"]:
                if group := groups.of_entry(row, entry):
                    mentions += [Mention(name, row, group, row["reference_id"]) for name in entry["ids"]]
    found = groups.all()
    return dict(zip(distinct([group.subject for group in found]), found, strict=True)), mentions


def require_target(path: str) -> None:
    """Refuse a file of another format, and one that exists, since it may hold someone's labels."""
    if not path.lower().endswith((".csv", ".parquet")):
        raise SettingsError(f"{path} is neither CSV nor Parquet. Choose a name that ends in .csv or .parquet.")
    if files.exists(path):
        raise StorageError(f"{path} exists, and may hold labels. Choose another name, or delete it.")


def member_rows(
    groups: dict[str, Group], mentions: Sequence[Mention], outputs: Sequence[Output], given: InputFileSettings
) -> list[Row]:
    """Return a row for each member, group by group. One whose scores cannot be told has only its id."""
    run = outputs[-1].state.run
    by_group: dict[Group | None, dict[tuple[Any, ...], Row]] = {group: {} for group in groups.values()}
    names: dict[Group | None, str] = {group: name for name, group in groups.items()}
    for mention, scores in zip(mentions, scores_of(mentions, outputs), strict=True):
        row = {name: (scores or {}).get(name) for name in _SCHEMA.names}
        row |= {"group": names[mention.group], "id": mention.id}
        row["predicted_class"] = _class_name(row["predicted_class"], run)
        by_group[mention.group].setdefault((mention.id, row["source"], row["position"]), row)
    rows = [row for own in by_group.values() for row in own.values()]
    placed = [row for row in rows if row["source"] is not None]
    if len(placed) < len(rows):
        _LOG.warning(
            f"{len(rows) - len(placed):,} members have only their ids, since different records share those or their "
            "scores are in other folders. Give each record its own id, and give the folders of the earlier runs too."
        )
    if given.inputs and placed and run.reading:
        _add_own_columns(placed, run, given)
    return rows


def write(rows: Sequence[Row], path: str) -> None:
    """Write members as CSV or Parquet, as the name says."""
    names = list(dict.fromkeys([*_SCHEMA.names, *(name for row in rows for name in row)]))
    files.write(path, _csv(rows, names) if path.lower().endswith(".csv") else _parquet(rows, names))


def _class_name(predicted: int | None, run: Run) -> str | None:
    if predicted is None:
        return None
    names = run.reading.get("class_names") or ()
    return str(names[predicted] if 0 <= predicted < len(names) else predicted)


def _add_own_columns(rows: Sequence[Row], run: Run, given: InputFileSettings) -> None:
    found = list(Reader(run, given).find(rows, given.inputs))
    for row, chunk in found:
        row |= dict(_own_cells(chunk, run))
    if len(found) < len(rows):
        _LOG.warning(
            f"{len(rows) - len(found):,} members are not in that `inputs`. Give the files that were monitored."
        )


def _own_cells(chunk: Chunk, run: Run) -> Iterator[tuple[str, Any]]:
    """Yield a record's cells. One whose name is taken, such as an old `label`, gets `input_` before it."""
    repeated = {run.reading["id_column"], *run.reading.get("times", ())[:1], run.segment_by}
    for name, column in chunk.columns.items():
        value = cell(column, 0)
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if loose(name) not in _SCHEMA.names:
            yield name, value
        elif name not in repeated:
            yield f"input_{name}", value


def _csv(rows: Sequence[Row], names: Sequence[str]) -> bytes:
    content = io.StringIO()
    writer = csv.writer(content, quoting=csv.QUOTE_ALL)
    writer.writerow(map(guarded, names))
    writer.writerows([guarded(_text(row.get(name)) or "") for name in names] for row in rows)
    return content.getvalue().encode("utf-8-sig", "backslashreplace")  # Without the mark, Excel guesses the encoding.


def _parquet(rows: Sequence[Row], names: Sequence[str]) -> bytes:
    columns = {}
    for name in names:
        values = [row.get(name) for row in rows]
        try:
            columns[name] = pa.array(values, _SCHEMA.field(name).type if name in _SCHEMA.names else None)
            pq.write_table(pa.table([columns[name][:0]], [name]), io.BytesIO())
        except (pa.ArrowException, OverflowError, UnicodeError):  # The rows agree on no type that Parquet has.
            columns[name] = pa.array(map(_text, values), pa.string())
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content)
    return content.getvalue()


def _text(value: Any) -> str | None:
    """Return a cell as text. Bytes, such as an image's, are left out."""
    if value is None or isinstance(value, bytes):
        return None
    if isinstance(value, list | tuple | dict):
        value = json.dumps(value, ensure_ascii=False, default=_text)
    text = value.isoformat() if isinstance(value, datetime.date) else str(value)
    return text.encode(errors="backslashreplace").decode()
