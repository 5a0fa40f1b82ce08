"""`tu accuracy`: the real accuracy of each window, from late labels, beside the estimate."""

from collections.abc import Sequence

import click

from tu_pipelines import terminal
from tu_pipelines.monitor.summary import alert_line
from tu_pipelines.settings import AccuracySettings
from tu_transforms.alarms.events import FIRING, severity
from tu_transforms.alarms.rows import Row
from tu_transforms.drift.explanation import quantity
from tu_transforms.records.labels import are_words
from tu_transforms.report import labels
from tu_transforms.report.folders import open_outputs
from tu_transforms.runs import accuracy
from tu_transforms.settings import CRITICAL


def run(folders: Sequence[str], settings: AccuracySettings) -> bool:
    """Print the figures and the alerts, and say whether an alarm fired or is still firing."""
    outputs = open_outputs(folders)
    streams = labels.joined(outputs, settings)
    names = streams[-1].join.task.names
    terminal.show(labels.accuracies(streams), lambda rows: _render(rows, names), settings.as_json)
    alerts, firing = accuracy.judge(outputs, streams[-1], settings)
    sent = {alert["id"] for alert in alerts}
    alerts = [alert for alert in firing if alert["id"] not in sent] + alerts
    for alert in alerts:
        click.echo(alert_line(alert), err=settings.as_json)
    severities = {severity(alert["data"]) for alert in alerts if alert["type"] == FIRING}
    return CRITICAL in severities if settings.min_severity == CRITICAL else bool(severities)


def _render(rows: list[Row], classes: Sequence[str]) -> str:
    names = [name for name in ("accuracy", "mae", "precision", "recall") if rows and name in rows[0]] or ["accuracy"]
    written = quantity if "mae" in names else "{:.3f}".format
    lines = [["window", "segment", "labelled", *(title for name in names for title in (name, "estimate")), "interval"]]
    for row in rows:
        estimate = row["estimate"] or {}
        window = row["start"] or f"from record {row['first']:,}"
        figures = [found.get(name) for name in names for found in (row, estimate)]
        cells = ["-" if figure is None else written(figure) for figure in figures]
        interval = f"{written(estimate['low'])} to {written(estimate['high'])}" if estimate else "-"
        lines.append([window, row["segment"] or "(all)", f"{row['labelled']:,}", *cells, interval])
    text = [terminal.table(lines), *_in_all(rows, names[0])]
    if "recall" in names and are_words(classes):
        text.append(f"Precision and recall are those of class {classes[1]!r}.")
    return "\n".join(text)


def _in_all(rows: list[Row], name: str) -> list[str]:
    title = "mean absolute error" if name == "mae" else name
    text = []
    if whole := [row for row in rows if row["segment"] is None and row["labelled"]]:
        count = sum(row["labelled"] for row in whole)
        mean = sum(row[name] * row["labelled"] for row in whole) / count
        real = quantity(mean) if name == "mae" else f"{mean:.3f}"
        text.append(f"The real {title} is {real} over all {count:,} labelled records.")
    if both := [row for row in whole if row["estimate"]]:
        error = sum(abs(row[name] - row["estimate"][name]) for row in both) / len(both)
        off = quantity(error) if name == "mae" else f"{100 * error:.1f} points"
        covered = sum(row["estimate"]["low"] <= row[name] <= row["estimate"]["high"] for row in both)
        text.append(
            f"The estimated {title} is off by {off} on average. "
            f"Its interval holds the real one in {covered:,} of {len(both):,} windows."
        )
    return text
