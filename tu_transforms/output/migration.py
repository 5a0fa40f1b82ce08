"""Saved states of format versions 1 and 2, in today's form. No other file knows how they looked."""

import base64
import collections
from typing import Any

import numpy as np

from tu_transforms.alarms.alarm import Alarm
from tu_transforms.alarms.past import Past, Stretch
from tu_transforms.alarms.segment import RecentWindows, SegmentAlarms
from tu_transforms.alarms.shifts import GENERAL
from tu_transforms.alarms.silence import Absence, Silence
from tu_transforms.alarms.state import MonitorState
from tu_transforms.alarms.volume import REGULAR_WINDOWS, Lull, Shortfall, Volume
from tu_transforms.drift import quantile_sketch
from tu_transforms.drift.examples import Examples
from tu_transforms.drift.summary import TALLIES, UNPLACED, Summary, WindowSummary
from tu_transforms.drift.windowing import NO_WINDOW
from tu_transforms.settings import CRITICAL

Stored = dict[str, Any]


def monitor_state(stored: Stored, reference_id: str) -> MonitorState:
    """Read a monitor's state of any version. Older summaries did not say which reference made them."""
    if "watch" not in stored:
        return MonitorState.from_json(stored)
    watch = stored["watch"]
    state = MonitorState(
        reference_id=reference_id,
        closed=stored["closed"],
        silence=_silence(watch),
        segments={segment: _alarms(found) for segment, found in watch["tracks"]},
        unplaced=_window(watch["unplaced"], reference_id) if "unplaced" in watch else WindowSummary(UNPLACED),
        mark=watch.get("mark", ""),
        totals=collections.Counter(stored["totals"]),
    )
    if watch["last"] is not None:  # Any earlier window may have had records.
        state.past = Past([Stretch(UNPLACED, watch["last"], watch["seen"])])
    swap = stored.get("swap")
    for window in stored["open"]:
        maker = swap["reference_id"] if swap and window["index"] >= swap["border"] else reference_id
        state.open[window["index"]] = _window(window, maker)
    return MonitorState.from_json(state.to_json())  # It then has the very types of one that is read.


def sources(stored: Stored, inputs: list[str]) -> Stored:
    """Return the positions of sources. A topic's did not name its brokers, and were of the last input of that name."""
    brokers = {}
    for address in inputs:
        if address.startswith("kafka://"):
            hosts, topic = address.removeprefix("kafka://").split("/")
            brokers[f"kafka://{topic}"] = {"brokers": hosts}
    return {key: brokers.get(key, {}) | positions for key, positions in stored.items()}


def _silence(watch: Stored) -> Silence:
    rate = watch["rate"]
    volume = Volume(rate, [rate] * REGULAR_WINDOWS if rate else [])
    return Silence(watch["last"], volume, watch["seen"], _firing(watch["silence"]), watch.get("outage"))


def _absence(alarms: Stored) -> Absence:
    """Version 1 did not watch for the silence of a segment, and version 2 only for its gaps."""
    stored = alarms.get("absence")
    if not stored:
        return Absence()
    rate = stored["rate"]
    gap = stored["gap"]
    volume = Volume(rate, [rate] * min(stored["shared"], REGULAR_WINDOWS), stored["usual_gap"])
    if gap:
        since = stored["since"]
        shortfall = Shortfall(since, gap - stored.get("closed", 0), stored["missed"])
        is_silence = bool(alarms["alarms"]["silence"]["firing"])
        volume.lull = Lull(since, since + gap - 1, is_silence=is_silence, shortfall=shortfall)
    return Absence(volume, stored["others"], gap)


def _alarms(stored: Stored) -> SegmentAlarms:
    recent = RecentWindows(**stored["drift"] | {"total": _summary(stored["drift"]["total"])})
    alarms = SegmentAlarms(stored["seen"], recent=recent, absence=_absence(stored))
    for kind, alarm in stored["alarms"].items():
        alarms.alarms[kind] = Alarm(_firing(alarm["firing"]), alarm["streak"])
    shift = alarms.alarms.pop("shift")
    if shift.firing:  # It stood for every cause, and goes on for the columns that it has named.
        shift.columns = shift.firing.pop("named")
        alarms.shifts.alarms[GENERAL] = shift
    if "gathered" in stored:
        alarms.gathered = _summary(stored["gathered"])
    return alarms


def _firing(stored: Stored | None) -> Stored | None:
    """Version 1 kept only an alert's id and time."""
    if stored is None:
        return None
    message = f"The alarm that started at {stored['time']} is firing."
    return {"message": message, "window": NO_WINDOW, "severity": CRITICAL, "column": None, "named": []} | stored


def _window(stored: Stored, reference_id: str) -> WindowSummary:
    """The whole stream had a summary beside those of its segments, and only that one counted unread files."""
    overall = _summary(stored["overall"])
    parts = {name: _summary(found) for name, found in stored["segments"].items()}
    if not parts:
        parts[None] = overall
    elif overall.unread:
        told = {key for part in parts.values() for key in part.examples.reasons}
        reasons = {key: reason for key, reason in overall.examples.reasons.items() if key not in told}
        parts[None] = Summary.of({}, Examples(reasons=reasons), unread=overall.unread)
    return WindowSummary.of(stored["index"], reference_id, parts)


def _summary(stored: Stored) -> Summary:
    sums = {name: _numbers(values, "<f8") for name, values in stored["sums"].items()}
    if "cells" in sums:  # Their levels are unknown, and stay so when later records are added.
        sums["cell_levels"] = sums["cell_squares"] = np.full_like(sums["cells"], np.nan)
    buckets = np.array([bucket for bucket, count in stored["tu_buckets"] for _ in range(count)], np.int64)
    sums |= {name: block[0] for name, block in quantile_sketch.tally(buckets, np.zeros_like(buckets), 1).items()}
    logits = None
    if stored.get("logits"):
        width, values = stored["logits"]
        logits = _numbers(values, "<f4").reshape(-1, width)
    examples = Examples(
        strangest=[(score, name) for score, name in stored["strangest"]],
        reasons={key: tuple(found) for key, found in stored.get("reasons", {}).items()},
        unseen=stored.get("unseen", {}),
        logits=logits,
    )
    tallies = {name: stored.get(name, 0) for name in TALLIES} | {"unscored": stored.get("earlier", 0)}
    return Summary.of(sums, examples, **tallies)


def _numbers(stored: str | list[float], dtype: str) -> np.ndarray:
    if isinstance(stored, str):
        return np.frombuffer(base64.b64decode(stored), dtype)
    return np.array(stored, dtype)
