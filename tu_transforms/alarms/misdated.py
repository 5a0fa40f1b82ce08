"""Which windows hold only wrongly dated records. Following those would make every later record late."""

import time

from tu_transforms.alarms.state import MonitorState
from tu_transforms.drift.summary import MIN_RECORDS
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

    It does if it is unreachable, or if too few records to test have come since a gap of a day.
    """
    last, records = state.silence.last, 0
    if windowing.by_count or last is None:
        return False
    if is_unreachable(windowing, index, last):
        return True
    for earlier in sorted((earlier for earlier in state.open if earlier <= index), reverse=True):
        if _is_gap(windowing, earlier, index):
            return True
        index, records = earlier, records + state.open[earlier].overall.records
        if records >= MIN_RECORDS:
            return False
    return _is_gap(windowing, last, index)


def not_worth_waiting_for(windowing: Windowing, state: MonitorState) -> list[int]:
    """Return the open windows that are unreachable, and the furthest tiny ones if over a thousand lie far ahead."""
    far = [i for i, window in state.open.items() if window.is_tiny and i > (state.closed or 0) + _FAR_WINDOWS]
    unreachable = [index for index in state.open if is_unreachable(windowing, index, state.silence.last)]
    return sorted({*unreachable, *sorted(far)[_MOST_WAITING:]})


def _is_gap(windowing: Windowing, earlier: int, later: int) -> bool:
    return later - earlier > max(DAY // windowing.size, 3)
