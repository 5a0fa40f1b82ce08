"""From the measures of records to the summaries of their windows."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tu_transforms.detectors.features import Arrays, groups
from tu_transforms.detectors.p_values import bin_edges
from tu_transforms.drift import quantile_sketch, reasons
from tu_transforms.drift.cells import CELLS, Column
from tu_transforms.drift.examples import NO_EXAMPLES, SKEWED, STRANGEST, Examples, logit_sample
from tu_transforms.drift.groups.candidates import Candidates
from tu_transforms.drift.seasons import NO_SLOT
from tu_transforms.drift.summary import Summary, WindowSummary, left_out, pooled
from tu_transforms.topology.jit import jit

TU_BINS = 32
UNSEEN = "unseen/"
"""Before a column's key, this names the measure that holds its unseen values, and empty text for other records."""
UNSCORED = "is_unscored"
"""The measure that marks the records outside a sample. They have only what their columns and their time give."""

_POWERS = {"cells": 0, "cell_levels": 1, "cell_squares": 2}
_OF_ALL = ("slots", *_POWERS)
_SUMS = {
    "classes": "predicted_class",
    "class_tu": "tu",
    "class_right": "right",
    "slots": "slot",
    "cell_levels": "levels",
    "cell_squares": "levels",
    **{name: name for name in ("vector", "profile", "tu_layers", "cells", "familiar", "error")},
    **{name: name for name in ("distance", "log_length", "served")},
}
"""The sums of a summary beside `tu_bins`, each with the measure that it needs."""


class Placed(NamedTuple):
    """Records with their windows. Each array has an entry for each."""

    rows: np.ndarray
    """Its row of the measures, or else the bitwise inverse of its row among the rejected."""
    indices: np.ndarray
    segments: np.ndarray
    is_untimed: np.ndarray
    elapsed: np.ndarray
    """How far into its window it lies."""
    is_astray: np.ndarray


class Summariser:
    """Summarises tables of measures, which also have the columns `score`, `ood` and `id`.

    The measures for columns, seasons and the estimate are there only if the reference serves those.
    """

    def __init__(
        self, reference_id: str, calibration: Arrays, classes: int, noise: float, columns: Sequence[Column] = ()
    ) -> None:
        self.reference_id = reference_id
        self.classes = classes
        self.columns = columns
        self.ignored = np.flatnonzero([column.is_ignored for column in columns])
        self.quantity_cells = ~np.array([column.category_cells for column in columns], bool)
        self.segments = frozenset(np.ravel(calibration.get("segment", ())).tolist())
        """The segments that the calibration records come from."""
        self.binned = "distance" if "distance" in calibration else "tu"
        """The measure that `tu_bins` counts. For embeddings it is the distance to the nearest training records."""
        self._edges = bin_edges(calibration[self.binned], TU_BINS, noise)

    def tu_bins(self, tu: np.ndarray) -> np.ndarray:
        """Return the bin of each TU, among bins that hold equal shares of the calibration records."""
        return np.searchsorted(self._edges, tu)

    def totals(self, measures: Arrays, name: str, rows: np.ndarray, group: Any = 0, size: int = 1) -> np.ndarray:
        """Return a sum over some rows in each of so many groups, (groups, its width). Bins and cells are counted."""
        values = measures[self.binned if name == "tu_bins" else _SUMS.get(name, name)][rows]

        def counted(places: np.ndarray, width: int, weights: np.ndarray | None = None) -> np.ndarray:
            flat = places + np.multiply(group, width, dtype=np.int64)
            return np.bincount(flat, weights, size * width).reshape(size, width).astype(np.float64)

        match name:
            case "classes":
                return counted(values, self.classes)
            case "class_tu" | "class_right":
                return counted(measures["predicted_class"][rows], self.classes, values)
            case "tu_bins":
                return counted(self.tu_bins(values), TU_BINS)
            case "slots":
                return counted(values, NO_SLOT + 1)
            case "cells" | "cell_levels" | "cell_squares":
                found = np.zeros((size, values.shape[1], CELLS))
                tables = (np.ascontiguousarray(table) for table in (measures["cells"][rows], values))
                _add_by_cell(*tables, _POWERS[name], np.zeros(len(rows), int) + group, found)
                return found.reshape(size, -1)
        values = values.reshape(len(rows), -1).astype(np.float64)
        if size == 1:
            return values.sum(axis=0, keepdims=True)
        return sparse.csc_array((np.ones(len(rows)), group, np.arange(len(rows) + 1)), (size, len(rows))) @ values

    def sums(self, measures: Arrays, parts: Sequence[np.ndarray]) -> Summary:
        """Return what the tests need of a summary, with a row for each part, which lists rows of the measures."""
        size = len(parts)
        rows, group = _grouped(parts)
        sums = self.sums_of_all(measures, parts)
        is_scored = _are_scored(measures, rows)
        tallies = {"unscored": np.bincount(group, ~is_scored, size), "count": np.bincount(group, is_scored, size)}
        rows, group = rows[is_scored], group[is_scored]
        if len(rows):
            served = ["tu_bins", *(name for name, measure in _SUMS.items() if measure in measures)]
            sums |= {name: self.totals(measures, name, rows, group, size) for name in served if name not in sums}
            tallies["flagged"] = np.bincount(group, measures["ood"][rows], size)
            if "tu" in measures:
                sums |= quantile_sketch.tally(quantile_sketch.buckets(measures["tu"][rows]), group, size)
        return Summary.of(sums, np.full(size, NO_EXAMPLES, object), **tallies)

    def sums_of_all(self, measures: Arrays, parts: Sequence[np.ndarray]) -> Arrays:
        """Return the sums that need no score, and so cover the records outside a sample too."""
        rows, group = _grouped(parts)
        names = [name for name in _OF_ALL if _SUMS[name] in measures and len(rows)]
        return {name: self.totals(measures, name, rows, group, len(parts)) for name in names}

    def windows(
        self, measures: Arrays, rejected: Sequence[Mapping[str, Any]], placed: Placed
    ) -> Iterator[WindowSummary]:
        """Summarise records by window. The sums of all windows and segments are taken at once."""
        windows = []
        group = np.empty(len(placed.rows), int)
        size = 0
        for index, members in groups(placed.indices):
            segments, places = pooled(placed.segments[members], self.segments)
            group[members] = np.add(places, size)
            windows.append((index, members, segments, np.arange(size, size + len(segments))))
            size += len(segments)
        if not windows:
            return
        parts = [placed.rows[own] for _, own in groups(group)]
        valid = self.sums(measures, [part[part >= 0] for part in parts])
        others = Summary.of(
            examples=np.array([_examples(measures, rejected, part) for part in parts], object),
            invalid=np.bincount(group, placed.rows < 0),
            untimed=np.bincount(group, placed.is_untimed),
            elapsed=np.bincount(group, placed.elapsed),
            astray=np.bincount(group, placed.is_astray),
        )
        summary = Summary(valid.tallies + others.tallies, valid.sums, others.examples)
        for index, members, segments, own in windows:
            pool = left_out(placed.segments[members], segments)
            members = members[placed.rows[members] >= 0]
            members = members[_are_scored(measures, placed.rows[members])]
            sample = Candidates.of(index, measures, placed.rows[members], placed.segments[members])
            yield WindowSummary(index, self.reference_id, segments, summary[own], sample, pool)


