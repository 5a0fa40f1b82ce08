"""Late labels as they reach a live monitor."""

import collections
import math
import time

import numpy as np
import pyarrow as pa

from tu_transforms.alarms.alerts import AlertWriter
from tu_transforms.alarms.rows import Judged, Row
from tu_transforms.connectors.source import Poll
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summary import UNPLACED
from tu_transforms.labels import windows
from tu_transforms.labels.join import COLUMNS, Join
from tu_transforms.labels.reading import Labels
from tu_transforms.labels.watch import LabelWatch
from tu_transforms.runs.live import LiveStream
from tu_transforms.runs.refilling import MOST_RECORDS
from tu_transforms.scoring.gathering import Gathered
from tu_transforms.scoring.scored import ScoredBatch

_RECORDS_IN_MEMORY = 200_000
_ROWS_IN_MEMORY = 10_000
_JOINED_RECORDS = 20_000
_OUTAGE_SECONDS = 60


class LiveLabels:
    """Until the first label comes this costs next to nothing. One thread at a time uses it.

    The join can always be made again from the output, so it is not saved. A monitor without an output holds its last
    scores in memory until then.
    """

    def __init__(self, stream: LiveStream, policy: AlarmPolicy, *, is_holding: bool) -> None:
        self.watch: LabelWatch | None = None
        self.is_holding = is_holding
        self._stream = stream
        self._state = stream.state
        self._policy = policy
        self._new = Gathered([*COLUMNS, "prediction"], _JOINED_RECORDS)
        self._places: list[np.ndarray] = []
        self._held: collections.deque[pa.Table] = collections.deque()
        self._rows: collections.deque[Row] = collections.deque(maxlen=_ROWS_IN_MEMORY)
        self._unpruned = 0
        self._reached_at: dict[str, float] = {}
        self._trouble = ""
        self._trouble_ends = -math.inf
        self._has_news = True
        self._rests_until = 0.0
        self._judged = UNPLACED if self._state.closed is None else self._state.closed

    def start(self, join: Join) -> None:
        """Go on with a join that may have the earlier records and labels."""
        self.watch = LabelWatch(join, self._state.labels)
        self.is_holding = True
        windows.add_rows(join, self._rows, self._policy.windowing)
        self._rows.clear()
        self._join_new()

    def add_scores(self, batch: ScoredBatch) -> None:
        """Take in a batch, before it is added to its windows."""
        if self.is_holding and len(batch.scores):
            places = batch.times
            if self._policy.windowing.by_count:
                places = self._stream.next_ordinal() + np.arange(len(batch.rows))
            self._new.add(batch.scores)
            self._places.append(places[batch.rows >= 0])
            if self._new.is_full:
                self._join_new()

    def add_labels(self, labels: Labels) -> None:
        assert self.watch
        self._join_new()
        self.watch.add(labels)
        self._count(len(labels.table))
        self._has_news = True

    def note(self, source: str, poll: Poll) -> None:
        """Take note of the labels that a source cannot give."""
        now = time.monotonic()
        if poll.reachable or source not in self._reached_at:
            self._reached_at[source] = now
        reasons = [*poll.unread, *[f"{source} cannot be reached"] * (now - self._reached_at[source] > _OUTAGE_SECONDS)]
        if reasons:
            self._trouble = reasons[0]
            self._trouble_ends = now + 2 * _OUTAGE_SECONDS  # A file that stays unreadable is reported each minute.
            self._state.labels.unused.give_up(self._trouble)
            self._has_news = True

    def judge(self, judged: Judged, *, at_once: bool = False) -> None:
        """Add to rows and alerts what the labels show, and add the alerts that they raise.

        Between two windows, labels that keep coming take at most a tenth of the time, unless they are wanted `at_once`.
        """
        closed = self._state.closed
        started = time.monotonic()
        if self.watch is None:
            if self.is_holding:
                self._rows.extend(map(windows.essential, judged.rows))
        elif closed is not None and (judged.rows or (self._has_news and (at_once or started >= self._rests_until))):
            self._join_new()
            windows.add_rows(self.watch.join, judged.rows, self._policy.windowing)
            writer = AlertWriter(self._policy, self._state.reference_id, self._state.mark)
            alerts = self.watch.review(writer, closed, judged.rows, judged=self._judged)
            count = sum(row["segment"] is None for row in judged.rows)
            if started < self._trouble_ends:
                self._state.labels.unused.give_up(self._trouble)
            alerts += self.watch.check(writer, closed, count)
            for alert in judged.alerts:
                alert["data"]["measured"] = self._state.labels.measured(alert["data"]["segment"])
            judged.alerts.extend(alerts)
            self._state.totals.update(Judged([], alerts).totals() if alerts else {})
            self._has_news = False
            self._rests_until = started + 10 * (time.monotonic() - started)
        self._judged = UNPLACED if closed is None else closed

    def finish(self) -> Judged:
        """Return the alert for labels that wait for their records, since no more will come."""
        judged = Judged([], [])
        if self.watch and self._state.closed is not None:
            writer = AlertWriter(self._policy, self._state.reference_id, self._state.mark)
            judged.alerts.extend(self.watch.check(writer, self._state.closed, math.inf))
            self._state.totals.update(judged.totals())
        return judged

    def _join_new(self) -> None:
        """Give the new scores their windows, and hand them on."""
        if self._new:
            indices = np.concatenate(self._places) // self._policy.windowing.size
            self._held.append(self._new.take().append_column("window", pa.array(indices)))
            self._places = []
        while self._held and (self.watch or sum(map(len, self._held)) - len(self._held[0]) >= _RECORDS_IN_MEMORY):
            table = self._held.popleft()
            if self.watch:
                self.watch.join.add_scores(table, table["window"].to_numpy())
                self._count(len(table))

    def _count(self, added: int) -> None:
        self._unpruned += added
        if self.watch and self._unpruned >= MOST_RECORDS // 4:
            self.watch.join.keep_last(MOST_RECORDS)
            self._unpruned = 0
