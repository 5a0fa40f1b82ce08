"""The loop of `tu monitor --follow`: poll, score, close windows, commit."""

import dataclasses
import itertools
import logging
import math
import operator
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tu_transforms import retry
from tu_transforms.alarms.events import Event, severity
from tu_transforms.alarms.monitor import WindowedMonitor
from tu_transforms.alarms.rows import Judged
from tu_transforms.alarms.watermark import Backlog, Watermark
from tu_transforms.connectors.source import Poll, Source
from tu_transforms.drift import reasons
from tu_transforms.drift.summary import UNPLACED, Summary, WindowSummary
from tu_transforms.errors import StorageError
from tu_transforms.local.metrics import Status
from tu_transforms.local.pairs import Pair, Swap
from tu_transforms.local.stalls import Stalls
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.output.writer import Journal
from tu_transforms.records.chunk import Chunk
from tu_transforms.retry import OutageLog
from tu_transforms.scoring import replay, scores
from tu_transforms.scoring.job import MonitorJob
from tu_transforms.storage import files
from tu_transforms.timestamps import NO_TIME, SECOND

_POLL_SECONDS = 0.2
_COMMIT_SECONDS, _BUCKET_COMMIT_SECONDS, _IDLE_COMMIT_SECONDS = 5.0, 30.0, 30.0
_WARN_SECONDS = 600
Sources = Mapping[str, Source]
_LOG = logging.getLogger(__name__)


class Hooks(NamedTuple):
    """What happens around a commit, and between two polls."""

    before_commit: Callable[[], None] = lambda: None
    after_commit: Callable[[list[Event]], None] = lambda alerts: None
    before_step: Callable[["Follower"], None] = lambda follower: None


