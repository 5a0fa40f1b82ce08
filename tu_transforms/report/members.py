"""Finding the scores of a group's members, which a window's row names only by their ids."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.alarms.rows import Row
from tu_transforms.report.alarms import span
from tu_transforms.report.folders import Output
from tu_transforms.report.groups import Group
from tu_transforms.scoring.repeats import times_of
from tu_transforms.timestamps import SECOND

_COLUMNS = ["id", "timestamp", "segment", "source", "position", "predicted_class", "score", "late", "reference_id"]
_ROUNDING = 1e-5


class Mention(NamedTuple):
    """An id among a group's members, and the borders of the window that names it."""

    id: str
    window: Row
    group: Group | None
    reference_id: str


def scores_of(mentions: Sequence[Mention], outputs: Sequence[Output]) -> list[Row | None]:
    """Return the row of scores of each member, or None if it is lacking or its id may mean another record."""
    tables = list(_with_ids({mention.id for mention in mentions}, outputs)) if mentions else []
    if not tables:
        return [None] * len(mentions)
    table = pa.concat_tables(tables).sort_by([("id", "ascending"), ("timestamp", "ascending")]).combine_chunks()
    names, starts, counts = np.unique(table["id"].to_numpy(), return_index=True, return_counts=True)
    rows = {name: np.arange(start, start + count) for name, start, count in zip(names, starts, counts, strict=True)}
    times = times_of(table) / SECOND
    scores = table["score"].to_numpy()
    references = table["reference_id"].to_numpy()
    found: list[Row | None] = []
    for mention in mentions:
        own = rows.get(mention.id, np.zeros(0, int))
        own = own[_may_be(mention, times[own])]
        own = own[references[own] == mention.reference_id]
        # Retries have one id and one score, so any of them will do.
        is_clear = len(own) and np.allclose(scores[own], scores[own[0]], rtol=_ROUNDING, atol=0)
        found.append(table.slice(own[0], 1).to_pylist()[0] if is_clear else None)
    return found


def _with_ids(ids: set[str], outputs: Sequence[Output]) -> Iterable[pa.Table]:
    wanted = pa.array(ids, pa.string())
    for output in outputs:
        for table in output.scores(_COLUMNS):
            table = table.filter(pc.and_not(pc.is_in(table["id"], wanted), table["late"]))
            if len(table):
                yield table


def _may_be(mention: Mention, times: np.ndarray) -> np.ndarray:
    """Say which of the records with a member's id it may be.

    A group's first row may name members from earlier windows, and so may the row after some very small windows.
    """
    if mention.window["start"] is None:
        return np.ones(len(times), bool)
    window = span(mention.window)
    is_inside = (times >= window.start) & (times < window.end)
    is_first = mention.group is None or window == span(mention.group.first)
    return times < window.end if is_first or not is_inside.any() else is_inside
