"""A stream as it arrives: the judge, with the watermark and the clock that tell it when to close a window."""

import dataclasses
import logging
import math
import time
from collections.abc import Mapping
from typing import Self

import numpy as np

from tu_transforms.alarms.belief import AGREEING
from tu_transforms.alarms.judge import Judge
from tu_transforms.alarms.rhythm import LEAST_WAIT
from tu_transforms.alarms.rows import Judged, Row
from tu_transforms.alarms.silence import Stalls
from tu_transforms.alarms.watermark import Backlog, Watermark
from tu_transforms.connectors.source import Poll
from tu_transforms.drift import reasons
from tu_transforms.drift.examples import Examples
from tu_transforms.drift.summariser import Summariser
from tu_transforms.drift.summary import UNPLACED, Summary, WindowSummary
from tu_transforms.output.state import RunState
from tu_transforms.records.limits import CHUNK_ROWS
from tu_transforms.runs import intake, resume
from tu_transforms.runs.metrics import Status
from tu_transforms.scoring.repeats import Latest, Seen
from tu_transforms.scoring.scored import Neighbours, ScoredBatch, summaries
from tu_transforms.timestamps import NO_TIME, SECOND

_WARN_SECONDS = 600
_MOST_WAITING = 128
_LOG = logging.getLogger(__name__)


