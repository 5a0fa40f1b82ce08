"""Runs tu-drift and NannyML on a case, and puts what they say in one form."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Memory

from benchmarks.streams.case import Case
from tu_transforms import Monitor, Reference
from tu_transforms.monitor import Result

_PEER = Path(__file__).with_name("peer.py")


@dataclass(frozen=True)
class Alert:
    """The start or the end of an alarm."""

    window: int | None
    """None if the window has no records."""
    subject: str
    is_firing: bool
    paged: str | None = None
    """The first column of a critical firing alert."""
    is_critical: bool = False


@dataclass(frozen=True)
class Verdict:
    """What a tool says of one window."""

    is_critical: bool
    blamed: list[str]
    """A fault in one of these columns counts as caught."""
    estimate: dict[str, float] | None
    """It has `accuracy`, `low` and `high`."""


@dataclass(frozen=True)
class Outcome:
    """What a tool says in one run, in order."""

    verdicts: list[Verdict]
    alerts: list[Alert]


def ours(case: Case, *, is_timed: bool) -> dict[str, Outcome]:
    """Return the monitor's outcome of each run."""
    known = [*case.stream.features, "label"]
    if is_timed:
        known.append("timestamp")
    reference = Reference.fit(case.model, case.train[known], calibration=case.calibration[known])
    return {run: _monitored(case, reference, run) for run in case.incidents}


def with_labels(case: Case, late: int) -> dict[str, Outcome]:
    """Return the outcome of the clean run, if a window's labels come while the one so many later is open."""
    known = [*case.stream.features, "label", "timestamp"]
    reference = Reference.fit(case.model, case.train[known], calibration=case.calibration[known])
    monitor = Monitor(case.model, reference, window=case.stream.window)
    parts = [part for _, part in case.live.assign(id=range(len(case.live))).groupby("window")]
    results = []
    for number, part in enumerate(parts):
        results.append(monitor.observe(part[["id", "timestamp", *case.stream.features]]))
        if number >= late:
            monitor.label(parts[number - late][["id", "label"]])
    return {"clean": _outcome(case, [*results, monitor.close()], "clean")}


def _monitored(case: Case, reference: Reference, run: str) -> Outcome:
    monitor = Monitor(case.model, reference, window=case.stream.window)
    observed = monitor.observe(case.records(run)[["timestamp", *case.stream.features]])
    return _outcome(case, [observed, monitor.close()], run)


def _outcome(case: Case, results: list[Result], run: str) -> Outcome:
    numbers = {start: number for number, start in enumerate(case.starts())}
    rows = [row for result in results for row in result.windows]
    if [pd.Timestamp(row["start"]) for row in rows] != list(numbers):
        raise RuntimeError(f"The monitor's windows in the run {run!r} of {case.stream.file} are not the benchmark's.")
    alerts = [_alert(event, numbers) for result in results for event in result.alerts]
    verdicts = []
    for number, row in enumerate(rows):
        blamed = [alert.paged for alert in alerts if alert.window == number and alert.paged]
        verdicts.append(Verdict(row["severity"] == "critical", blamed, row["estimate"]))
    return Outcome(verdicts, alerts)


def _alert(event: dict[str, Any], numbers: dict[pd.Timestamp, int]) -> Alert:
    data = event["data"]
    is_firing = event["type"] == "tu.alarm.firing"
    paged = None
    is_critical = is_firing and data["severity"] == "critical"
    if is_critical and data["columns"]:
        paged = data["columns"][0]["name"]
    return Alert(numbers.get(pd.Timestamp(data["window"]["start"])), event["subject"], is_firing, paged, is_critical)


def nannyml(case: Case, python: str, memory: Memory) -> dict[str, Outcome]:
    """Return NannyML's outcome of each run. It judges each window alone, so it sees a clean one only once."""
    parts = {"calibration": case.calibration, "clean": case.live}
    for run, incidents in case.incidents.items():
        broken = [window for incident in incidents for window in incident.windows]
        if broken:
            records = case.records(run)
            parts[run] = records[records["window"].isin(broken)]
    table = pd.concat([part.assign(part=name) for name, part in parts.items()], ignore_index=True)
    chances = case.model.predict_proba(table[case.stream.features])
    for label, column in zip(case.model.classes_, chances.T, strict=True):
        table[f"chance_{label}"] = column
    ask = memory.cache(_ask_peer, ignore=["python"])
    answer = ask(python, _PEER.read_text("utf-8"), table.to_parquet(), case.stream.features)
    outcomes = {}
    for run in case.incidents:
        drifted = answer["drifted"]["clean"] | answer["drifted"].get(run, {})
        outcomes[run] = _as_alarms(list(drifted.values()), answer["estimates"])
    return outcomes


def _ask_peer(python: str, script: str, parquet: bytes, features: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "records.parquet"
        path.write_bytes(parquet)
        return json.loads(subprocess.check_output([python, "-I", "-c", script, path, *features]))


def _as_alarms(drifted: list[list[str]], estimates: list[dict[str, float] | None]) -> Outcome:
    """NannyML has no alarms, so a column's alarm is taken to be on for as long as the column alerts."""
    alerts = []
    before: list[str] = []
    for window, columns in enumerate(drifted):
        alerts += [Alert(window, name, is_firing=True, paged=name) for name in columns if name not in before]
        alerts += [Alert(window, name, is_firing=False) for name in before if name not in columns]
        before = columns
    verdicts = [Verdict(bool(columns), columns, estimate) for columns, estimate in zip(drifted, estimates, strict=True)]
    return Outcome(verdicts, alerts)
