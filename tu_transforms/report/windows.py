"""The rows of windows as one compact table. A year has half a million of them."""

import collections
from typing import Any

import numpy as np

from tu_transforms.alarms.rows import Row
from tu_transforms.drift.impact import MOST_COLUMNS
from tu_transforms.drift.window_tests import FINDINGS
from tu_transforms.report.alarms import Span, span
from tu_transforms.settings import WARNING

LEVELS = ("0.05", "0.25", "0.5", "0.75", "0.95")
ESTIMATES = ("accuracy", "mae", "low", "high", "usual", "recall", "usual_recall")
COUNTS = ("count", "scored", "flagged", "invalid")
MOVES = MOST_COLUMNS
_WINDOW = np.dtype(
    [(name, float) for name in ("start", "end")]
    + [(name, np.int32) for name in ("segment", *COUNTS)]
    + [(name, bool) for name in ("by_count", "judged", "shifted", "critical", "continued")]
    + [("quantiles", np.float32, len(LEVELS))]
    + [(name, np.float32) for name in ESTIMATES]
    + [("columns", np.int16, MOVES), ("findings", np.int8, MOVES), ("effects", np.float32, MOVES)]
    + [("reference", "S16")]
)
_NO_MOVE = (-1, 0, 0)
_MOST_NAMES = 10_000
_MOST_MEASURED = 10_000


class Windows:
    """Keeps the last rows of the whole stream, and of the segments. Segments and columns go by their numbers."""

    def __init__(self, most: int | None, most_of_segments: int) -> None:
        self.dropped = 0
        self.segments: dict[str | None, int] = {None: 0}
        self.columns: dict[str, int] = {}
        self.measured: dict[Span, Row] = {}
        """What the monitor's own labels have shown of the whole stream, by their period."""
        self._whole: collections.deque[bytes] = collections.deque(maxlen=most)
        self._of_segments: collections.deque[bytes] = collections.deque(maxlen=most_of_segments)

    def add(self, row: Row) -> None:
        if row["segment"] is not None:
            if _number(self.segments, row["segment"]) > 0:
                self._of_segments.append(self._packed(row))
            return
        self.dropped += len(self._whole) == self._whole.maxlen
        self._whole.append(self._packed(row))
        if measured := row.get("measured"):
            self.measured[span(measured)] = dict(measured)
            if len(self.measured) > _MOST_MEASURED:
                del self.measured[next(iter(self.measured))]

    def tables(self) -> dict[str | None, np.ndarray]:
        """Return the windows of the whole stream under None, and those of each segment, in order."""
        rows = _newest_first(self._of_segments)
        rows = rows[np.argsort(rows["segment"], kind="stable")]
        borders = np.searchsorted(rows["segment"], np.arange(len(self.segments) + 1))
        found = {name: _distinct(rows[borders[at] : borders[at + 1]]) for name, at in self.segments.items()}
        return {name: own for name, own in found.items() if len(own)} | {None: self.whole()}

    def whole(self) -> np.ndarray:
        return _distinct(_newest_first(self._whole))

    def _packed(self, row: Row) -> bytes:
        counts = row["count"], row["count"] - row.get("unscored", 0), row["ood_count"], row["invalid"]
        shifted = row["shifted"] is True
        verdict = row["shifted"] is not None, shifted, shifted and row.get("severity") != WARNING
        quantiles = [row["tu_quantiles"].get(level, 0) for level in LEVELS]
        estimates = map((row.get("estimate") or {}).get, ESTIMATES)  # NumPy turns None into NaN.
        moves = [
            (_number(self.columns, column["name"]), FINDINGS.index(column["finding"]), column["effect"])
            for column in row.get("columns", ())[:MOVES]
        ]
        values = (
            *span(row),
            self.segments[row["segment"]],
            *counts,
            row["start"] is None,
            *verdict,
            "continued" in row,
            quantiles,
            *estimates,
            *zip(*moves, *[_NO_MOVE] * (MOVES - len(moves)), strict=True),
            row["reference_id"].encode(),
        )
        return np.array(values, _WINDOW).tobytes()


def figure_of(windows: np.ndarray) -> str:
    """Return the name of the figure that some windows estimate."""
    return "accuracy" if np.isnan(windows["mae"]).all() else "mae"


def mean(windows: np.ndarray, figure: str) -> float:
    """Return the mean of a figure over the scored records of the windows that have it, or NaN."""
    known = windows[~np.isnan(windows[figure]) & (windows["scored"] > 0)]
    return float(np.average(known[figure], weights=known["scored"])) if len(known) else np.nan


def _number(numbers: dict[Any, int], name: str) -> int:
    return numbers.setdefault(name, len(numbers)) if len(numbers) < _MOST_NAMES else numbers.get(name, -1)


def _newest_first(rows: collections.deque[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(reversed(rows)), _WINDOW)


def _distinct(found: np.ndarray) -> np.ndarray:
    """Of a window that several runs judged, the last run's row counts.

    One that a later run continued has the records of both, and the verdict of its larger part.
    """
    rests = found[found["continued"]]
    found = np.concatenate([found[~found["continued"]], rests])
    _, places = np.unique(found["start"], return_index=True)
    windows = found[places]
    for place in np.setdiff1d(np.arange(len(found) - len(rests), len(found)), places):
        rest = found[place]
        at = np.searchsorted(windows["start"], rest["start"])
        sums = {name: windows[name][at] + rest[name] for name in COUNTS}
        if rest["count"] > windows["count"][at]:
            windows[at] = rest
        for name, total in sums.items():
            windows[name][at] = total
    return windows
