"""Marks a tool's outcome against the truth: a row for each clean window, and one for each incident."""

from collections.abc import Iterator
from typing import Any

from benchmarks.streams import faults
from benchmarks.streams.case import Case
from benchmarks.streams.tools import Alert, Outcome

HARMLESS = 0.05

Row = dict[str, Any]


def windows(case: Case, outcome: Outcome) -> Iterator[Row]:
    """Yield a row for each window of the clean run."""
    usual = case.usual()
    truths = faults.accuracies(case.model, case.live).tolist()
    counts = case.live.groupby("window").size().tolist()
    for number, (start, verdict) in enumerate(zip(case.starts(), outcome.verdicts, strict=True)):
        truth = truths[number]
        alerts = [alert for alert in outcome.alerts if alert.window == number]
        row = {
            "window": number,
            "start": start.isoformat(),
            "count": counts[number],
            "truth": truth,
            "usual": usual,
            "harmless": abs(truth - usual) <= HARMLESS,
            "critical": verdict.is_critical,
            "firing": sum(alert.is_firing for alert in alerts),
            "alerts": len(alerts),
            "estimate": usual,
            "covered": None,
        }
        if verdict.estimate:
            row["estimate"] = verdict.estimate["accuracy"]
            row["covered"] = verdict.estimate["low"] <= truth <= verdict.estimate["high"]
        yield row


def incident(incident: faults.Incident, outcome: Outcome) -> Row:
    """Return the row of an incident."""
    blamed = outcome.verdicts[incident.windows.start].blamed
    row = {
        "window": incident.windows.start,
        "kind": incident.fault.kind,
        "column": incident.fault.column,
        "cost": incident.cost,
        "blamed": blamed,
        "caught": not incident.fault.columns.isdisjoint(blamed),
    }
    if len(incident.windows) > 1:
        row |= course(incident, outcome.alerts)
    return row


def course(incident: faults.Incident, alerts: list[Alert]) -> dict[str, bool]:
    """Return how the alarm of a lasting fault went. A further page at the repair counts as a second one."""
    watched = range(incident.windows.start, incident.windows.stop + faults.GRACE)
    alerts = [alert for alert in alerts if alert.window in watched]
    pages = [alert for alert in alerts if alert.paged in incident.fault.columns]
    if not pages or pages[0].window not in incident.windows:
        return dict.fromkeys(("paged", "once", "stayed", "resolved", "right"), False)
    later = alerts[alerts.index(pages[0]) :]
    ends = [alert.window for alert in later if alert.subject == pages[0].subject and not alert.is_firing]
    marks = {
        "once": len(pages) == 1,
        "stayed": not any(end in incident.windows for end in ends),
        "resolved": any(end not in incident.windows for end in ends),
    }
    return {"paged": True, **marks, "right": all(marks.values())}
