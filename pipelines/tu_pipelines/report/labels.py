"""Joining labels that came late to the scores, by id."""

from collections.abc import Iterator, Sequence

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_pipelines.report import reading
from tu_pipelines.report.alarms import span
from tu_pipelines.report.runs import Output
from tu_pipelines.settings import LabelFileSettings
from tu_transforms.alarms.rows import Row
from tu_transforms.drift.summary import OTHER_SEGMENTS
from tu_transforms.errors import InputError
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import cell
from tu_transforms.records.finding import find_files
from tu_transforms.records.labels import NOT_A_CLASS, to_labels
from tu_transforms.records.layout import Layout, listing
from tu_transforms.records.parts import plan
from tu_transforms.settings import CLASSIFICATION
from tu_transforms.timestamps import SECOND

_ANY_CLASSES = 2**31 - 1
_SCORES = ["id", "timestamp", "segment", "predicted_class", "late", "source", "position"]
_SUMS = ("labelled", "right", "predicted", "positive", "hit")


def accuracies(outputs: Sequence[Output], settings: LabelFileSettings) -> list[Row]:
    """Return the real and the estimated figures of each window and segment. Late records are in no window."""
    model = outputs[-1].state.run.reading
    if (task := model.get("task") or CLASSIFICATION) != CLASSIFICATION:
        raise InputError(
            f"Accuracy is for a classifier, and this model's task is {task}. Its scores have its predictions."
        )
    classes = model.get("classes", _ANY_CLASSES)
    ids, labels = _labels(settings, classes, model.get("class_names") or ())
    found: list[Row] = []
    for rows, scores, windows in _placed(outputs):
        places = pc.index_in(scores["id"], ids).fill_null(-1).to_numpy()
        used = (places >= 0) & (windows >= 0)
        label, predicted = labels[places[used]], scores["predicted_class"].to_numpy()[used]
        counts = [label >= 0, label == predicted, predicted == 1, label == 1, (label == 1) & (predicted == 1)]
        table = pa.table([windows[used], scores["segment"].filter(used), *counts], ["window", "segment", *_SUMS])
        found += _figures(rows, table, classes == 2)
    if found and not any(row["labelled"] for row in found):
        raise InputError(
            f"No id of the labels, such as {listing(ids[:3].to_pylist())}, is that of a scored record, such as "
            f"{listing(scores['id'][:3].to_pylist())}. Check --id-column, here and for the monitor."
        )
    return found


def _labels(settings: LabelFileSettings, classes: int, names: Sequence[str]) -> tuple[pa.Array, np.ndarray]:
    """Return ids and their classes, the last line first, since a later label corrects an earlier one."""
    layout, name = Layout(id_column=settings.id_column), settings.label_column
    ids, labels, unread = [pa.array([], pa.string())], [np.empty(0, np.int32)], 0
    for part in plan(find_files(settings.labels, settings.format)[0], stated=settings.stated):
        for chunk in part.chunks():
            if (column := chunk.find(name)) is None and len(chunk.faults) < len(chunk):
                raise InputError(
                    f"{chunk.source} has no column {name!r}, but {listing(chunk.columns)}. Give --label-column."
                )
            found = to_labels([None] * len(chunk) if column is None else column, classes, names)
            found[list(chunk.faults)], unread = -1, unread + len(chunk.faults)
            if column is not None and len(unknown := np.flatnonzero(found == NOT_A_CLASS)):
                raise InputError(
                    f"{chunk.source} has the label {str(cell(column, unknown[0]))[:80]!r}, which is no class. "
                    "Number the classes from 0, as the model's outputs are, and leave unknown ones empty."
                )
            ids.append(decode(chunk, [], layout, reads_time=False).ids.filter(found >= 0))
            labels.append(found[found >= 0])
    if unread:
        click.echo(f"Some lines of the labels cannot be read, and are left out: {unread:,}.", err=True)
    if not any(map(len, labels)):
        raise InputError(f"No record has a label in the column {name!r}. Check --labels and --label-column.")
    return pa.concat_arrays(ids)[::-1], np.concatenate(labels)[::-1]


def _placed(outputs: Sequence[Output]) -> Iterator[tuple[list[list[Row]], pa.Table, np.ndarray]]:
    """Yield the rows of windows, the scores, and each score's window or -1.

    A window that was open when one run ended has its row in the next run's folder, so runs are taken together. A
    window that two runs judged counts as the later one saw it. Counted windows start anew where positions do.
    """
    windows: dict[tuple[float, float], list[Row]] = {}
    tables: list[pa.Table] = []
    for folder, state in outputs:
        own: dict[tuple[float, float], list[Row]] = {}
        for row in reading.rows(folder, "windows"):
            own.setdefault(span(row), []).append(row)
        is_counted = any(rows[0]["start"] is None for rows in own.values())
        if repeated := sorted(own.keys() & windows.keys()):
            if is_counted:
                yield _with_windows(windows, tables)
                windows, tables = {}, []
            tables = [table.filter(_window_of(table, repeated) < 0) for table in tables]
        windows |= own
        if batches := [batch.select(_SCORES) for batch in reading.score_batches(folder, _SCORES)]:
            table = pa.Table.from_batches(batches)
            table = table if state.run.follow else table.sort_by([("source", "ascending"), ("position", "ascending")])
            tables.append(table.filter(pc.invert(table["late"])).select(_SCORES[:4]))
    if tables:
        yield _with_windows(windows, tables)


def _with_windows(
    windows: dict[tuple[float, float], list[Row]], tables: list[pa.Table]
) -> tuple[list[list[Row]], pa.Table, np.ndarray]:
    spans, scores = sorted(windows), pa.concat_tables(tables)
    rows = [windows[key] for key in spans]
    if not rows or rows[0][0]["start"] is not None:
        return rows, scores, _window_of(scores, spans)
    ends = np.cumsum([row["count"] for found in rows for row in found if row["segment"] is None])
    places = np.searchsorted(ends, np.arange(len(scores)), side="right")
    return rows, scores, np.where(places < len(rows), places, -1)


def _window_of(scores: pa.Table, spans: list[tuple[float, float]]) -> np.ndarray:
    times = scores["timestamp"].cast(pa.int64()).to_numpy() / SECOND
    starts, ends = np.array([*spans, (np.inf, -np.inf)]).T
    places = np.searchsorted(starts, times, side="right") - 1
    return np.where(times < ends[np.minimum(places, len(spans))], places, -1)


def _figures(rows: list[list[Row]], table: pa.Table, is_binary: bool) -> Iterator[Row]:
    sums = [{row["segment"]: np.zeros(len(_SUMS), int) for row in found} for found in rows]
    for group in table.group_by(["window", "segment"]).aggregate([(name, "sum") for name in _SUMS]).to_pylist():
        own = sums[group["window"]]
        for segment in {None, group["segment"] if group["segment"] in own else OTHER_SEGMENTS} & own.keys():
            own[segment] += [group[f"{name}_sum"] for name in _SUMS]
    for found, own in zip(rows, sums, strict=True):
        for row in found:
            labelled, right, predicted, positive, hit = own[row["segment"]].tolist()
            figures = {name: row[name] for name in ("start", "end", "first", "last", "segment", "count")}
            figures |= {"labelled": labelled, "accuracy": _share(right, labelled)}
            if is_binary:
                figures |= {"precision": _share(hit, predicted), "recall": _share(hit, positive)}
            yield figures | {"estimate": row.get("estimate")}


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
