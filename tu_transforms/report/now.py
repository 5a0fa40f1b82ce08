"""What holds now: an incident is firing, the monitor is blind, all is well, or nothing recent is known."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tu_transforms.alarms.rhythm import Rhythm
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.report.alarms import Alarm, Span
from tu_transforms.report.folders import Output
from tu_transforms.report.incidents import Incident
from tu_transforms.settings import CRITICAL, WARNING

BLIND, UNKNOWN, CLEAR = "blind", "unknown", "clear"
TONES = (CRITICAL, BLIND, WARNING, UNKNOWN, CLEAR)
"""From the worst to the best."""

_HOUR, _DAY = 3600, 86_400
_SAVE_SECONDS = 150  # A monitor that runs saves its state every 30 seconds.
_LATE_WINDOWS = 3
_NIGHTS = 7
_UNITS = (("year", 365 * _DAY), ("day", _DAY), ("hour", _HOUR), ("minute", 60), ("second", 1))


@dataclass(frozen=True)
class Now:
    """Places are as those of a `Span`. `age` and `until` go by the clock, in seconds."""

    tone: str
    blindness: str
    """Why the monitor is blind, or empty text."""
    since: float | None
    last: float | None
    """The end of the last window that has a verdict."""
    age: float | None
    until: float
    """When that verdict is too old to say that all is well."""

    @classmethod
    def of(
        cls,
        state: RunState,
        outputs: Sequence[Output],
        windows: np.ndarray,
        incidents: Sequence[Incident],
        newest: float | None,
        clock: float,
    ) -> "Now":
        """`outputs` are empty for a monitor in memory. Count windows are as old as their `newest` record."""
        judged = windows[windows["judged"]]
        last = float(judged["end"][-1]) if len(judged) else None
        by_count = bool(windows["by_count"].any())
        length = 0 if by_count or last is None else last - float(judged["start"][-1])
        saved_at = outputs[-1].saved_at() if outputs else clock
        moment = min(filter(None, (state.judged_at or saved_at, newest)), default=None) if by_count else last
        nights = [] if by_count or state.run.follow else _nights(outputs)
        patience = _patience(state, length, nights)

        firing = [alarm for incident in incidents for alarm in incident.firing]
        blindness, since = _of_alarms(firing, windows, last)
        if not blindness:
            since = last
            blindness = _of_process(state, saved_at, clock, patience) or _early_end(nights, length)
        if not blindness and last is None:
            blindness = _without_verdict(windows)
        if not blindness and moment and moment - length > clock + _HOUR:
            since = None
            blindness = f"its latest records are dated {in_words(moment - clock)} ahead of the clock"

        until = (moment or 0) + patience
        tone = CLEAR if clock <= until and saved_at and not state.is_stopped else UNKNOWN
        if firing:
            tone = CRITICAL if any(alarm.severity == CRITICAL for alarm in firing) else WARNING
        age = None if last is None or moment is None else max(clock - moment, 0)
        return cls(BLIND if blindness else tone, blindness, since, last, age, until)


def in_words(seconds: float) -> str:
    """Return a length of time in its largest unit of which it has two."""
    name, size = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), _UNITS[-1])
    count = round(seconds / size)
    return f"{count:,} {name}{'' if count == 1 else 's'}"


def _of_alarms(firing: Sequence[Alarm], windows: np.ndarray, last: float | None) -> tuple[str, float | None]:
    """Return the finding and the start of an alarm for records that no longer come, or that can no longer be judged."""
    is_mostly_invalid = len(windows) > 0 and windows["invalid"][-1] > windows["count"][-1]
    for alarm in (alarm for alarm in firing if alarm.segment is None):
        has_no_verdict = last is None or (alarm.start is not None and last <= alarm.start)
        if alarm.kind == "silence" or (alarm.kind == "invalid" and (is_mostly_invalid or has_no_verdict)):
            return alarm.finding.removeprefix("Critical: "), alarm.start
    return "", None


def _of_process(state: RunState, saved_at: float | None, clock: float, patience: float) -> str:
    run = state.run
    if saved_at is None:
        return ""
    if not run.follow:
        return "" if state.monitor else "the latest run has not finished"
    if clock - saved_at > (max(patience, _SAVE_SECONDS) if run.cluster else _SAVE_SECONDS):
        return f"it has saved nothing for {in_words(clock - saved_at)}, so it seems to have stopped"
    return ""


def _without_verdict(windows: np.ndarray) -> str:
    if windows["invalid"].sum() > windows["count"].sum():
        return "most records are rejected"
    if len(windows):
        return "no window has enough records to judge, so choose a longer `--window`"
    return "no window has been judged yet"


def _patience(state: RunState, length: float, nights: Sequence[Span]) -> float:
    """Return how old the last verdict may be: by a window's length, and by the rhythm of the source or the runs."""
    run = state.run
    wait = _LATE_WINDOWS * length + (run.allowed_lateness or 0) + _SAVE_SECONDS
    if len(nights) > 1:
        return wait + 1.5 * _cadence(nights)
    if not run.follow or not length:
        return max(wait, 1.5 * _DAY if run.state_in and not length else _HOUR)
    return wait + max((Rhythm(**found).wait for found in state.watermark.get("rhythms", {}).values()), default=0)


def _nights(outputs: Sequence[Output]) -> list[Span]:
    """Return the periods of the last runs of a series. The one before the last need not have been given."""
    if not outputs or not (earlier := outputs[-1].state.run.state_in):
        return []
    runs = list(outputs[-_NIGHTS:])
    if len(runs) == 1:
        runs.insert(0, Output(OutputFolder(earlier), runs[0].state))
    periods = [run.period() for run in runs]
    return [period for period in periods if period] if periods[-1] else []


def _cadence(nights: Sequence[Span]) -> float:
    """Return the time from one run to the next. It is rounded to whole days, since a first record may come late."""
    gap = nights[-1].start - nights[-2].start
    return gap if gap < _DAY / 2 else max(round(gap / _DAY), 1) * _DAY


def _early_end(nights: Sequence[Span], length: float) -> str:
    """Only the next run can tell a stream that stopped from an input that ends, so no alarm says this yet."""
    if len(nights) < 2:
        return ""
    *earlier, last = nights
    usual = statistics.median(night.end - night.start for night in earlier)
    lacking = min(usual - (last.end - last.start), earlier[-1].end + _cadence(nights) - last.end)
    if lacking <= max(2 * length, usual / 10):
        return ""
    return f"the latest run's records end {in_words(lacking)} sooner than those of the runs before it"
