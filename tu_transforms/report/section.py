"""One monitor's part of the page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from tu_transforms.alarms.rows import Row
from tu_transforms.alarms.state import MonitorState
from tu_transforms.drift.windowing import Windowing
from tu_transforms.output.state import RunState
from tu_transforms.report import alarms, closer, exhibits, incidents, labels, lookup
from tu_transforms.report.folders import Output, distinct_rejected, distinct_scores, with_numbering
from tu_transforms.report.now import TONES, Now
from tu_transforms.report.reading import SCORE_COLUMNS, Digest
from tu_transforms.report.settings import ReportSettings
from tu_transforms.report.timeline import Timeline
from tu_transforms.report.windows import figure_of, mean
from tu_transforms.settings import CRITICAL
from tu_transforms.timestamps import SECOND

_LIMITS = {"listed": 1000, "detailed": 100, "pictured": 40, "groups": 20}
"""How many incidents get an entry, their evidence, their records, and their group's members. Monitors share them."""


class Section:
    """All that the template shows of a stream. It has no `outputs` if its monitor keeps its results in memory."""

    def __init__(
        self,
        digest: Digest,
        state: RunState,
        outputs: Sequence[Output],
        given: ReportSettings,
        clock: float,
        monitors: int = 1,
    ) -> None:
        run = state.run
        self.run = {name: value for name, value in vars(run).items() if value not in (None, "")}
        self.folder = outputs[-1].folder.path if outputs else None
        self.limits = {name: max(limit // monitors, 1) for name, limit in _LIMITS.items()}
        self.dropped = {"windows": digest.windows.dropped, "alerts": digest.dropped_alerts}
        self.tables = digest.windows.tables()
        self.windows = self.tables[None]
        self.scores = digest.scores()
        self.rejections = digest.rejections()
        self._columns = list(digest.windows.columns)

        streams = labels.joined(outputs, given) if given.labels else []
        self._real = [row for row in labels.accuracies(streams) if row["labelled"]]
        self.labels = labels.summary(self._real)
        self._real = self._real or list(digest.windows.measured.values())
        self.real = [row for row in self._real if row.get("segment") is None]

        length = _window_length(run.window)
        found = alarms.gather(digest.alerts, state.monitor.firing() if state.monitor else [], self.windows, length)
        accepted = outputs[-1].folder.accepted() if outputs else ()
        for alarm in found:
            alarm.is_accepted = alarm.id in accepted
        has_judged_labels = state.monitor and state.monitor.labels.segments
        if streams and not has_judged_labels:
            falls = labels.alerts(outputs[-1], streams[-1], MonitorState())
            found = alarms.with_unexplained(found, alarms.gather(falls, [], self.windows, length))
        self.incidents = incidents.gather(found, self.tables, digest.windows.columns, length)
        self.now = Now.of(state, outputs, self.windows, self.incidents, self.scores.newest, clock)
        self.timeline = Timeline(self.windows, self.incidents, run.usual_tu_quantiles)

        leads = [incident.lead for incident in self.incidents]
        if given.inputs and run.reading:
            pictured = [alarm for alarm in leads[: self.limits["pictured"]] if not alarm.group_number]
            lookup.add_contents(pictured, self.scores, run, given)
        self.exhibits = exhibits.of(leads, digest.groups)
        if run.reading:
            exhibits.add_contents(list(self.exhibits.values())[: self.limits["groups"]], outputs, run, given)
        alarmed = {exhibit.group for exhibit in self.exhibits.values()}
        quiet = (group for group in digest.groups.all() if group not in alarmed)
        self.quiet_groups = sorted(quiet, key=lambda group: -group.total)

    @classmethod
    def of_outputs(cls, outputs: Sequence[Output], given: ReportSettings, clock: float, monitors: int) -> Self:
        digest = Digest(monitors)
        for output, is_anew in with_numbering(outputs):
            if is_anew:
                digest.groups.start_anew()
            for stream in ("alerts", "windows"):  # These come before the scores, since they say which to keep.
                digest.add(stream, output.rows(stream))
        digest.add("rejected", distinct_rejected(outputs))
        for _, table, repeated in distinct_scores(outputs, SCORE_COLUMNS):
            digest.add("scores", table)
            digest.add_repeated(repeated)
        return cls(digest, outputs[-1].folder.read_alarms() or outputs[-1].state, outputs, given, clock, monitors)

    @property
    def firing(self) -> list[incidents.Incident]:
        return [incident for incident in self.incidents if incident.firing]

    def rank(self) -> tuple[Any, ...]:
        """Return its place among the monitors, the worst first."""
        harms = [incident.lead.harm for incident in self.firing if incident.severity == CRITICAL]
        return TONES.index(self.now.tone), -max(harms, default=0), -len(self.firing), self.run["name"]

    def references(self) -> Iterator[Mapping[str, Any]]:
        """Yield the figures of each stretch of time that one reference has judged."""
        windows = self.windows[self.windows["judged"]]
        for own in np.split(windows, np.flatnonzero(windows["reference"][1:] != windows["reference"][:-1]) + 1):
            if len(own):
                yield self._of_reference(own)

    def data(self, room: int) -> str:
        return closer.packed(self.tables, self._columns, self._real, self.scores.flagged_records, room)

    def _of_reference(self, own: np.ndarray) -> Row:
        start, end = float(own["start"][0]), float(own["end"][-1])
        figure = figure_of(own)
        return {
            "id": own["reference"][0].decode(),
            "start": start,
            "count": own["count"].sum(),
            "flagged": own["flagged"].sum() / max(own["scored"].sum(), 1),
            "shifted": own["shifted"].mean(),
            "figure": figure,
            "estimate": mean(own, figure),
            "usual": mean(own, "usual"),
            "incidents": sum(one.start is not None and start <= one.start < end for one in self.incidents),
        }


def _window_length(window: str) -> float:
    """Return it in seconds or in records, and as 0 for an output that has lost its state."""
    if not window:
        return 0
    windowing = Windowing.parse(window)
    return windowing.size if windowing.by_count else windowing.size / SECOND
