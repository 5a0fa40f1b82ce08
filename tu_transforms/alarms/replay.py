"""Judging the calibration records against themselves, to learn whether clean windows will stay calm."""

import dataclasses

import numpy as np
from scipy import special

from tu_transforms.alarms.verdict import verdicts
from tu_transforms.detectors.features import groups
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.seasons import NO_SLOT, Season
from tu_transforms.drift.tester import Calibration, WindowTester
from tu_transforms.timestamps import DAY, HOUR, NO_TIME

_MOST_WINDOWS = 100
_LEAST_RECORDS = 50
_CHANCE = 1e-3
_CLOSED_RECORDS = 20  # An hour with a tenth of the average is closed, if the average is at least so many records.


def promise(tester: WindowTester) -> str:
    """Say how many false alarms to expect, or that the reference's own records show that there is no such promise."""
    policy, times = tester.policy, _times(tester.calibration)
    windows = [] if tester.norm(None).past else _windows(times, policy)
    if not (moved := _moved(tester, windows)):
        return policy.promise()
    flags = suggested_flags(tester.calibration, "UTC", None if policy.windowing.by_count else str(policy.windowing))
    return (
        f"Expect false alarms: {moved} of {min(len(windows), _MOST_WINDOWS)} stretches of the reference's own "
        f"calibration records would count as shifted. Build the reference with {flags or '--window'}."
    )


def suggested_flags(calibration: Calibration, zone: str, window: str | None = "1h") -> str:
    """Return the flags of `tu reference` that the calibration records call for, or nothing if they are steady."""
    times, season = _times(calibration), calibration.season
    timed = times[times != NO_TIME]
    if not len(timed):
        return ""
    span = int(np.ptp(timed))
    if season is None and span > DAY and _differ(calibration, None, Season("day", zone)):
        season = Season("day", zone)
    if (season is None or season.length == "day") and span > 6 * DAY:
        week = Season("week", season.zone if season else zone)
        season = week if _differ(calibration, season, week) else season
    tester = _tester(calibration, season, window or "1h")
    has_runs = _moved(tester, _windows(times, tester.policy))
    if season == calibration.season and not has_runs:
        return ""
    flags = {"--season": season and season.length, "--window": has_runs and (window or "LENGTH")}
    return " ".join(f"{flag} {value}" for flag, value in flags.items() if value)


def _times(calibration: Calibration) -> np.ndarray:
    return calibration.records.get("time", np.full(len(calibration.records["tu"]), NO_TIME))


def _tester(calibration: Calibration, season: Season | None, window: str) -> WindowTester:
    records = calibration.records | ({"slot": season.slots(_times(calibration))} if season else {})
    changed = dataclasses.replace(calibration, records=records, history={}, season=season)
    return WindowTester(changed, AlarmPolicy(window=window))


def _differ(calibration: Calibration, known: Season | None, finer: Season) -> bool:
    """Say whether the slots of a finer season differ, in their records or by being closed, beyond a known one."""
    times = _times(calibration)
    slots, timed = finer.slots(times), times[times != NO_TIME]
    hours = np.arange(timed.min() // HOUR, min(timed.max(), timed.min() + 400 * DAY) // HOUR + 1) * HOUR
    seen, covered = (np.bincount(found, minlength=NO_SLOT + 1)[:NO_SLOT] for found in (slots, finer.slots(hours)))
    parts = [rows for slot, rows in groups(slots) if slot != NO_SLOT]
    if finer.length == "week":
        parts = [rows for slot, rows in groups(slots) if 24 <= slot < NO_SLOT] + [np.flatnonzero(slots // 24 == 1)]
        seen, covered = seen.reshape(2, -1).sum(axis=1), covered.reshape(2, -1).sum(axis=1)
    expected = covered * seen.sum() / covered.sum()
    is_closed = ((expected >= _CLOSED_RECORDS) & (10 * seen < expected)).any()
    return bool(is_closed or _moved(_tester(calibration, known, "1h"), [rows for rows in parts if len(rows)]))


def _windows(times: np.ndarray, policy: AlarmPolicy) -> list[np.ndarray]:
    """Return the rows of each window. The records are a sample, so where few are left, several windows make one."""
    order = np.argsort(times, kind="stable")[np.count_nonzero(times == NO_TIME) :]
    size = policy.windowing.size
    if not policy.windowing.by_count:
        windows = [order[rows] for _, rows in groups(times[order] // size)]
        if len(order) >= _LEAST_RECORDS * len(windows):
            return windows
        size = _LEAST_RECORDS
    return np.array_split(order, len(order) // size) if len(order) >= size else []


def _moved(tester: WindowTester, windows: list[np.ndarray]) -> int:
    """Return how many windows count against the stream, or 0 if chance can explain so many."""
    calibration, tried = tester.calibration, np.random.default_rng(0).permutation(len(windows))[:_MOST_WINDOWS]
    summary = calibration.summariser.sums(calibration.records, [windows[index] for index in tried])
    found = [verdicts(tester, 0, {None: summary[row]})[None] for row in range(len(tried))]
    moved = sum(bool(verdict.shifted or verdict.moved("class_mix")) for verdict in found)
    rate = min(2 * tester.policy.false_alarm_rate, 1)
    return moved if moved and special.bdtrc(moved - 1, len(tried), rate) < _CHANCE else 0