class LiveStream:
    """Methods take the wall clock, in seconds. One thread at a time uses it."""

    def __init__(self, judge: Judge, saved: RunState, idle_after: float | None, seen: Seen) -> None:
        self.judge = judge
        self.state = judge.state
        self._policy = judge.tester.policy
        self._windowing = self._policy.windowing
        self.watermark = Watermark(self._policy, idle_after, saved.watermark)
        self.judged_at = saved.judged_at or time.time()
        """When a window with scored records was last judged."""
        self._stalls = Stalls(self._policy, LEAST_WAIT if idle_after is None else idle_after)
        self._seen = seen
        self._latest = Latest()
        self._neighbours: dict[str, Neighbours] = {}
        self._polls: Mapping[str, Poll] = {}
        self._last_rows: dict[str | None, Row] = {}
        self._waiting: list[ScoredBatch] = []
        """Batches that are yet to be summarised, which costs far less for many at once."""
        self._waiting_records = 0
        self._summariser = judge.tester.calibration.summariser
        self._has_placed = False
        self._warned_at = -math.inf

    @classmethod
    def of(cls, start: resume.Start) -> Self:
        """Return the stream that a monitor starts with. A source that resumes brings no record a second time."""
        config = start.pair.config
        state = start.state
        seen = Seen()
        if not start.is_resumed:
            seen = resume.seen(config, state, config.night.earlier)
        elif state.monitor and state.monitor.unsealed:
            seen = resume.seen(config, state, config.folder)
        return cls(Judge(start.pair.tester, state.monitor), state, config.idle_seconds, seen)

    def add(self, partition: str, batch: ScoredBatch, summariser: Summariser, now: float) -> ScoredBatch:
        """Add a batch to its windows, and return it with its late records marked."""
        counted = batch
        if self._windowing.by_count:
            ordinals = self.next_ordinal() + np.arange(len(batch.rows))
            counted = dataclasses.replace(batch, ordinals=ordinals)
        else:
            source = None if partition == intake.SOURCE else batch.source
            self.watermark.observe(partition, batch.own_times, now, source=source)
            self.watermark.observe(partition, batch.message_times, now, are_own=False, source=source)
            self.watermark.fall_back(partition, self._reopen)
            batch = self._neighbours.setdefault(partition, Neighbours()).placed(batch)
            batch = batch.in_stream(self.state.sealed, self._windowing).without(self._seen)
            if batch.late.sum() >= AGREEING:  # If these have come before, so may have those of the open windows.
                batch = batch.without(self._latest)
            self._latest.add(batch.scores)
            counted = batch
            if batch.places[0] != NO_TIME:
                self.judge.place_unplaced(int(batch.places[0]) // self._windowing.size)
        if summariser is not self._summariser:
            self.settle()
            self._summariser = summariser
        self._waiting.append(counted)
        self._waiting_records += len(batch.rows)
        is_placed = (batch.places != NO_TIME) | self._windowing.by_count
        self._has_placed |= bool(is_placed.any())
        is_full = self._waiting_records >= CHUNK_ROWS or len(self._waiting) >= _MOST_WAITING
        if is_full or self.state.closed is None or not is_placed.all():
            self.settle()
        if batch.late.any() and now - self._warned_at > _WARN_SECONDS:
            self._warned_at = now
            behind = ((self.watermark.time or 0) - int(batch.times[batch.late].min())) / SECOND
            _LOG.warning("Records are up to %.0f s late, and so in no window. If many are, that is an alarm.", behind)
        return batch

    def settle(self) -> None:
        """Put the waiting batches in their windows. This comes before anything that looks at the open windows."""
        for window in summaries(self._waiting, self._summariser, self._windowing):
            self.judge.add(window)
        self._waiting = []
        self._waiting_records = 0

    def next_ordinal(self) -> int:
        """In count windows, return the place of the next record."""
        return self.state.next_ordinal(self._windowing) + self._waiting_records

    def advance(
        self, polls: Mapping[str, Poll], now: float, *, is_idle: bool | None = None, limit: float = math.inf
    ) -> Judged:
        """Judge the windows that close after a poll of each source, but none that ends after the `limit`."""
        self._polls = polls
        backlog = self._backlog()
        for poll in polls.values():
            if poll.lost:
                self.settle()
                self.judge.add(WindowSummary.of_lost(self.state.reference_id, poll.lost))
            for reason in poll.unread:
                unread = Summary.of({}, Examples(reasons=reasons.one(reason, 1, reason)), unread=1)
                self.judge.add(WindowSummary.of(UNPLACED, self.state.reference_id, {None: unread}))
        if self._windowing.by_count:
            reached: int | None = self.next_ordinal()
        else:
            earliest = {name: time for poll in polls.values() for name, time in poll.earliest.items()}
            reached = self.watermark.advance(backlog, now, earliest)
            if reached is not None and reached > limit:
                reached = int(limit) if math.isfinite(limit) else None
        if is_idle is None:
            is_idle = set(backlog.values()) == {Backlog.NONE}
        closes = reached is not None and not self.state.is_sealed(self._policy.last_closed(reached))
        if closes or is_idle or self.state.unplaced.segments:
            self.settle()
        judged = self.judge.advance(reached, is_idle=is_idle)
        if is_idle:
            judged.extend(self.judge.drop_unreachable())

        down = [name for name, poll in polls.items() if not poll.reachable]
        rhythm = max(map(self.watermark.wait, backlog), default=0)
        closed = self.state.closed
        finding = self._stalls.finding(now, unreachable=down, has_read=self._has_placed, closed=closed, rhythm=rhythm)
        self._has_placed = False
        if finding:
            judged.extend(self.judge.stall(finding))
        return self._noted(judged)

    def close(self) -> Judged:
        """Judge the open windows. A restart can still add its rest to the last."""
        self.settle()
        return self._noted(self.judge.close())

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
            period = max(period, *map(self.watermark.pause, self._backlog()), 0)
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
            firing=tuple((kind, at, kept["severity"], kept["column"], kept.get("cause")) for kind, at, kept in firing),
            windows=self._last_rows,
        )

    def _reopen(self, time: int) -> bool:
        index = time // self._windowing.size
        if not self.state.is_sealed(index):
            return False
        self.settle()
        return self.judge.reopen(index)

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
                if row["count"]:
                    self.judged_at = time.time()
            self._last_rows[row["segment"]] = row
        return judged
