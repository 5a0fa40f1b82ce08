"""What a report keeps of a monitor's four streams, whether they come from its files or as it runs."""

import collections
import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.alarms.rows import Row
from tu_transforms.drift import reasons
from tu_transforms.report.groups import Groups
from tu_transforms.report.windows import Windows
from tu_transforms.scoring.gathering import Gathered
from tu_transforms.scoring.repeats import Latest, times_of
from tu_transforms.settings import as_flags
from tu_transforms.timestamps import SECOND

_OF_FLAGGED = ["id", "timestamp", "segment", "score"]
SCORE_COLUMNS = [*_OF_FLAGGED, "predicted_class", "confidence", "source", "position", "ood", "late"]
_FLAGGED_RECORDS = 50_000
_SHIFTED_WEIGHT = 100
_SEGMENT_ROWS = 250_000
_GROUPS = 1000
_WAITING_RECORDS = 100_000


@dataclass
class Scores:
    """What scores add up to, and the rows of the records that alerts name, by id and score."""

    count: int = 0
    scored: int = 0
    flagged: int = 0
    flagged_records: pa.Table = field(default_factory=lambda: pa.table(dict.fromkeys(_OF_FLAGGED, pa.nulls(0))))
    """Some of them, those that matter most first."""
    newest: float | None = None
    """The time of the newest record, in seconds, if any has one."""
    late: collections.Counter[str] = field(default_factory=collections.Counter)
    records: dict[tuple[str, float], Row] = field(default_factory=dict)

    def add(self, table: pa.Table, named: set[tuple[str, float]]) -> None:
        self.count += len(table)
        self.scored += len(table) - table["score"].null_count
        flagged = table.select(_OF_FLAGGED).filter(table["ood"])
        self.flagged += len(flagged)
        self.flagged_records = pa.concat_tables([self.flagged_records, flagged], promote_options="default")
        if (newest := pc.max(table["timestamp"].cast(pa.int64())).as_py()) is not None:
            self.newest = max(newest / SECOND, self.newest or -math.inf)
        self.add_late(table)
        values = pa.array([score for _, score in named], pa.float64())
        for row in table.filter(pc.is_in(table["score"], values)).to_pylist():
            self.records[row["id"], row["score"]] = row
        self.records = {key: row for key, row in self.records.items() if key in named}

    def keep_flagged(self, most: int, windows: np.ndarray) -> None:
        """Keep the strangest of each window, and far more of a shifted one."""
        records = self.flagged_records
        places = np.searchsorted(windows["start"], times_of(records) / SECOND, "right")
        order = np.lexsort((-records["score"].to_numpy(), places))
        places = places[order]
        ranks = np.arange(len(order)) - np.searchsorted(places, places)
        weights = np.where(np.append(False, windows["shifted"])[places], _SHIFTED_WEIGHT, 1)
        self.flagged_records = records.take(order[np.argsort((ranks + 1) / weights, kind="stable")[:most]])

    def add_late(self, table: pa.Table) -> None:
        for source in table["source"].filter(table["late"]).to_pylist():
            has_room = source in self.late or len(self.late) < _GROUPS
            self.late[source if has_room else "Other sources"] += 1


class Digest:
    """All that a page is made from. It has no lock, so threads that share one must take turns."""

    most_windows: int | None = None
    most_alerts: int | None = None
    most_group_windows: int | None = None
    most_segment_rows = _SEGMENT_ROWS

    def __init__(self, monitors: int = 1) -> None:
        """So many `monitors` share the page."""
        self.alerts: collections.deque[Row] = collections.deque(maxlen=self.most_alerts)
        self.dropped_alerts = 0
        self.groups = Groups(self.most_alerts, self.most_group_windows)
        self.windows = Windows(self.most_windows, self.most_segment_rows // monitors)
        self._most_flagged = _FLAGGED_RECORDS // monitors
        self._rejections: dict[tuple[str, str], Row] = {}
        # An alert names its strangest records after they were scored, so scores wait before only their sums remain.
        self._new = Gathered(SCORE_COLUMNS, _WAITING_RECORDS)
        self._waiting: collections.deque[pa.Table] = collections.deque()
        self._summed = Scores()

    def add(self, stream: str, piece: pa.Table | Iterable[Row]) -> None:
        """Add a table of scores, or rows of another stream."""
        if stream == "scores":
            self._add_scores(piece)
            return
        for row in piece:
            if stream == "rejected":
                self._add_rejected(row)
            elif stream == "alerts":
                self.dropped_alerts += len(self.alerts) == self.most_alerts
                self.alerts.append(copy.deepcopy(row))
            else:
                self.windows.add(row)
                if row["segment"] is None:
                    self.groups.add(row)

    def add_repeated(self, table: pa.Table) -> None:
        """Add the scores of records that have come before. They are listed as late, and count in no total."""
        self._summed.add_late(table)

    def rejections(self) -> list[Row]:
        """Return the first record of each reason with a `count`, the commonest first."""
        return sorted(self._rejections.values(), key=lambda row: -row["count"])

    def scores(self) -> Scores:
        found = copy.deepcopy(self._summed)
        if self._new:  # It always holds the latest table.
            found.add(pa.concat_tables([*self._waiting, self._new.joined()]), self._named())
        if found.flagged:
            found.keep_flagged(self._most_flagged, self.windows.whole())
        return found

    def _add_scores(self, table: pa.Table) -> None:
        if not len(table):
            return
        if self._new.is_full:
            self._join_new()
        self._new.add(table)

    def _join_new(self) -> None:
        """Sum up the scores that have waited long enough."""
        self._waiting.append(self._new.take())
        waiting = sum(map(len, self._waiting))
        old = []
        while waiting - len(self._waiting[0]) >= _WAITING_RECORDS:
            old.append(self._waiting.popleft())
            waiting -= len(old[-1])
        if old:
            self._summed.add(pa.concat_tables(old), self._named())
        if len(self._summed.flagged_records) > 2 * self._most_flagged:
            self._summed.keep_flagged(self._most_flagged, self.windows.whole())

    def _named(self) -> set[tuple[str, float]]:
        return {(row["id"], row["score"]) for alert in self.alerts for row in alert["data"].get("strangest", ())}

    def _add_rejected(self, row: Row) -> None:
        reason = as_flags(row["reason"])
        key = row["cause"], reasons.pattern(reason)
        if key not in self._rejections and len(self._rejections) >= _GROUPS:
            key = row["cause"], ""
            reason = "Other reasons"
        first = {name: row[name] for name in ("cause", "id", "source", "position")}
        self._rejections.setdefault(key, first | {"reason": reason, "count": 0})["count"] += 1


class Recent(Digest):
    """The digest of a monitor without an output folder. It drops the oldest windows and alerts, and so stays small."""

    most_windows = 50_000
    most_alerts = 500
    most_group_windows = 2000
    most_segment_rows = 50_000

    def __init__(self) -> None:
        super().__init__()
        self._latest = Latest()

    def _add_scores(self, table: pa.Table) -> None:
        late = table["late"].to_numpy()
        if late.any():
            repeated = late & self._latest.holds(table)
            self.add_repeated(table.filter(repeated))
            table = table.filter(~repeated)
        self._latest.add(table)
        super()._add_scores(table)
