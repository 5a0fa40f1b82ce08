"""Joining labels that came late to the scores, by id."""

import collections
import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.alarms.rows import Row
from tu_transforms.drift.summary import OTHER_SEGMENTS
from tu_transforms.errors import InputError
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import cell
from tu_transforms.records.finding import find_files
from tu_transforms.records.labels import NO_LABEL, NOT_A_CLASS, to_labels
from tu_transforms.records.layout import Layout, listing
from tu_transforms.records.parts import plan
from tu_transforms.report.alarms import Span, span
from tu_transforms.report.folders import Output, distinct_scores
from tu_transforms.report.settings import LabelFileSettings
from tu_transforms.report.spreadsheet import unguarded
from tu_transforms.settings import CLASSIFICATION, EMBEDDING
from tu_transforms.timestamps import SECOND

_LOG = logging.getLogger(__name__)
_ANY_CLASSES = 2**31 - 1
_SCORES = ["id", "timestamp", "segment", "predicted_class", "source", "position"]
_SUMS = ("labelled", "right", "predicted", "positive", "hit")


@dataclass
class _Stream:
    """The rows of windows, and the scores, of runs that continue each other."""

    windows: dict[Span, list[Row]] = field(default_factory=dict)
    scores: list[pa.Table] = field(default_factory=list)


def accuracies(outputs: Sequence[Output], settings: LabelFileSettings) -> list[Row]:
    """Return the real and the estimated figures of each window and segment.

    A late record counts in the window of its time. Those whose time no window has are counted in a warning.
    """
    model = outputs[-1].state.run.reading
    task = model.get("task") or CLASSIFICATION
    if task != CLASSIFICATION:
        advice = "Leave out the labels." if task == EMBEDDING else "Its scores have its predictions."
        raise InputError(f"Accuracy is for a classifier, and this model's task is {task}. {advice}")
    classes = model.get("classes", _ANY_CLASSES)
    ids, labels = _labels(settings, classes, model.get("class_names") or ())
    if not (plain := unguarded(ids)).equals(ids):  # `tu groups` puts an apostrophe before an id like a formula.
        ids, labels = pa.concat_arrays([ids, plain]), np.tile(labels, 2)
    found: list[Row] = []
    outside = 0
    for stream in _streams(outputs):
        scores = pa.concat_tables(stream.scores)
        rows = [stream.windows[key] for key in sorted(stream.windows)]
        windows = _window_by_count(scores, rows) if _is_counted(stream) else _window_by_time(scores, stream.windows)
        places = pc.index_in(scores["id"], ids).fill_null(-1).to_numpy()
        used = (places >= 0) & (windows >= 0)
        outside += int(((places >= 0) & (windows < 0)).sum())
        label = labels[places[used]]
        predicted = scores["predicted_class"].to_numpy()[used]
        counts = [label >= 0, label == predicted, predicted == 1, label == 1, (label == 1) & (predicted == 1)]
        table = pa.table([windows[used], scores["segment"].filter(used), *counts], ["window", "segment", *_SUMS])
        found += _figures(rows, table, classes == 2)
    if outside:
        _LOG.warning(f"{outside:,} labelled records are left out, since no window of their time has been judged.")
    elif found and not any(row["labelled"] for row in found):
        raise InputError(
            f"No id of the labels, such as {listing(ids[:3].to_pylist())}, is that of a scored record, such as "
            f"{listing(scores['id'][:3].to_pylist())}. Check `id_column`, here and for the monitor."
        )
    return found


def _labels(settings: LabelFileSettings, classes: int, names: Sequence[str]) -> tuple[pa.Array, np.ndarray]:
    """Return ids and their classes, the last line first, since a later label corrects an earlier one."""
    name = settings.label_column
    ids = []
    labels = []
    unread = 0
    parts = plan(find_files(settings.labels, settings.format)[0], stated=settings.stated)
    for chunk in (chunk for part in parts for chunk in part.chunks()):
        unread += len(chunk.faults)
        if len(chunk.faults) == len(chunk):
            continue
        column = chunk.find(name)
        if column is None:
            raise InputError(
                f"{chunk.source} has no column {name!r}, but {listing(chunk.columns)}. Give `label_column`."
            )
        found = to_labels(column, classes, names)
        found[list(chunk.faults)] = NO_LABEL
        if NOT_A_CLASS in found:
            unknown = cell(column, int(np.argmax(found == NOT_A_CLASS)))
            raise InputError(
                f"{chunk.source} has the label {str(unknown)[:80]!r}, which is no class. "
                "Number the classes from 0, as the model's outputs are, and leave unknown ones empty."
            )
        ids.append(decode(chunk, [], Layout(id_column=settings.id_column), reads_time=False).ids.filter(found >= 0))
        labels.append(found[found >= 0])
    if unread:
        _LOG.warning(f"Some lines of the labels cannot be read, and are left out: {unread:,}.")
    if not any(map(len, labels)):
        raise InputError(f"No record has a label in the column {name!r}. Check `labels` and `label_column`.")
    return pa.concat_arrays(ids)[::-1], np.concatenate(labels)[::-1]


def _streams(outputs: Sequence[Output]) -> list[_Stream]:
    """Take runs together, since a window that was open when one ended has its row in the next one's folder.

    A window that two runs judged counts as the later one saw it. Counted windows start anew where positions do.
    """
    streams = [_Stream()]
    scores = collections.defaultdict(list)
    for output, table, _ in distinct_scores(outputs, _SCORES):
        scores[output.folder].append(table)
    previous = ""
    for output in outputs:
        own = _Stream()
        rests = []
        for row in output.rows("windows"):
            if row.get("continued"):
                rests.append(row)
            else:
                own.windows.setdefault(span(row), []).append(row)
        repeated = own.windows.keys() & streams[-1].windows.keys()
        if repeated and _is_counted(own):
            streams.append(_Stream())
        stream = streams[-1]
        if repeated and output.state.run.state_in != previous:  # A run that goes on from another has other records.
            stream.scores = [table.filter(_window_by_time(table, repeated) < 0) for table in stream.scores]
        previous = output.folder.path
        stream.windows |= own.windows
        for rest in rests:
            _continue(stream.windows.setdefault(span(rest), []), rest)
        if tables := scores[output.folder]:
            table = pa.concat_tables(tables)
            if not output.state.run.follow:
                table = table.sort_by([("source", "ascending"), ("position", "ascending")])
            stream.scores.append(table.select(_SCORES[:4]))
    return [stream for stream in streams if stream.scores]


def _continue(rows: list[Row], rest: Row) -> None:
    """Add the rest of a window to its rows. The larger part gives the estimate."""
    for place, row in enumerate(rows):
        if row["segment"] == rest["segment"]:
            larger = max(row, rest, key=lambda part: part["count"])
            rows[place] = larger | {"count": row["count"] + rest["count"]}
            return
    rows.append(rest)


def _is_counted(stream: _Stream) -> bool:
    return any(rows[0]["start"] is None for rows in stream.windows.values())


def _window_by_count(scores: pa.Table, rows: list[list[Row]]) -> np.ndarray:
    """Return the place of each score's window, or -1."""
    ends = np.cumsum([row["count"] for found in rows for row in found if row["segment"] is None])
    places = np.searchsorted(ends, np.arange(len(scores)), side="right")
    return np.where(places < len(rows), places, -1)


def _window_by_time(scores: pa.Table, spans: Collection[Span]) -> np.ndarray:
    times = scores["timestamp"].cast(pa.int64()).to_numpy() / SECOND
    starts, ends = np.array([*sorted(spans), (np.inf, -np.inf)]).T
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
