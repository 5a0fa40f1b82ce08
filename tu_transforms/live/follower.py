"""The loop of `tu monitor --follow`: poll, score, close windows, commit."""

import collections
import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tu_transforms.detect.events import Event
from tu_transforms.detect.watch import Row
from tu_transforms.detect.windowing import NO_TIME, SECOND
from tu_transforms.io import scores
from tu_transforms.io.outputs import OutputFolder
from tu_transforms.io.sources.base import Backlog, Source
from tu_transforms.live.closer import Closer
from tu_transforms.live.journal import Journal
from tu_transforms.live.status import Status
from tu_transforms.live.watermark import Watermark
from tu_transforms.scoring.job import JudgingJob
from tu_transforms.scoring.scored import ScoredBatch

_POLL_SECONDS = 0.2
_COMMIT_SECONDS = 5.0
_WARN_SECONDS = 600
_ONLY_GARBAGE = 100  # After so many records and no valid one, windows go by the messages' times.
_LOG = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """What happens around a commit."""

    before_commit: Callable[[], None] = lambda: None
    after_commit: Callable[[list[Event]], None] = lambda alerts: None


class Follower:
    """Monitors sources until it is stopped.

    `stored` holds the `run` and whatever else is to be taken up: this output's own checkpoint, or an earlier run's
    watermark and source positions.
    """

    def __init__(
        self,
        job: JudgingJob,
        sources: Mapping[str, Source],
        folder: OutputFolder,
        stored: dict[str, Any],
        idle_after: float,
        hooks: Hooks,
    ) -> None:
        self._job, self._sources, self._stored, self._hooks = job, sources, stored, hooks
        self._scorer = job.scoring.scorer()
        self._closer = Closer(job.judge(), job.start)
        self._watermark = Watermark(job.settings, idle_after, stored.get("watermark"))
        self._journal = Journal(folder, scores.schema(self._scorer.reference.layers), stored)
        self._totals: collections.Counter[str] = collections.Counter(stored.get("record_totals", {}))
        self._backlog: dict[str, Backlog] = {}
        self._alerts: list[Event] = []
        self._shown: dict[str, Any] = {"reference_tu_quantiles": self._scorer.reference.tu_quantiles}
        self._warned_at = self._committed_at = -float("inf")
        self._commit_cost = 0.0
        self._record(job.start.rows, job.start.alerts)
        self.commit()

    def run(self, stop: threading.Event) -> None:
        """Follow the sources. Open windows stay open in the checkpoint, for the next start."""
        while not stop.is_set():
            self.step()
        self.commit()

    def step(self, clock: Callable[[], float] = time.time) -> None:
        """Poll each source once, and commit if it is time."""
        paused = self._watermark.ahead(self._backlog)
        polls = [source.poll(_POLL_SECONDS / len(self._sources), paused) for source in self._sources.values()]
        now, chunks = clock(), [named for poll in polls for named in poll.chunks]
        self._backlog = {name: left for poll in polls for name, left in poll.backlog.items()}
        self._backlog |= {f"#{n}": Backlog.ORDERED for n, poll in enumerate(polls) if not poll.backlog}
        self._shown["lag"] = {name: lag for poll in polls for name, lag in poll.lag.items()}
        self._shown["source_reachable"] = all(poll.reachable for poll in polls)
        for partition, chunk in chunks:
            for batch in self._job.scoring.score(self._scorer, [chunk]):
                self._take(partition, batch, now)
        by_count = self._job.settings.windowing.by_count
        if (mark := self._closer.next_ordinal if by_count else self._watermark.advance(self._backlog, now)) is not None:
            self._record(*self._closer.advance(mark))
        # An alert is committed at once, and so is the end of a burst. Commits never take over a tenth of the time.
        wait = 0 if self._alerts else max(_COMMIT_SECONDS if chunks else 1, 10 * self._commit_cost)
        if self._journal.changed and time.monotonic() - self._committed_at >= wait:
            self.commit()
        elif not chunks and time.monotonic() - self._committed_at >= 6 * _COMMIT_SECONDS:
            self.commit()  # Shows that the monitor lives, and acknowledges messages that were all repeats.

    def commit(self) -> None:
        """Save outputs, source positions, open windows and alarm states as one."""
        started = time.monotonic()
        self._hooks.before_commit()
        positions = {name: source.positions() for name, source in self._sources.items()}
        state = {
            "run": self._stored["run"],
            "totals": self._all_totals(),
            "record_totals": dict(self._totals),
            "sources": self._stored.get("sources", {}) | positions,
            "watermark": self._watermark.to_json(),
        }
        self._journal.commit(state | self._closer.to_json())
        alerts, self._alerts = self._alerts, []
        self._hooks.after_commit(alerts)
        self._committed_at, self._commit_cost = time.monotonic(), time.monotonic() - started
        self._shown |= {"checkpointed_at": time.time(), "firing": tuple(self._closer.watch.firing())}
        for source in self._sources.values():
            source.committed()

    def status(self, sinks_up: Mapping[str, bool]) -> Status:
        """Return a snapshot. Any thread may ask."""
        return Status(
            name=self._job.settings.name,
            reference_id=self._scorer.reference.id,
            totals=self._all_totals(),
            watermark=None if self._watermark.time is None else self._watermark.time / SECOND,
            sinks_up=sinks_up,
            **self._shown,
        )

    def _all_totals(self) -> dict[str, int]:
        return dict(self._totals) | dict(self._closer.watch.totals)

    def _take(self, partition: str, batch: ScoredBatch, now: float) -> None:
        batch = self._closer.add(batch)
        self._journal.add_scores(batch.scores)
        self._journal.add_rows("rejected", batch.rejected)
        self._totals.update(totals := batch.totals())
        timed = telling = batch.times != NO_TIME
        if self._totals["scored"] or self._totals["read"] < _ONLY_GARBAGE:
            telling = timed & ((batch.rows >= 0) | ~batch.by_message_time)
        self._watermark.observe(partition, batch.times[telling], now)
        if (garbage := timed & ~telling).any():
            self._watermark.observe_garbage(partition, batch.times[garbage], now)
        if totals["late"] and now - self._warned_at > _WARN_SECONDS:
            self._warned_at = now
            behind = ((self._watermark.time or 0) - int(batch.times[batch.late].min())) / SECOND
            _LOG.warning("Records are up to %.0f s late, and so in no window. Raise --allowed-lateness.", behind)

    def _record(self, rows: list[Row], alerts: list[Event]) -> None:
        self._journal.add_rows("windows", rows)
        self._journal.add_rows("alerts", alerts)
        self._alerts += alerts
        for row in rows:
            if row["segment"] is None and row["tu_quantiles"]:
                self._shown["tu_quantiles"] = row["tu_quantiles"]
