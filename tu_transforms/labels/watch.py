"""Moving the alarms on as labels come and windows close. A monitor and `tu accuracy` both drive this one class."""

import collections
import logging
import math
import time
from collections.abc import Iterable, Sequence

import pyarrow as pa

from tu_transforms.alarms.accuracy import POOLS, Question
from tu_transforms.alarms.alerts import AlertWriter
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.labels import LabelAlarms
from tu_transforms.alarms.rows import Row
from tu_transforms.drift.labelled import History, Pool
from tu_transforms.drift.summary import UNPLACED
from tu_transforms.labels import windows
from tu_transforms.labels.join import Arrival, Join
from tu_transforms.labels.reading import Labels
from tu_transforms.records.layout import listing

_WARN_SECONDS = 600
_LOG = logging.getLogger(__name__)


class LabelWatch:
    """Judges the labels in a join. It changes `alarms`, which the caller saves."""

    def __init__(self, join: Join, alarms: LabelAlarms) -> None:
        self.join = join
        self.alarms = alarms
        self._next = UNPLACED
        self._joined = join.joined
        self._warned_at = -math.inf

    def add(self, labels: Labels) -> None:
        """Join labels, and take note of those that reach no record."""
        arrival = self.join.add_labels(labels.table)
        reason = labels.reason or (ambiguity(arrival) if arrival.ambiguous else "")
        if labels.unread and not reason:
            reason = f"{labels.unread:,} lines of the labels cannot be read"
        if reason and time.monotonic() - self._warned_at > _WARN_SECONDS:
            self._warned_at = time.monotonic()
            _LOG.warning("Some labels are left out, since %s.", reason)
        self.alarms.unused.note_unfit(len(labels.table), labels.unfit, labels.reason)
        if count := arrival.new + labels.unfit + labels.unread:
            self.alarms.unused.add(count, reason or strangeness(self.join, labels.table))

    def review(
        self, writer: AlertWriter, last: int, rows: Sequence[Row] = (), *, judged: int = UNPLACED
    ) -> list[Event]:
        """Judge the labels that are new in the windows up to the `last`, and return the alerts.

        The `rows` are those that are yet to be written. Each gets what was known when its window closed. An alert
        is of the labelled window, unless a later one was `judged` before the labels came.
        """
        new = collections.defaultdict(list)
        for row in rows:
            new[windows.index_of(row, writer.policy.windowing)].append(row)
        first = min(self._next, *new, math.inf if self.join.touched is None else self.join.touched)
        has_news = self.join.touched is not None or self.join.labelled(first, last)
        self.join.touched = None
        self._next = last + 1
        alerts = []
        histories = collections.defaultdict[str | None, History](lambda: History(self.join.task))
        start = self.join.start_before(int(first), POOLS[-1]) if has_news else math.inf
        for window, parts in windows.labelled(self.join, start, last):
            own = new.pop(window, [])
            self._correct(own, window)
            for row, sums in parts:
                segment = row["segment"]
                histories[segment].add(window, sums)
                if window >= first and Pool(self.join.task, window, window, sums)["labelled"]:
                    question = Question(histories[segment], segment, writer, max(window, judged))
                    alerts += self.alarms.step(question, window, row["reference_id"])
            self._show(own)
        for window, own in new.items():
            self._correct(own, window)
            self._show(own)
        return alerts

    def check(self, writer: AlertWriter, present: int, closed: float) -> list[Event]:
        """Move the alarm for unused labels on, now that so many more windows have closed."""
        has_joined = self.join.joined > self._joined
        self._joined = self.join.joined
        return self.alarms.unused.step(writer, present, closed, has_joined=has_joined)

    def _correct(self, rows: Iterable[Row], window: int) -> None:
        for row in rows:
            if row["segment"] in self.alarms.segments:
                self.alarms.segments[row["segment"]].correct(row, window)

    def _show(self, rows: Iterable[Row]) -> None:
        for row in rows:
            row["measured"] = self.alarms.measured(row["segment"])


def ambiguity(arrival: Arrival) -> str:
    return (
        f"{arrival.ambiguous:,} labels have an id that several records have, such as {arrival.example!r}. "
        "Give each label the time of its record too, in a column of the same name"
    )


def strangeness(join: Join, labels: pa.Table) -> str:
    own = listing(labels["id"].unique()[:3].to_pylist())
    return (
        f"no id of the labels, such as {own}, is that of a scored record, such as "
        f"{listing(join.some_ids())}. Give each label the id that its record has in the scores"
    )