def _grouped(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of all parts, and the number of the part that each is in."""
    return np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])


@jit
def _add_by_cell(cells: np.ndarray, levels: np.ndarray, power: int, group: np.ndarray, out: np.ndarray) -> None:
    for record in range(len(cells)):
        own = out[group[record]]
        for column in range(cells.shape[1]):
            level = np.float64(levels[record, column])
            own[column, cells[record, column]] += 1 if power == 0 else level if power == 1 else level * level


def _are_scored(measures: Arrays, rows: np.ndarray) -> np.ndarray:
    return ~measures[UNSCORED][rows] if UNSCORED in measures else np.ones(len(rows), bool)


def _examples(measures: Arrays, rejected: Sequence[Mapping[str, Any]], part: np.ndarray) -> Examples:
    why = reasons.of_rejected(rejected[row] for row in ~part[part < 0])
    rows = part[part >= 0]
    unseen = {}
    for name in measures:
        if name.startswith(UNSEEN) and any(measures[name][rows]):
            unseen[name.removeprefix(UNSEEN)] = min(filter(None, measures[name][rows]))
    rows = rows[_are_scored(measures, rows)]
    if not len(rows):
        return Examples(reasons=why, unseen=unseen)
    scores = measures["score"][rows]
    high = scores >= np.sort(scores)[-STRANGEST:][0]
    strangest = sorted(zip(scores[high].tolist(), measures["id"][rows[high]].tolist(), strict=True), reverse=True)
    logits = None
    if "logits" in measures:
        columns = [measures[name][rows] for name in ("draw", "predicted_class", "logits")]
        logits = logit_sample(np.column_stack(columns).astype(np.float32))
    skewed = []
    if "served" in measures:
        differing = rows[measures["served"][rows, 1]]
        skewed = heapq.nsmallest(SKEWED, zip(measures["id"][differing], measures["quote"][differing], strict=True))
    return Examples(strangest[:STRANGEST], why, unseen, logits, skewed)
