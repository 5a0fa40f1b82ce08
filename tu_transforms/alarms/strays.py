"""The first rule of time, for an input that has ended: which windows are the stream, and which only wrong clocks made.

Strays are a minority at either end of the input. They give themselves away by standing among records of another time,
or by lying far from the rest.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tu_transforms.alarms import belief
from tu_transforms.drift.summary import WindowSummary
from tu_transforms.drift.windowing import Windowing
from tu_transforms.timestamps import DAY, HOUR, NO_TIME

LONGEST_PAUSE = 7 * DAY
"""The records of one night have no longer gap than this. Nor have they one of hours that dwarfs the rest of them."""
_ANY_PAUSE = 6 * HOUR
_PAUSE_SPANS = 12  # In the time that a quarter of the records take.
_SPREADS = 5
_ORDERED = 0.8  # The medians of neighbouring blocks differ by 4 spreads in sorted records, and by 0.4 in shuffled ones.
_THIN = 0.25


class Size(NamedTuple):
    """How many records a window has, and how many of them are `astray`."""

    window: int
    records: int
    astray: int = 0

    @classmethod
    def of(cls, summary: WindowSummary) -> "Size":
        return cls(int(summary.index), summary.records, int(summary.rows.astray.sum()))


class Body(NamedTuple):
    """The windows of the stream, from `first` to `last`."""

    first: int
    last: int
    certain: int
    """The last window that cannot be of wrong clocks. Those after it are thin, or a minority after a gap."""


def astray(times: np.ndarray, window: int) -> np.ndarray:
    """Say of each time whether it breaks the order of those around it. Records in no order have no such time."""
    found = np.zeros(len(times), bool)
    timed = np.flatnonzero(times != NO_TIME)
    count = len(timed) // belief.RECENT
    if count < 2:
        return found
    known = times[timed].astype(np.float64)
    blocks = known[: count * belief.RECENT].reshape(count, -1)
    middles = np.median(blocks, axis=1)
    spreads = np.median(np.abs(blocks - middles[:, None]), axis=1)
    if np.median(np.abs(np.diff(middles))) < _ORDERED * np.median(spreads):
        return found
    around = np.lib.stride_tricks.sliding_window_view(np.pad(middles, 1, "edge"), 3)
    margins = np.maximum(_SPREADS * spreads, window / 2)
    block = np.minimum(np.arange(len(known)) // belief.RECENT, count - 1)
    is_off = (known < (around.min(axis=1) - margins)[block]) | (known > (around.max(axis=1) + margins)[block])
    first, last = np.flatnonzero(~is_off)[[0, -1]]  # Nothing contradicts a run at either end, which may follow a gap.
    found[timed[first:last]] = is_off[first:last]
    return found


def body(sizes: Sequence[Size], windowing: Windowing, *, is_series: bool = False, earlier: int = 0) -> Body:
    """Return the stream's part of some windows, which are in order. One of a series of inputs has no long pause.

    So many `earlier` records have come before them, in windows like the first.
    """
    if windowing.by_count:
        return Body(sizes[0].window, sizes[-1].window, sizes[-1].window)
    records = np.array([size.records for size in sizes])
    weights = records.copy()
    weights[0] += earlier
    middle = _median(np.arange(len(sizes)), weights)
    usual = records[_median(np.argsort(records), weights)]
    quartiles = np.searchsorted(np.cumsum(weights), weights.sum() * np.array([0.25, 0.75]))
    quarter = min(abs(sizes[place].window - sizes[middle].window) for place in quartiles) + 1
    longest = min(max(_PAUSE_SPANS * quarter * windowing.size, _ANY_PAUSE), LONGEST_PAUSE) if is_series else math.inf
    before = _believed(sizes[middle::-1], usual, longest / windowing.size)
    after = _believed(sizes[middle:], usual, longest / windowing.size)
    certain = after[0]
    for previous, size in itertools.pairwise(after):
        if size.window - previous.window > belief.NEAR_WINDOWS + 1:
            break
        if size.records >= usual / 2:
            certain = size
    return Body(before[-1].window, after[-1].window, certain.window)


def _median(order: np.ndarray, weights: np.ndarray) -> int:
    """Return the place at which half of the weight is reached, going through the places in some order."""
    return int(order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)])


def _believed(outwards: Sequence[Size], usual: float, longest_gap: float) -> Sequence[Size]:
    """Return the windows from the middle of the stream to one of its ends, without the strays there."""
    in_place = np.cumsum([size.records - 2 * size.astray for size in outwards])
    outwards = outwards[: int(np.argmax(in_place)) + 1]
    end = len(outwards)
    fullest = 0
    for place in range(len(outwards) - 1, 0, -1):
        fullest = max(fullest, outwards[place].records)
        gap = abs(outwards[place].window - outwards[place - 1].window) - 1
        is_thin = gap > belief.FAR_WINDOWS and fullest < _THIN * usual
        if is_thin or gap > max(longest_gap, belief.NEAR_WINDOWS):
            end = place
    return outwards[:end]
