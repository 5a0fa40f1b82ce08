"""Which windows hold only wrongly dated records. Following those would make every later record late."""

import collections
import time
from collections.abc import Iterable

from tu_transforms.alarms.silence import FEW, SILENT_RECORDS
from tu_transforms.alarms.state import MonitorState
from tu_transforms.drift.summary import UNPLACED
from tu_transforms.drift.windowing import Windowing
from tu_transforms.timestamps import DAY, SECOND

_FUTURE_GAP = 30 * DAY
_MOST_WAITING, _FAR_WINDOWS = 1000, 10_000


def is_future(windowing: Windowing, index: int) -> bool:
    """Say whether a window starts more than a day from now."""
    return not windowing.by_count and index * windowing.size > time.time() * SECOND + DAY


def is_unreachable(windowing: Windowing, index: int, last: int | None) -> bool:
    """Say whether a window lies in the future, and a month or more ahead of a stream that does not."""
    if last is None or (index - last) * windowing.size < _FUTURE_GAP:
        return False
    return is_future(windowing, index) and not is_future(windowing, last)


def is_suspect(windowing: Windowing, index: int, state: MonitorState) -> bool:
    """Say whether an open window would count as misdated if the input ended with it.

    It does if it is unreachable, or if only a few records have come since a gap or lie in the future.
    """
    last, records = state.silence.last, 0
    if windowing.by_count:
        return False
    if is_unreachable(windowing, index, last):
        return True
    for earlier in sorted((earlier for earlier in state.open if earlier <= index), reverse=True):
        if _is_gap(windowing, index - earlier, state):
            return True
        index, records = earlier, records + state.open[earlier].overall.records
        if records >= FEW:
            return False
    return is_future(windowing, index) if last is None else _is_gap(windowing, index - last, state)


def is_backfill(closed: int | None, sizes: Iterable[tuple[int, int]]) -> bool:
    """Say whether a bounded input, given as windows and their numbers of records, is all from before a state."""
    records = collections.Counter[bool]()
    for index, count in sizes:
        records[closed is not None and index <= closed] += count if index != UNPLACED else 0
    return records[True] >= FEW > records[False]


def not_worth_waiting_for(windowing: Windowing, state: MonitorState) -> list[int]:
    """Return the open windows that are unreachable, and the furthest tiny ones if over a thousand lie far ahead."""
    far = [i for i, window in state.open.items() if window.is_tiny and i > (state.closed or 0) + _FAR_WINDOWS]
    unreachable = [index for index in state.open if is_unreachable(windowing, index, state.silence.last)]
    return sorted({*unreachable, *sorted(far)[_MOST_WAITING:]})


def _is_gap(windowing: Windowing, windows: int, state: MonitorState) -> bool:
    """A gap is over three windows, and either over a day or long enough to count as silence."""
    return windows > 3 and (windows * windowing.size > DAY or (windows - 1) * state.silence.rate >= SILENT_RECORDS)
