"""Incidents: the alarms that have one cause, across segments and runs."""

import math
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tu_transforms.alarms import events
from tu_transforms.alarms.rows import Row
from tu_transforms.alarms.shifts import GRADUAL
from tu_transforms.report.alarms import BACKFILLED, Alarm
from tu_transforms.report.windows import figure_of
from tu_transforms.settings import CRITICAL, WARNING

_NEAR_WINDOWS = 3

Tables = Mapping[str | None, np.ndarray]


@dataclass(eq=False)
class Incident:
    """The `start` is None if it is not known, and the `end` while an alarm fires."""

    alarms: list[Alarm]
    start: float | None
    end: float | None

    @cached_property
    def lead(self) -> Alarm:
        """The alarm that says most about it."""
        return min(self.alarms, key=_telling)

    @property
    def firing(self) -> list[Alarm]:
        return [alarm for alarm in self.alarms if alarm.firing]

    @property
    def severity(self) -> str:
        """That of the alarms that fire, or of all once it has ended."""
        return CRITICAL if any(alarm.severity == CRITICAL for alarm in self.firing or self.alarms) else WARNING

    @property
    def segments(self) -> list[str]:
        return sorted({alarm.segment for alarm in self.alarms if alarm.segment is not None})

    @property
    def subjects(self) -> list[str]:
        """Those to accept. An alarm of the whole stream takes the segments' alarms of its kind and cause with it."""
        left = [alarm for alarm in self.firing if alarm.id and not alarm.is_accepted]
        whole = {(alarm.kind, alarm.cause) for alarm in left if alarm.segment is None}
        own = (alarm for alarm in left if alarm.segment is None or (alarm.kind, alarm.cause) not in whole)
        return list(dict.fromkeys(events.subject(alarm.kind, alarm.segment, alarm.cause) for alarm in own))

    def acceptance(self, folder: str | None) -> str:
        """Return what accepts it: a command for an output folder, or else calls of a `Monitor`."""
        if folder is None:
            return "; ".join(f"monitor.accept({subject!r})" for subject in self.subjects)
        return " ".join(map(_quoted, ["tu", "accept", folder, *self.subjects]))

    def harm(self, tables: Tables) -> Row | None:
        """Return the totals of the shifted windows, and the worst and the last estimate among them."""
        lead = self.lead
        if self.start is None or lead.kind != "shift" or lead.group_number or lead.segment not in tables:
            return None
        own = tables[lead.segment]
        own = own[(own["start"] >= self.start) & (own["end"] <= (self.end or math.inf)) & own["shifted"]]
        if not len(own):
            return None
        found: Row = {"windows": len(own), "count": own["count"].sum(), "flagged": own["flagged"].sum()}
        figure = figure_of(own)
        values = own[figure][np.isfinite(own[figure])]
        if len(values) > 1:
            found |= {"figure": figure, "worst": values.max() if figure == "mae" else values.min(), "last": values[-1]}
        return found


def gather(alarms: Iterable[Alarm], tables: Tables, columns: Mapping[str, int], length: float) -> list[Incident]:
    """Return the incidents: those that fire first, and then by severity and harm. `length` is that of a window."""
    near = _NEAR_WINDOWS * length
    found: list[Incident] = []
    recent: list[Incident] = []
    for alarm in sorted(alarms, key=lambda alarm: (_begin(alarm), alarm.segment is not None, _telling(alarm))):
        recent = [one for one in recent if one.end is None or _begin(alarm) <= one.end + near]
        incident = next((one for one in recent if _cause(one.alarms[0]) == _cause(alarm)), None)
        incident = incident or next((one for one in recent if _goes_with(alarm, one, near)), None)
        if incident is None:
            found.append(Incident([alarm], alarm.start, alarm.end))
            recent.append(found[-1])
            continue
        incident.alarms.append(alarm)
        incident.end = None if incident.end is None or alarm.end is None else max(incident.end, alarm.end)
    for incident in found:
        incident.start = _true_start(incident, tables, columns)
    return sorted(found, key=_rank)


def _begin(alarm: Alarm) -> float:
    return -math.inf if alarm.start is None else alarm.start


def _cause(alarm: Alarm) -> tuple[str | None, ...]:
    if alarm.group_number or alarm.cause == GRADUAL or alarm.kind not in events.SHIFTS:
        return alarm.kind, alarm.cause
    return "column", alarm.column


def _goes_with(alarm: Alarm, incident: Incident, near: float) -> bool:
    """Say whether a shift is another sign of one that had just begun: of the same columns, of none, or in a part."""
    first = incident.alarms[0]
    if _cause(alarm)[0] != "column" or _cause(first)[0] != "column":
        return False
    if None not in (alarm.segment, first.segment) and alarm.segment != first.segment:
        return False
    if _begin(alarm) > _begin(first) + near:
        return False
    is_part = alarm.segment is not None and first.segment is None and alarm.start == first.start
    is_named = alarm.column in [column["name"] for column in first.facts.get("columns", ())]
    return is_part or is_named or None in (alarm.column, first.column)


def _true_start(incident: Incident, tables: Tables, columns: Mapping[str, int]) -> float | None:
    """Most alarms start on the second bad window. If the one before already has the column, it was the first."""
    first = incident.alarms[0]
    if first.kind != "shift" or first.group_number or first.segment not in tables or first.start is None:
        return first.start
    windows = tables[first.segment]
    before = windows[(windows["end"] == first.start) & windows["shifted"]]
    if not len(before):
        return first.start
    moved = before["columns"][0]
    is_alike = moved[0] < 0 if first.column is None else moved[0] == columns.get(first.column)
    return float(before["start"][0]) if is_alike else first.start


def _telling(alarm: Alarm) -> tuple[float, ...]:
    lesser = alarm.severity != CRITICAL, alarm.kind != "shift", alarm.segment is not None, not alarm.facts
    return *lesser, alarm.column is None, -alarm.harm


def _rank(incident: Incident) -> tuple[float, ...]:
    lead = incident.lead
    lesser = not incident.firing, lead.ending == BACKFILLED, incident.severity != CRITICAL, lead.segment is not None
    return *lesser, -lead.harm, -(incident.start or 0)


def _quoted(argument: str) -> str:
    """Return an argument for a shell. What a page cannot show is written as bytes, in the form that Bash reads."""
    if argument.isprintable():
        return shlex.quote(argument)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in argument.encode(errors="surrogateescape")) + "'"
