"""What a report keeps of a monitor's four streams, whether they come from its files or as it runs."""

import collections
import copy
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.alarms.rows import Row
from tu_transforms.drift import reasons
from tu_transforms.report.alarms import span
from tu_transforms.report.groups import Groups
from tu_transforms.scoring.repeats import Latest
from tu_transforms.settings import as_flags

LEVELS = ("0.05", "0.25", "0.5", "0.75", "0.95")
ESTIMATES = ("accuracy", "mae", "low", "high", "usual", "recall", "usual_recall")
SCORE_COLUMNS = ["id", "score", "predicted_class", "confidence", "source", "position", "ood", "late"]
_WINDOW = np.dtype(
    [(name, float) for name in ("start", "end")]
    + [(name, int) for name in ("count", "flagged")]
    + [(name, bool) for name in ("by_count", "judged", "shifted", "continued")]
    + [("quantiles", float, len(LEVELS))]
    + [(name, float) for name in ESTIMATES]
    + [("reference", "S16")]
)
_GROUPS = 1000
_JOINED_TABLES = 256
_WAITING_RECORDS = 100_000


@dataclass
class Scores:
    """What scores add up to, and the rows of the records that alerts name, by id and score."""

    count: int = 0
    flagged: int = 0
    late: collections.Counter[str] = field(default_factory=collections.Counter)
    records: dict[tuple[str, float], Row] = field(default_factory=dict)

    def add(self, table: pa.Table, named: set[tuple[str, float]]) -> None:
        self.count += len(table)
        self.flagged += pc.sum(table["ood"]).as_py()
        self.add_late(table)
        values = pa.array([score for _, score in named], pa.float64())
        for row in table.filter(pc.is_in(table["score"], values)).to_pylist():
            self.records[row["id"], row["score"]] = row
        self.records = {key: row for key, row in self.records.items() if key in named}

    def add_late(self, table: pa.Table) -> None:
        for source in table["source"].filter(table["late"]).to_pylist():
            has_room = source in self.late or len(self.late) < _GROUPS
            self.late[source if has_room else "Other sources"] += 1


class Digest:
    """All that a page is made from. It has no lock, so threads that share one must take turns."""

    most_windows: int | None = None
    most_alerts: int | None = None
    most_group_windows: int | None = None

    def __init__(self) -> None:
        self.alerts: collections.deque[Row] = collections.deque(maxlen=self.most_alerts)
        self.dropped: collections.Counter[str] = collections.Counter()
        self.groups = Groups(self.most_alerts, self.most_group_windows)
        self._windows: collections.deque[bytes] = collections.deque(maxlen=self.most_windows)
        self._rejections: dict[tuple[str, str], Row] = {}
        # An alert names its strangest records after they were scored, so scores wait before only their sums remain.
        self._new: list[pa.Table] = []
        self._new_records = 0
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
                self.dropped[stream] += len(self.alerts) == self.most_alerts
                self.alerts.append(copy.deepcopy(row))
            elif row["segment"] is None:
                self.dropped[stream] += len(self._windows) == self.most_windows
                self._windows.append(_packed(row))
                self.groups.add(row)

    def add_repeated(self, table: pa.Table) -> None:
        """Add the scores of records that have come before. They are listed as late, and count in no total."""
        self._summed.add_late(table)

    def windows(self) -> np.ndarray:
        """Return the whole stream's windows in order. Of one that several runs judged, the last run's counts.

        A window that a later run continued has the records of both, and the verdict of its larger part.
        """
        found = np.frombuffer(b"".join(reversed(self._windows)), _WINDOW)
        rests = found[found["continued"]]
        found = np.concatenate([found[~found["continued"]], rests])
        _, places = np.unique(found["start"], return_index=True)
        windows = found[places]
        for place in np.setdiff1d(np.arange(len(found) - len(rests), len(found)), places):
            rest = found[place]
            at = np.searchsorted(windows["start"], rest["start"])
            sums = {name: windows[name][at] + rest[name] for name in ("count", "flagged")}
            if rest["count"] > windows["count"][at]:
                windows[at] = rest
            for name, total in sums.items():
                windows[name][at] = total
        return windows

    def rejections(self) -> list[Row]:
        """Return the first record of each reason with a `count`, the commonest first."""
        return sorted(self._rejections.values(), key=lambda row: -row["count"])

    def scores(self) -> Scores:
        found = copy.deepcopy(self._summed)
        if tables := [*self._waiting, *self._new]:
            found.add(pa.concat_tables(tables), self._named())
        return found

    def _add_scores(self, table: pa.Table) -> None:
        if not len(table):
            return
        if len(self._new) >= _JOINED_TABLES or self._new_records >= _WAITING_RECORDS:
            self._join_new()
        self._new.append(table.select(SCORE_COLUMNS))
        self._new_records += len(table)

    def _join_new(self) -> None:
        """Join small tables, each of which takes kilobytes. Sum up those that have waited long enough."""
        self._waiting.append(pa.concat_tables(self._new).combine_chunks())
        self._new = []
        self._new_records = 0
        waiting = sum(map(len, self._waiting))
        old = []
        while waiting - len(self._waiting[0]) >= _WAITING_RECORDS:
            old.append(self._waiting.popleft())
            waiting -= len(old[-1])
        if old:
            self._summed.add(pa.concat_tables(old), self._named())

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


def _packed(row: Row) -> bytes:
    """Return what the charts need of a window. A year has half a million of them."""
    verdict = row["start"] is None, row["shifted"] is not None, row["shifted"] is True, "continued" in row
    quantiles = [row["tu_quantiles"].get(level, 0) for level in LEVELS]
    estimates = map((row.get("estimate") or {}).get, ESTIMATES)  # NumPy turns None into NaN.
    values = *span(row), row["count"], row["ood_count"], *verdict, quantiles, *estimates, row["reference_id"].encode()
    return np.array(values, _WINDOW).tobytes()