class Follower:
    """Monitors sources until it is stopped. `state` is this output's own checkpoint, or what an earlier run left."""

    def __init__(
        self,
        job: MonitorJob,
        sources: Sources,
        folder: OutputFolder,
        state: RunState,
        idle_after: float,
        hooks: Hooks,
        swap: Swap | None = None,
    ) -> None:
        """`swap` is a change of model that an earlier start had begun."""
        self._sources, self._state, self._hooks, self._policy = sources, state, hooks, job.policy
        self.pair, self.swap = Pair.of(job, state.run), swap
        self.sample: Chunk | None = None
        """Some of the latest records."""
        self._monitor = WindowedMonitor(self.pair.tester, job.start)
        if swap:
            self._monitor.succeed(swap.pair.tester, swap.border)
        self._totals = self._monitor.state.totals
        self._watermark = Watermark(job.policy, idle_after, state.watermark)
        self._stalls, self._judged_at = Stalls(job.policy, idle_after), state.judged_at or time.time()
        self._journal = Journal(folder, state, scores.schema(self.pair.scorer.reference))
        self._backlog: dict[str, Backlog] = {}
        self._alerts: list[Event] = []
        self._shown: dict[str, Any] = {"reference_tu_quantiles": self.pair.scorer.reference.tu_quantiles}
        self._warned_at = self._committed_at = -math.inf
        self._commit_cost, self._has_placed = 0.0, False
        self._pause = _COMMIT_SECONDS if files.is_local(folder.path) else _BUCKET_COMMIT_SECONDS
        self._record(self._monitor.advance(None))
        self.commit()

    def run(self, stop: threading.Event) -> None:
        """Follow the sources. Open windows stay open in the checkpoint, for the next start."""
        while not stop.is_set():
            self.step()
        self.commit()

    def change_to(self, pair: Pair) -> int:
        """Have another pair take over at the first window that no record has reached, and return that window."""
        assert self.swap is None
        self.swap = Swap(pair, self._monitor.next_border())
        self._monitor.state.hand_over(border := self.swap.border)
        self._monitor.succeed(pair.tester, border)
        self._record(Judged([], []))
        self.commit()
        return border

    def step(self, clock: Callable[[], float] = time.time) -> None:
        """Poll each source once, and commit if it is time."""
        self._hooks.before_step(self)
        paused = self._watermark.ahead(self._backlog)
        polls = [source.poll(_POLL_SECONDS / len(self._sources), paused) for source in self._sources.values()]
        now, chunks = clock(), [named for poll in polls for named in poll.chunks]
        self._backlog = {name: left for poll in polls for name, left in poll.backlog.items()}
        self._backlog |= {f"#{n}": Backlog.ORDERED for n, poll in enumerate(polls) if not poll.backlog}
        self._shown["lag"] = {name: lag for poll in polls for name, lag in poll.lag.items()}
        self._shown["source_reachable"] = all(poll.reachable for poll in polls)
        for partition, pair, own in self._shares(chunks):
            for part in replay.scored(own, pair.job, pair.scorer, None):
                self._take(partition, part, pair, now)
        self._advance(polls, now)
        # An alert is committed at once, and so is the end of a burst. Others take at most a tenth of the time.
        wait = 0 if self._alerts else max(self._pause if chunks else self._pause / 5, 10 * self._commit_cost)
        if self._journal.is_full or (self._journal.changed and time.monotonic() - self._committed_at >= wait):
            self.commit()
        elif not chunks and time.monotonic() - self._committed_at >= _IDLE_COMMIT_SECONDS:
            self.commit()  # Shows that the monitor lives, and acknowledges messages that were all repeats.

    def commit(self) -> None:
        """Save outputs, source positions, open windows and alarm states as one."""
        started = time.monotonic()
        self._hooks.before_commit()
        positions = {name: source.positions() for name, source in self._sources.items()}
        state = RunState(
            run=self.pair.run,
            swap={"reference_id": self.swap.pair.run.reference_id, "border": self.swap.border} if self.swap else None,
            replay=self._state.replay,
            monitor=self._monitor.state,
            sources=self._state.sources | positions,
            watermark=self._watermark.to_json(),
            judged_at=self._judged_at,
        )
        retry.attempts((StorageError, OSError), on_failure=OutageLog().failed)(self._journal.commit, state)
        alerts, self._alerts = self._alerts, []
        self._hooks.after_commit(alerts)
        self._committed_at, self._commit_cost = time.monotonic(), time.monotonic() - started
        causes = tuple((*alarm, severity(kept), kept.get("column")) for *alarm, kept in self._monitor.state.firing())
        self._shown |= {
            "checkpointed_at": time.time(),
            "firing": tuple(cause[:2] for cause in causes),
            "causes": causes,
        }
        for source in self._sources.values():
            source.committed()

    def status(self, sinks_up: Mapping[str, bool]) -> Status:
        """Return a snapshot. Any thread may ask."""
        policy, last = self._policy, self._monitor.state.silence.last
        # In closed hours, the next verdict is not due until the season brings records again.
        waiting = 1 if last is None else self.pair.tester.norm(None).traffic.reaches(last + 1, 1e-6) - last
        period = (waiting * policy.windowing.size + policy.lateness) / SECOND
        return Status(
            verdict_age=time.time() - self._judged_at,
            verdict_period=None if policy.windowing.by_count else period,
            name=policy.name,
            reference_id=self.pair.scorer.reference.id,
            totals=dict(self._totals),
            watermark=None if self._watermark.time is None else self._watermark.time / SECOND,
            sinks_up=sinks_up,
            **self._shown,
        )

    def _shares(self, chunks: list[tuple[str, Chunk]]) -> Iterator[tuple[str, Pair, list[Chunk]]]:
        """Yield runs of one partition's chunks, each with the pair that scores it."""
        for partition, named in itertools.groupby(chunks, operator.itemgetter(0)):
            *_, self.sample = run = [chunk for _, chunk in named]
            if not self.swap:
                yield partition, self.pair, run
                continue
            for chunk in run:
                first = self._monitor.state.next_ordinal(self._policy.windowing)
                yield from ((partition, pair, [own]) for pair, own in self.swap.split(chunk, self.pair, first))

    def _advance(self, polls: list[Poll], now: float) -> None:
        monitor, windowing = self._monitor, self._policy.windowing
        for reason in (reason for poll in polls for reason in poll.unread):
            monitor.add(WindowSummary(UNPLACED, Summary(unread=1, reasons=reasons.one(reason, 1, reason))))
        if windowing.by_count:
            watermark: int | None = monitor.state.next_ordinal(windowing)
        else:
            earliest = {name: time for poll in polls for name, time in poll.earliest.items()}
            watermark = self._watermark.advance(self._backlog, now, earliest)
        self._record(monitor.advance(watermark, is_idle=set(self._backlog.values()) == {Backlog.NONE}))
        down = [name for name, poll in zip(self._sources, polls, strict=True) if not poll.reachable]
        if finding := self._stalls.finding(
            now, unreachable=down, has_read=self._has_placed, closed=monitor.state.closed
        ):
            self._record(monitor.stall(finding))
        self._has_placed = False

    def _take(self, partition: str, part: replay.Part, pair: Pair, now: float) -> None:
        windowing, state, batch = self._policy.windowing, self._monitor.state, part.batch
        if windowing.by_count:
            batch = dataclasses.replace(batch, ordinals=state.next_ordinal(windowing) + np.arange(len(batch.rows)))
        elif part.to_count:
            timed = batch.times != NO_TIME
            telling = timed & ((batch.rows >= 0) | ~batch.by_message_time)
            self._watermark.observe(partition, batch.times[telling], now)
            if (garbage := timed & ~telling).any():
                self._watermark.observe_garbage(partition, batch.times[garbage], now)
            self._watermark.fall_back(partition, self._monitor.reopen)
        batch = batch.late_after(state.closed, windowing) if part.to_count else batch
        for window in batch.windows(pair.scorer.reference.summariser, windowing) if part.to_count else ():
            self._monitor.add(window)
            self._has_placed |= window.index != UNPLACED
        if not part.to_write:
            return
        self._journal.add("scores", batch.scores)
        self._journal.add("rejected", batch.rejected)
        self._totals.update(totals := batch.totals())
        if totals["late"] and now - self._warned_at > _WARN_SECONDS:
            self._warned_at = now
            behind = ((self._watermark.time or 0) - int(batch.times[batch.late].min())) / SECOND
            _LOG.warning("Records are up to %.0f s late, and so in no window. Raise `allowed_lateness`.", behind)

    def _record(self, judged: Judged) -> None:
        if self.swap and self._monitor.tester is self.swap.pair.tester:
            self.pair, self.swap = self.swap.pair, None
            self._shown["reference_tu_quantiles"] = self.pair.scorer.reference.tu_quantiles
        self._journal.add("windows", judged.rows)
        self._journal.add("alerts", judged.alerts)
        self._alerts += judged.alerts
        if judged.rows:
            last = [row for row in judged.rows if all(row[key] == judged.rows[-1][key] for key in ("start", "first"))]
            self._shown["windows"] = {row["segment"]: row for row in last}
        for row in judged.rows:
            if row["segment"] is None and row["tu_quantiles"]:
                self._shown["tu_quantiles"], self._judged_at = row["tu_quantiles"], time.time()
