"""The rows of judged windows, kept beside the sums of their labels."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tu_transforms.alarms.rows import Row
from tu_transforms.drift.labelled import OF_LABELS, OF_RECORDS, with_estimate
from tu_transforms.drift.summary import OTHER_SEGMENTS
from tu_transforms.drift.windowing import Windowing
from tu_transforms.labels.join import Join
from tu_transforms.timestamps import from_iso

_KEPT = ("start", "end", "first", "last", "segment", "count", "unscored", "estimate", "reference_id", "continued")


class Labelled(NamedTuple):
    """A window's row for one segment or the whole stream, and the sums of a `Pool`."""

    row: Row
    sums: np.ndarray


def index_of(row: Row, windowing: Windowing) -> int:
    return int(row["first"] if row["start"] is None else from_iso(row["start"])) // windowing.size


def essential(row: Row) -> Row:
    """Return what labels need of a window's row."""
    return {name: row.get(name) for name in _KEPT}


def add_rows(join: Join, rows: Iterable[Row], windowing: Windowing) -> set[int]:
    """Keep the rows of windows. Return the windows that had been judged before, whose rows these replace."""
    replaced = set()
    for row in map(essential, rows):
        window = index_of(row, windowing)
        is_whole = row["segment"] is None
        known = join.rows(window) if is_whole or row["continued"] else {}
        if row["continued"] and row["segment"] in known:  # The larger part gives the estimate.
            before = json.loads(known[row["segment"]])
            totals = {name: (before[name] or 0) + (row[name] or 0) for name in ("count", "unscored")}
            row = max(before, row, key=_scored) | totals
        elif is_whole and known:
            replaced.add(window)
            join.drop_rows(window)
        join.set_rows([(window, row["segment"], json.dumps(row))])
    return replaced


def labelled(join: Join, first: float = -np.inf, last: float = np.inf) -> Iterator[tuple[int, list[Labelled]]]:
    """Yield the judged windows in a range, each with the whole stream first and then its segments."""
    for window, parts in join.windows(first, last):
        rows = {segment: json.loads(text) for segment, text in join.rows(window).items()}
        sums = {segment: np.zeros(len(OF_RECORDS) + len(OF_LABELS)) for segment in rows}
        for part in parts:
            for segment in {None, part.segment if part.segment in rows else OTHER_SEGMENTS} & rows.keys():
                sums[segment] += part.sums
        yield (
            window,
            [Labelled(row, with_estimate(sums[name], row["estimate"], _scored(row))) for name, row in rows.items()],
        )


def _scored(row: Row) -> int:
    return int(row["count"] - (row["unscored"] or 0))
