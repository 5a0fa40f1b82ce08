"""Late labels all at once, at the end of a bounded run."""

import collections
import contextlib
import dataclasses
import heapq
import math
from collections.abc import Iterator, Sequence

from tu_transforms.alarms.alerts import AlertWriter
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.rows import Judged, Row
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summary import UNPLACED
from tu_transforms.errors import InputError
from tu_transforms.labels import windows
from tu_transforms.labels.join import Join
from tu_transforms.labels.reading import LabelReader, file_chunks
from tu_transforms.labels.watch import LabelWatch
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.output.writer import OutputFile
from tu_transforms.records.finding import Found, find_files
from tu_transforms.report.folders import Output
from tu_transforms.runs.refilling import refill
from tu_transforms.settings import Stated
from tu_transforms.storage import files

_RESTAGED = ("windows", "alerts")


@dataclasses.dataclass(frozen=True)
class NightLabels:
    """The files of labels for a bounded run."""

    patterns: Sequence[str]
    stated: Stated
    reader: LabelReader
    policy: AlarmPolicy
    judged: int | None
    """The last window of the run before."""

    def applied(self, folder: OutputFolder, state: RunState) -> RunState:
        """Stage a run's windows and alerts anew with what the labels show, and return the state that commits those."""
        monitor = state.monitor
        if monitor is None or monitor.closed is None or monitor.totals["backfill"]:
            return state
        moves = [
            [f"{name}-labelled" if stream in _RESTAGED else name, stream, number]
            for name, stream, number in state.moves
            if stream != "alerts" or not number
        ]
        if (stored := folder.read_state()) and stored.moves == moves:  # The runner repeats a step that had committed.
            return stored
        output = Output(folder, state, is_staged=True)
        watch = LabelWatch(Join(self.reader.task), monitor.labels)
        refill(watch.join, output, self.policy)
        self._add_files(watch)

        writer = AlertWriter(self.policy, monitor.reference_id, monitor.mark)
        judged = UNPLACED if self.judged is None else self.judged
        alerts = list(output.rows("alerts"))
        waiting = collections.defaultdict(list)
        for alert in alerts:
            waiting[self._place(alert), alert["data"]["segment"]].append(alert)
        raised = []
        for name in (name for name, stream, _ in state.moves if stream == "windows"):
            rows = list(output.rows_in(folder.staged(name)))
            places = [windows.index_of(row, self.policy.windowing) for row in rows]
            raised += watch.review(writer, min(max(places, default=judged), monitor.closed), rows, judged=judged)
            for place, row in zip(places, rows, strict=True):
                for alert in waiting[place, row["segment"]]:
                    alert["data"]["measured"] = row["measured"]
            _stage(folder, name, "windows", rows)
        raised += watch.check(writer, monitor.closed, math.inf)
        monitor.totals.update(Judged([], raised).totals())
        first = next(name for name, stream, _ in state.moves if stream == "alerts")
        _stage(folder, first, "alerts", list(heapq.merge(alerts, raised, key=self._place)))
        return dataclasses.replace(state, moves=moves)

    def _add_files(self, watch: LabelWatch) -> None:
        """A file that cannot be read costs neither the other labels nor the run."""
        found: list[Found] = []
        with _given_up(watch):
            found += find_files([pattern for pattern in self.patterns if files.match(pattern)])[0]
        for file in found:
            with _given_up(watch):
                for chunk in file_chunks([file], self.stated):
                    watch.add(self.reader.read(chunk))

    def _place(self, alert: Event) -> int:
        window = alert["data"]["window"]
        has_place = window["start"] or window["first"] is not None
        return windows.index_of(window, self.policy.windowing) if has_place else UNPLACED


@contextlib.contextmanager
def _given_up(watch: LabelWatch) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        watch.alarms.unused.give_up(str(error))


def _stage(folder: OutputFolder, name: str, stream: str, rows: list[Row]) -> None:
    file = OutputFile(stream)
    file.add(rows)
    file.stage(folder, f"{name}-labelled")
