"""Late labels in a monitor: as they reach a live one, and all at once at the end of a bounded run."""

import collections
import contextlib
import dataclasses
import heapq
import math
import time
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tu_transforms.alarms.alerts import AlertWriter
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.rows import Judged, Row
from tu_transforms.alarms.state import MonitorState
from tu_transforms.connectors.source import Poll
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summary import UNPLACED
from tu_transforms.errors import InputError, StorageError
from tu_transforms.labels import windows
from tu_transforms.labels.join import COLUMNS, Join
from tu_transforms.labels.reading import LabelReader, Labels, file_chunks
from tu_transforms.labels.watch import LabelWatch
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.output.writer import OutputFile
from tu_transforms.records.finding import Found, find_files
from tu_transforms.report.folders import Output
from tu_transforms.report.labels import fill
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.settings import Stated
from tu_transforms.storage import files

MOST_RECORDS = 10_000_000
"""A monitor joins labels to about so many of its last records."""
_RECORDS_IN_MEMORY = 200_000
_ROWS_IN_MEMORY = 10_000
_JOINED_TABLES, _JOINED_RECORDS = 256, 20_000
_OUTAGE_SECONDS = 60
_RESTAGED = ("windows", "alerts")


class LiveLabels:
    """Until the first label comes this costs next to nothing. One thread at a time uses it.

    The join can always be made again from the output, so it is not saved. A monitor without an output holds its last
    scores in memory until then.
    """

    def __init__(self, state: MonitorState, policy: AlarmPolicy, *, is_holding: bool) -> None:
        self.watch: LabelWatch | None = None
        self.is_holding = is_holding
        self._state = state
        self._policy = policy
        self._new: list[tuple[pa.Table, np.ndarray]] = []
        self._new_records = 0
        self._held: collections.deque[pa.Table] = collections.deque()
        self._rows: collections.deque[Row] = collections.deque(maxlen=_ROWS_IN_MEMORY)
        self._unpruned = 0
        self._reached_at: dict[str, float] = {}
        self._trouble = ""
        self._trouble_ends = -math.inf
        self._has_news = True
        self._rests_until = 0.0
        self._judged = UNPLACED if state.closed is None else state.closed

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
                places = self._state.next_ordinal(self._policy.windowing) + np.arange(len(batch.rows))
            self._new.append((batch.scores, places[batch.rows >= 0]))
            self._new_records += len(batch.scores)
            if len(self._new) >= _JOINED_TABLES or self._new_records >= _JOINED_RECORDS:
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
        """Join small tables, each of which takes kilobytes, and hand them on."""
        if self._new:
            size = self._policy.windowing.size
            names = [*COLUMNS, "prediction"]
            tables = [table.select([name for name in names if name in table.column_names]) for table, _ in self._new]
            table = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
            places = np.concatenate([places for _, places in self._new])
            self._held.append(table.append_column("window", pa.array(places // size)))
            self._new = []
            self._new_records = 0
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


def refill(join: Join, last: Output, policy: AlarmPolicy) -> None:
    """Add the last records of a run and of those that it goes on from, and the labels that live ones were given."""
    outputs = [last]
    with contextlib.suppress(StorageError):  # Older runs may have been deleted or damaged since.
        while _scored(outputs) < MOST_RECORDS and (path := outputs[0].state.run.state_in):
            state = OutputFolder(path).read_state()
            is_circle = any(output.folder.path == path for output in outputs)
            if state is None or state.run.window != last.state.run.window or is_circle:
                break
            outputs.insert(0, Output(OutputFolder(path), state))
    fill(join, outputs, policy.windowing, _scored(outputs) - MOST_RECORDS)
    for output in outputs:
        for table in output.labels(2 * MOST_RECORDS):
            join.add_labels(table)


def _scored(outputs: Sequence[Output]) -> int:
    return sum(output.state.monitor.totals["scored"] for output in outputs if output.state.monitor)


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
