"""A stream as it arrives: the judge, with the watermark and the clock that tell it when to close a window."""

import dataclasses
import logging
import math
import time
from collections.abc import Mapping

import numpy as np

from tu_transforms.alarms.judge import Judge
from tu_transforms.alarms.rows import Judged, Row
from tu_transforms.alarms.silence import Stalls
from tu_transforms.alarms.watermark import Backlog, Watermark
from tu_transforms.connectors.source import Poll
from tu_transforms.drift import reasons
from tu_transforms.drift.examples import Examples
from tu_transforms.drift.summariser import Summariser
from tu_transforms.drift.summary import UNPLACED, Summary, WindowSummary
from tu_transforms.output.state import RunState
from tu_transforms.runs.metrics import Status
from tu_transforms.scoring.scored import Neighbours, ScoredBatch
from tu_transforms.timestamps import NO_TIME, SECOND

_WARN_SECONDS = 600
_LOG = logging.getLogger(__name__)


class LiveStream:
    """Methods take the wall clock, in seconds. One thread at a time uses it."""

    def __init__(self, judge: Judge, saved: RunState, idle_after: float) -> None:
        self.judge = judge
        self.state = judge.state
        self._policy = judge.tester.policy
        self._windowing = self._policy.windowing
        self.watermark = Watermark(self._policy, idle_after, saved.watermark)
        self.judged_at = saved.judged_at or time.time()
        """When a window with scored records was last judged."""
        self._stalls = Stalls(self._policy, idle_after)
        self._neighbours: dict[str, Neighbours] = {}
        self._polls: Mapping[str, Poll] = {}
        self._last_rows: dict[str | None, Row] = {}
        self._has_placed = False
        self._warned_at = -math.inf

    def add(self, partition: str, batch: ScoredBatch, summariser: Summariser, now: float) -> ScoredBatch:
        """Add a batch to its windows, and return it with its late records marked."""
        counted = batch
        if self._windowing.by_count:
            ordinals = self.state.next_ordinal(self._windowing) + np.arange(len(batch.rows))
            counted = dataclasses.replace(batch, ordinals=ordinals)
        else:
            self.watermark.observe(partition, batch.own_times, now)
            self.watermark.observe(partition, batch.message_times, now, are_own=False)
            self.watermark.fall_back(partition, self.judge.reopen)
            batch = self._neighbours.setdefault(partition, Neighbours()).placed(batch)
            counted = batch = batch.in_stream(self.state.closed, self._windowing)
            if batch.places[0] != NO_TIME:
                self.judge.place_unplaced(int(batch.places[0]) // self._windowing.size)
        for window in counted.windows(summariser, self._windowing):
            self.judge.add(window)
            self._has_placed |= window.index != UNPLACED
        if batch.late.any() and now - self._warned_at > _WARN_SECONDS:
            self._warned_at = now
            behind = ((self.watermark.time or 0) - int(batch.times[batch.late].min())) / SECOND
            _LOG.warning("Records are up to %.0f s late, and so in no window. Raise `allowed_lateness`.", behind)
        return batch

    def advance(
        self, polls: Mapping[str, Poll], now: float, *, is_idle: bool | None = None, limit: float = math.inf
    ) -> Judged:
        """Judge the windows that close after a poll of each source, but none that ends after the `limit`."""
        self._polls = polls
        backlog = self._backlog()
        for poll in polls.values():
            if poll.lost:
                self.judge.add(WindowSummary.of_lost(self.state.reference_id, poll.lost))
            for reason in poll.unread:
                unread = Summary.of({}, Examples(reasons=reasons.one(reason, 1, reason)), unread=1)
                self.judge.add(WindowSummary.of(UNPLACED, self.state.reference_id, {None: unread}))
        if self._windowing.by_count:
            reached: int | None = self.state.next_ordinal(self._windowing)
        else:
            earliest = {name: time for poll in polls.values() for name, time in poll.earliest.items()}
            reached = self.watermark.advance(backlog, now, earliest)
            if reached is not None and reached > limit:
                reached = int(limit) if math.isfinite(limit) else None
        if is_idle is None:
            is_idle = set(backlog.values()) == {Backlog.NONE}
        judged = self.judge.advance(reached, is_idle=is_idle)
        if is_idle:
            judged.extend(self.judge.drop_unreachable())

        down = [name for name, poll in polls.items() if not poll.reachable]
        finding = self._stalls.finding(now, unreachable=down, has_read=self._has_placed, closed=self.state.closed)
        self._has_placed = False
        if finding:
            judged.extend(self.judge.stall(finding))
        return self._noted(judged)

    def close(self, now: float) -> Judged:
        """Judge the open windows. If the last is not over by the clock, a restart can still add its rest to it."""
        judged = self.judge.close()
        if not self._windowing.by_count and self.state.closed == int(now * SECOND) // self._windowing.size:
            self.state.closed -= 1
        return self._noted(judged)

    def paused(self) -> list[str]:
        """Return the partitions that should wait for a slower one."""
        return self.watermark.ahead(self._backlog())

    def status(self, usual_tu_quantiles: Mapping[str, float]) -> Status:
        period = None
        if not self._windowing.by_count:
            last = self.state.silence.last
            # In closed hours, the next verdict is not due until the season brings records again.
            traffic = self.state.silence.volume.traffic(self.judge.tester.norm(None).traffic, self._windowing)
            waiting = 1 if last is None else traffic.next_open(last) - last
            period = (waiting * self._windowing.size + self._policy.lateness) / SECOND
        firing = self.state.firing()
        return Status(
            name=self._policy.name,
            reference_id=self.state.reference_id,
            totals=dict(self.state.totals),
            lag={name: lag for poll in self._polls.values() for name, lag in poll.lag.items()},
            source_reachable=all(poll.reachable for poll in self._polls.values()),
            watermark=self.watermark.time and self.watermark.time / SECOND,
            verdict_age=time.time() - self.judged_at,
            verdict_period=period,
            reference_tu_quantiles=usual_tu_quantiles,
            firing=tuple((kind, segment, kept["severity"], kept["column"]) for kind, segment, kept in firing),
            windows=self._last_rows,
        )

    def _backlog(self) -> dict[str, Backlog]:
        """A source that names no partition has not been reached, and may hold anything."""
        backlog: dict[str, Backlog] = {}
        for name, poll in self._polls.items():
            backlog |= dict(poll.backlog) or {name: Backlog.ORDERED}
        return backlog

    def _noted(self, judged: Judged) -> Judged:
        for row in judged.rows:
            if row["segment"] is None:
                self._last_rows = {}
                if row["tu_quantiles"]:
                    self.judged_at = time.time()
            self._last_rows[row["segment"]] = row
        return judged
