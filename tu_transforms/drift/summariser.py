"""From the measures of records to the summaries of their windows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays, groups
from tu_transforms.detectors.p_values import bin_edges
from tu_transforms.drift import cells, logit_sample, quantile_sketch, reasons
from tu_transforms.drift.seasons import NO_SLOT
from tu_transforms.drift.summary import STRANGEST, Summary, WindowSummary

TU_BINS = 32
UNSEEN = "unseen/"
"""Before a column's key, this names the measure that holds its unseen values, and empty text for other records."""
_SUMMED = ("vector", "profile", "tu_layers", "cells", "familiar")


class Summariser:
    """Summarises tables of measures, which also have the columns `score`, `ood` and `id`.

    The measures for columns, seasons and the estimate are there only if the reference serves those.
    """

    def __init__(self, calibration: Arrays, classes: int, noise: float) -> None:
        self.classes = classes
        self.segments = frozenset(calibration["segment"].tolist() if "segment" in calibration else ())
        """The segments that the calibration records come from."""
        self._edges = bin_edges(calibration["tu"], TU_BINS, noise)

    def tu_bins(self, tu: np.ndarray) -> np.ndarray:
        """Return the bin of each TU, among bins that hold equal shares of the calibration records."""
        return np.searchsorted(self._edges, tu)

    def total(self, measures: Arrays, name: str, rows: np.ndarray) -> np.ndarray:
        """Return the sum of a measure over some rows, as a vector. Bins and cells are counted."""
        if name == "tu_bins":
            return np.bincount(self.tu_bins(measures["tu"][rows]), minlength=TU_BINS).astype(np.float64)
        values = measures[name][rows].reshape(len(rows), -1)
        return cells.tally(values) if name == "cells" else values.sum(axis=0, dtype=np.float64)

    def sums(self, measures: Arrays, rows: np.ndarray) -> Summary:
        """Return the part of a summary that the tests need."""
        classes = measures["predicted_class"][rows]
        sums: Arrays = {"classes": np.bincount(classes, minlength=self.classes).astype(np.float64)}
        for name in measures.keys() & ("tu", "right"):
            sums[f"class_{name}"] = np.bincount(classes, measures[name][rows], minlength=self.classes)
        if "slot" in measures:
            sums["slots"] = np.bincount(measures["slot"][rows], minlength=NO_SLOT + 1).astype(np.float64)
        sums |= {name: self.total(measures, name, rows) for name in ("tu_bins", *measures.keys() & _SUMMED)}
        return Summary(len(rows), 0, int(measures["ood"][rows].sum()), dict(sorted(sums.items())))

    def summary(self, measures: Arrays, rows: np.ndarray, invalid: int = 0) -> Summary:
        """Summarise some rows, beside which `invalid` records were rejected."""
        if not len(rows):
            return Summary(invalid=invalid)
        summary, scores = self.sums(measures, rows), measures["score"][rows]
        high = scores >= np.sort(scores)[-STRANGEST:][0]
        strangest = sorted(zip(scores[high].tolist(), measures["id"][rows[high]].tolist(), strict=True), reverse=True)
        summary.invalid, summary.strangest = invalid, strangest[:STRANGEST]
        summary.tu_buckets = quantile_sketch.tally(quantile_sketch.buckets(measures["tu"][rows]))
        if "draw" in measures:
            parts = [measures[name][rows] for name in ("draw", "predicted_class", "logits")]
            summary.logits = logit_sample.kept(np.column_stack(parts).astype(np.float32))
        for name in (name for name in measures if name.startswith(UNSEEN)):
            if value := min(filter(None, measures[name][rows]), default=""):
                summary.unseen[name.removeprefix(UNSEEN)] = value
        return summary

    def windows(
        self,
        measures: Arrays,
        rows: np.ndarray,
        indices: np.ndarray,
        segments: Sequence[str] | None,
        rejected: Sequence[Mapping[str, Any]],
    ) -> Iterator[WindowSummary]:
        """Summarise records by window. Each has a window index, a segment, and a row.

        That is its row of `measures`, or else the bitwise inverse of its row of `rejected`.
        """

        def summarise(chosen: np.ndarray) -> Summary:
            summary = self.summary(measures, chosen[chosen >= 0], int((chosen < 0).sum()))
            if summary.invalid:
                summary.reasons = reasons.of_rejected(rejected[row] for row in ~chosen[chosen < 0])
            return summary

        names = [] if segments is None else sorted(set(segments))
        code_of = {name: code for code, name in enumerate(names)}
        codes = np.fromiter(map(code_of.get, () if segments is None else segments), np.int64)
        for index, members in groups(indices):
            parts = () if segments is None else groups(codes[members])
            by_segment = {names[code]: summarise(rows[members[part]]) for code, part in parts}
            yield WindowSummary(index).merged(WindowSummary(index, summarise(rows[members]), by_segment), self.segments)
