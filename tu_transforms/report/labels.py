"""Joining late labels to the scores in output folders."""

import collections
import itertools
import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tu_transforms.alarms.alerts import AlertWriter
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.rows import Row
from tu_transforms.alarms.state import MonitorState
from tu_transforms.drift.labelled import Pool
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summary import UNPLACED
from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import InputError
from tu_transforms.labels import watch, windows
from tu_transforms.labels.join import COLUMNS, Arrival, Join
from tu_transforms.labels.reading import LabelReader, file_chunks
from tu_transforms.records.finding import find_files
from tu_transforms.report.alarms import span
from tu_transforms.report.folders import Output, distinct_scores
from tu_transforms.report.settings import LabelFileSettings
from tu_transforms.scoring.repeats import times_of
from tu_transforms.settings import REGRESSION
from tu_transforms.timestamps import SECOND

_LOG = logging.getLogger(__name__)
_BATCH = 20_000
_ORDER = [("source", "ascending"), ("position", "ascending")]


class Joined(NamedTuple):
    """The records and labels of runs that continue each other."""

    join: Join
    windowing: Windowing


def joined(outputs: Sequence[Output], settings: LabelFileSettings) -> list[Joined]:
    """Join files of labels to the scores of outputs. Say which labels are left out, and raise if all are."""
    run = outputs[-1].state.run
    reader = LabelReader.of(run, settings.label_column, _width(outputs[-1]), settings.id_column)
    found = []
    for stream in _streams(outputs):
        one = Joined(Join(reader.task), _windowing(stream))
        fill(one.join, stream, one.windowing)
        found.append(one)
    unread = ambiguous = 0
    example = some = None
    for labels in map(reader.read, file_chunks(find_files(settings.labels, settings.format)[0], settings.stated)):
        if labels.unfit:
            raise InputError(f"{labels.reason}.")
        unread += labels.unread
        some = labels.table if some is None and len(labels.table) else some
        for arrival in (one.join.add_labels(labels.table) for one in found):
            ambiguous += arrival.ambiguous
            example = example or arrival.example
    if unread:
        _LOG.warning(f"Some lines of the labels cannot be read, and are left out: {unread:,}.")
    if some is None:
        raise InputError(
            f"No record has a label in the column {settings.label_column!r}. Check `labels` and `label_column`."
        )
    reason = watch.ambiguity(Arrival(0, ambiguous, example)) if ambiguous else ""
    if any(one.join.some_ids() for one in found) and not any(one.join.labelled() for one in found):
        reason = reason or f"{watch.strangeness(found[-1].join, some)}, or check `id_column`"
        raise InputError(f"{reason[0].upper()}{reason[1:]}.")
    if reason:
        _LOG.warning(f"Some labels are left out, since {reason}.")
    return found


def accuracies(streams: Sequence[Joined]) -> list[Row]:
    """Return the real and the estimated figures of each window and segment.

    A late record counts in the window of its time. Those whose time no window has are counted in a warning.
    """
    found = []
    for join, _ in streams:
        for window, parts in windows.labelled(join):
            for row, sums in parts:
                pool = Pool(join.task, window, window, sums)
                figures = {name: row[name] for name in ("start", "end", "first", "last", "segment", "count")}
                figures |= {"labelled": int(pool["labelled"]), **pool.measured(), "estimate": row["estimate"]}
                found.append(figures)
    placed = sum(row["labelled"] for row in found if row["segment"] is None)
    if outside := sum(join.labelled() for join, _ in streams) - placed:
        _LOG.warning(f"{outside:,} labelled records are left out, since no window of their time has been judged.")
    return found


def summary(rows: Sequence[Row]) -> Row | None:
    """Return the totals of the whole stream's labelled windows, and how those that have an estimate bear it out."""
    rows = [row for row in rows if row["segment"] is None]
    if not rows:
        return None
    figure = "mae" if "mae" in rows[0] else "accuracy"
    rows = [row for row in rows if row.get(figure) is not None] or rows
    weights = [row["labelled"] for row in rows]
    found: Row = {"figure": figure, "labelled": sum(weights), "windows": len(rows)}
    found["real"] = np.average(np.array([row.get(figure) for row in rows], float), weights=weights)
    if all((row["estimate"] or {}).get(figure) is not None for row in rows):
        found["estimate"] = np.average([row["estimate"][figure] for row in rows], weights=weights)
        found["inside"] = sum(row["estimate"]["low"] <= row[figure] <= row["estimate"]["high"] for row in rows)
    return found


