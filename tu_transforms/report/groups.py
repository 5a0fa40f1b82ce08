"""Groups, put together from the rows of the windows that had them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tu_transforms.alarms import events
from tu_transforms.alarms.rows import Row
from tu_transforms.report.alarms import Alarm, Span, span


class Size(NamedTuple):
    """How many members a group had in a window, and how many records that window had."""

    members: int
    records: int


@dataclass(eq=False)
class Group:
    """One group, over all its windows."""

    first: Row
    """The borders of the first window that had it."""
    last: Row
    latest: Row
    """Its entry in the `groups` of that last window."""
    reference_id: str
    words: list[str] = field(default_factory=list)
    sizes: dict[Span, Size] = field(default_factory=dict)
    dropped: int = 0
    """The members in the windows that `sizes` no longer has."""

    @property
    def subject(self) -> str:
        return events.subject("shift", None, self.latest["cause"])

    @property
    def total(self) -> int:
        return self.dropped + sum(size.members for size in self.sizes.values())

    @property
    def last_size(self) -> Size:
        return self.sizes[span(self.last)]


class Groups:
    """The groups of a stream, in the order in which they were found. Past a limit, the oldest are dropped."""

    def __init__(self, most_groups: int | None = None, most_windows: int | None = None) -> None:
        self._most_groups = most_groups
        self._most_windows = most_windows
        self._numbering = 0
        self._found: dict[tuple[int, str, str], Group] = {}

    def all(self) -> list[Group]:
        return list(self._found.values())

    def start_anew(self) -> None:
        """Take the next rows for those of a run that numbers its groups by itself."""
        self._numbering += 1

    def add(self, row: Row) -> None:
        """Add the whole stream's row of a window."""
        borders = {name: row[name] for name in ("start", "end", "first", "last")}
        for entry in row.get("groups", ()):
            new = Group(borders, borders, entry, row["reference_id"])
            group = self._found.setdefault(self._key(row, entry), new)
            group.last, group.latest = borders, entry
            group.words = entry.get("words") or group.words
            earlier = group.sizes.get(span(row), Size(0, 0)) if row.get("continued") else Size(0, 0)
            group.sizes[span(row)] = Size(earlier.members + entry["count"], earlier.records + row["count"])
            if self._most_windows and len(group.sizes) > self._most_windows:
                group.dropped += group.sizes.pop(next(iter(group.sizes))).members
            if self._most_groups and len(self._found) > self._most_groups:
                del self._found[min(self._found, key=lambda key: span(self._found[key].last))]

    def of_entry(self, row: Row, entry: Row) -> Group | None:
        """Return the group that an entry of a row of the present run is about."""
        return self._found.get(self._key(row, entry))

    def of_alarm(self, alarm: Alarm) -> Group | None:
        """Return an alarm's group. Runs that do not go on from each other may each have one of its number."""
        named = [group for group in self.all() if group.latest["cause"] == alarm.cause]
        if alarm.facts:
            window, count = span(alarm.facts["window"]), alarm.facts["groups"][0]["count"]
            named = [group for group in named if group.reference_id == alarm.facts["reference_id"]]
            if len(named) > 1:
                named = [group for group in named if window in group.sizes]
                named.sort(key=lambda group: group.sizes[window].members == count)
        return named[-1] if named else None

    def _key(self, row: Row, entry: Row) -> tuple[int, str, str]:
        return self._numbering, row["reference_id"], entry["cause"]
