"""How a partition delivers: how long it pauses, and how far its records are out of order.

A delivery is what comes between two moments at which the partition has nothing more. Lengths are in seconds.
"""

from dataclasses import dataclass

import numpy as np

from tu_transforms.timestamps import DAY, SECOND

LEAST_WAIT = 5.0
_LONGEST = DAY / SECOND
_FIRST_SPAN = 3600.0
_ORDINARY_PAUSE = 10.0
_BRIEF = 30.0  # A first verdict waits no longer for other senders, and a replay's file of more is a backlog.
_LEAST_DISORDER_LIMIT = 60.0
_PAUSES = 2
_DISORDERS = 1.5
_PAUSE_HALF_LIFE = 10  # In pauses.
_DISORDER_HALF_LIFE = 100  # In windows, or in lengths of the disorder if that is longer.
_SPREADS = 4


@dataclass
class Rhythm:
    """What has been learnt of one partition."""

    pause: float = 0.0
    """The longest recent wait for a delivery. An outage can only double it."""
    span: float = 0.0
    """The time that the latest delivery covers. The next one will take about as long."""
    longest_span: float = _FIRST_SPAN
    """If the latest delivery covers more than this, it is a backlog."""
    disorder: float = 0.0
    """How far records have recently been behind those that came before them."""
    source: str = ""
    """The file that is being delivered, whose times begin at `first`, and which began to come at `opened`."""
    first: int | None = None
    opened: float = 0.0
    began: float | None = None
    """When the first delivery came, if it was of the present."""
    deliveries: int = 0

    @property
    def period(self) -> float:
        return max(self.pause, self.span)

    @property
    def wait(self) -> float:
        """After so long without a record, the partition is idle."""
        return max(LEAST_WAIT, _PAUSES * self.period, _DISORDERS * self.disorder)

    def delay(self, now: float) -> float:
        """Return how far behind its latest time the partition may still bring records.

        At first, another sender's file of the same time may be on its way.
        """
        is_new = self.began is not None and now - self.began < min(_DISORDERS * self.span, _BRIEF)
        return max(_DISORDERS * self.disorder, self.span if is_new else 0)

    def take(self, source: str, times: np.ndarray, known: int | None, quiet: float, now: float) -> None:
        """Learn the pace from believed times, which come after so much quiet to a partition at the `known` time."""
        if known is not None:
            times = times[times >= known - self._disorder_limit * SECOND]
        if not len(times):
            return
        if self.first is None:
            self.deliveries += 1
            if self.deliveries > 1:
                self.longest_span = min(_PAUSES * max(quiet, self.period), _LONGEST)
        if quiet > 0:
            faded = self.pause * 0.5 ** (quiet / (_PAUSE_HALF_LIFE * max(self.pause, 1)))
            self.pause = max(faded, min(quiet, max(self.wait, _ORDINARY_PAUSE), _LONGEST))
        middle = _median(times)
        times = times[np.abs(times - middle) <= _SPREADS * _median(np.abs(times - middle))]
        if self.first is None or source != self.source:
            self.first = int(times.min())
            self.opened = now
        self.source = source
        at_once = (int(times.max()) - self.first) / SECOND - (now - self.opened)  # It is none in a steady flow.
        self.span = min(max(at_once, 0), self.longest_span)
        if not is_present(int(times.max()), now):
            if self.deliveries > 1 or self.span > _BRIEF:  # A replay can have any pace, which only its pauses show.
                self.span = 0.0
        elif known is None:
            self.began = now

    def take_order(self, times: np.ndarray, known: int, window: int) -> None:
        """Learn from records that are behind the `known` time. Those far behind are stale, or have wrong clocks."""
        behind = (known - times) / SECOND
        middle = _median(behind)
        if middle > self._disorder_limit:
            return
        passed = max(-middle, 0)
        self.disorder *= 0.5 ** (passed / (_DISORDER_HALF_LIFE * max(window / SECOND, self.disorder)))
        self.disorder = float(behind[behind <= self._disorder_limit].max(initial=self.disorder))

    def end_delivery(self) -> None:
        self.first = None

    @property
    def _disorder_limit(self) -> float:
        return max(_LEAST_DISORDER_LIMIT, _PAUSES * self.period)


def _median(values: np.ndarray) -> float:
    """NumPy's own takes far longer for a few values."""
    ascending = np.sort(values)
    return (float(ascending[(len(values) - 1) // 2]) + float(ascending[len(values) // 2])) / 2


def is_present(moment: int, now: float) -> bool:
    return abs(moment - now * SECOND) < DAY