def alerts(output: Output, joined: Joined, monitor: MonitorState, accepted: Collection[str] = ()) -> list[Event]:
    """Return the alerts that joined labels raise in the last output of a stream, going on from a state."""
    run = output.state.run
    rate = run.false_alarm_rate or AlarmPolicy.false_alarm_rate
    policy = AlarmPolicy(name=run.name, window=str(joined.windowing), false_alarm_rate=rate)
    writer = AlertWriter(policy, run.reference_id)
    own = output.folder.read_alarms()
    closed = own.monitor.closed if own and own.monitor else None
    if closed is None:
        closed = max((window for window, _ in joined.join.windows(-math.inf, math.inf)), default=0)
    found = []
    for kind, segment, firing in monitor.labels.firing():
        if firing.get("firing_id", firing["id"]) in accepted:
            found.append(writer.resolved(kind, segment, closed, firing, "accepted"))
            monitor.labels.accept(segment, firing.get("cause"))
    return found + watch.LabelWatch(joined.join, monitor.labels).review(writer, closed)


def fill(join: Join, outputs: Sequence[Output], windowing: Windowing, skipped: int = 0) -> None:
    """Add the windows and the scores of runs that continue each other, but for so many of the first scores.

    A window that was open when one run ended has its row in the next one's folder. One that two runs judged counts
    as the later one saw it.
    """
    superseded = collections.defaultdict[str, list[int]](list)
    counts: dict[int, int] = collections.Counter()
    for number, output in enumerate(outputs):
        rows = _counted(output.rows("windows"), windowing, counts)
        repeated = windows.add_rows(join, rows, windowing)
        # A run that goes on from another has other records.
        if number and output.state.run.state_in != outputs[number - 1].folder.path:
            for earlier in outputs[:number]:
                superseded[earlier.folder.path] += repeated
    ends = np.cumsum(list(counts.values()))
    indices = np.array([*counts, max(counts, default=-1) + 1])
    seen = 0
    for output, table in _scores(outputs, join, windowing):
        if windowing.by_count:
            places = indices[np.searchsorted(ends, seen + np.arange(len(table)), side="right")]
        else:
            places = np.where(table["timestamp"].is_valid(), times_of(table) // windowing.size, UNPLACED)
        seen += len(table)
        if seen > skipped:
            kept = ~np.isin(places, superseded[output.folder.path])
            join.add_scores(table.filter(kept), places[kept])


def _counted(rows: Iterator[Row], windowing: Windowing, counts: dict[int, int]) -> Iterator[Row]:
    """Yield rows. Of count windows, note how many scores each holds."""
    for row in rows:
        if windowing.by_count and row["segment"] is None:
            counts[windows.index_of(row, windowing)] += row["count"]
        yield row


def _scores(outputs: Sequence[Output], join: Join, windowing: Windowing) -> Iterator[tuple[Output, pa.Table]]:
    """Yield the scores in batches. Count windows need them in the order in which they were read."""
    columns = [*COLUMNS, "source", "position", *["prediction"] * join.task.is_regression]
    for folder, found in itertools.groupby(distinct_scores(outputs, columns), lambda scored: scored[0].folder):
        output = next(output for output in outputs if output.folder == folder)
        tables: Iterable[pa.Table] = (table for _, table, _ in found)
        if windowing.by_count and not output.state.run.follow:
            tables = [pa.concat_tables(tables).sort_by(_ORDER)]
        for table in tables:
            for start in range(0, len(table), _BATCH):
                yield output, table.slice(start, _BATCH)


def _streams(outputs: Sequence[Output]) -> Iterator[list[Output]]:
    """Yield the runs that continue each other. Count windows start anew where positions do."""
    stream: list[Output] = []
    reached = -1
    for output in outputs:
        first = next(output.rows("windows"), None)
        if first and first["start"] is None:
            if stream and first["first"] <= reached:
                yield stream
                stream = []
            reached = max(row["first"] for row in output.rows("windows"))
        stream.append(output)
    yield stream


def _windowing(outputs: Sequence[Output]) -> Windowing:
    """An output that has lost its state still has the length of its windows in their rows."""
    if window := outputs[-1].state.run.window:
        return Windowing.parse(window)
    for row in outputs[-1].rows("windows"):
        start, end = span(row)
        return Windowing(round(end - start), True) if row["start"] is None else Windowing(round((end - start) * SECOND))
    return Windowing(1)


def _width(output: Output) -> int:
    """Return how many values a label has."""
    if output.state.run.reading.get("task") != REGRESSION:
        return 1
    return next((len(row) for table in output.scores(["prediction"]) for row in table["prediction"].drop_null()[:1]), 1)
