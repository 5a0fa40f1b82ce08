"""From the measures of records to the summaries of their windows."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tu_transforms.detectors.features import Arrays, groups
from tu_transforms.detectors.p_values import bin_edges
from tu_transforms.drift import quantile_sketch, reasons
from tu_transforms.drift.cells import CELLS, Column
from tu_transforms.drift.examples import SKEWED, STRANGEST, Examples, logit_sample
from tu_transforms.drift.groups.candidates import Candidates
from tu_transforms.drift.seasons import NO_SLOT
from tu_transforms.drift.summary import Summary, WindowSummary, left_out, pooled

TU_BINS = 32
UNSEEN = "unseen/"
"""Before a column's key, this names the measure that holds its unseen values, and empty text for other records."""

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
            flat = np.ravel(places.T + np.multiply(group, width, dtype=np.int64))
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
                width = values.shape[1] * CELLS
                weights = None
                if name != "cells":
                    weights = np.ravel(values.T).astype(np.float64) ** (2 if name == "cell_squares" else 1)
                return counted(measures["cells"][rows] + np.arange(0, width, CELLS), width, weights)
        members = np.arange(size)[:, None] == np.broadcast_to(group, len(rows))
        return members @ values.reshape(len(rows), -1).astype(np.float64)

    def sums(self, measures: Arrays, parts: Sequence[np.ndarray]) -> Summary:
        """Return what the tests need of a summary, with a row for each part, which lists rows of the measures."""
        counts = np.array([len(rows) for rows in parts])
        examples = np.full(len(parts), Examples(), object)
        if not counts.any():
            return Summary.of({}, examples, count=counts)
        rows = np.concatenate(parts)
        group = np.repeat(np.arange(len(parts)), counts)
        served = ["tu_bins", *(name for name, measure in _SUMS.items() if measure in measures)]
        sums = {name: self.totals(measures, name, rows, group, len(parts)) for name in served}
        if "tu" in measures:
            sums |= quantile_sketch.tally(quantile_sketch.buckets(measures["tu"][rows]), group, len(parts))
        return Summary.of(sums, examples, count=counts, flagged=np.bincount(group, measures["ood"][rows], len(parts)))

    def windows(
        self, measures: Arrays, rejected: Sequence[Mapping[str, Any]], placed: Placed
    ) -> Iterator[WindowSummary]:
        """Summarise records by window."""
        for index, members in groups(placed.indices):
            segments, places = pooled(placed.segments[members], self.segments)
            rows = placed.rows[members]
            parts = [rows[own] for _, own in groups(np.array(places))]
            valid = self.sums(measures, [part[part >= 0] for part in parts])
            others = Summary.of(
                examples=np.array([_examples(measures, rejected, part) for part in parts], object),
                invalid=np.bincount(places, rows < 0),
                untimed=np.bincount(places, placed.is_untimed[members]),
                elapsed=np.bincount(places, placed.elapsed[members]),
                astray=np.bincount(places, placed.is_astray[members]),
            )
            summary = Summary(valid.tallies + others.tallies, valid.sums, others.examples)
            sample = Candidates.of(int(index), measures, rows[rows >= 0], placed.segments[members][rows >= 0])
            pool = left_out(placed.segments[members], segments)
            yield WindowSummary(int(index), self.reference_id, segments, summary, sample, pool)


def _examples(measures: Arrays, rejected: Sequence[Mapping[str, Any]], part: np.ndarray) -> Examples:
    why = reasons.of_rejected(rejected[row] for row in ~part[part < 0])
    rows = part[part >= 0]
    if not len(rows):
        return Examples(reasons=why)
    scores = measures["score"][rows]
    high = scores >= np.sort(scores)[-STRANGEST:][0]
    strangest = sorted(zip(scores[high].tolist(), measures["id"][rows[high]].tolist(), strict=True), reverse=True)
    unseen = {}
    for name in measures:
        if name.startswith(UNSEEN) and any(measures[name][rows]):
            unseen[name.removeprefix(UNSEEN)] = min(filter(None, measures[name][rows]))
    logits = None
    if "logits" in measures:
        columns = [measures[name][rows] for name in ("draw", "predicted_class", "logits")]
        logits = logit_sample(np.column_stack(columns).astype(np.float32))
    skewed = []
    if "served" in measures:
        differing = rows[measures["served"][rows, 1]]
        skewed = heapq.nsmallest(SKEWED, zip(measures["id"][differing], measures["quote"][differing], strict=True))
    return Examples(strangest[:STRANGEST], why, unseen, logits, skewed)
