"""`tu accuracy`: the real accuracy of each window, from late labels, beside the estimate."""

import json
from collections.abc import Sequence

import click

from tu_pipelines.report import labels, runs
from tu_pipelines.settings import AccuracySettings
from tu_pipelines.terminal import printable
from tu_transforms.alarms.rows import Row


def run(folders: Sequence[str], settings: AccuracySettings) -> None:
    rows = labels.accuracies(runs.outputs(folders), settings)
    click.echo(json.dumps(rows, indent=2) if settings.as_json else _table(rows))


def _table(rows: list[Row]) -> str:
    names = ["accuracy", *(name for name in ("precision", "recall") if rows and name in rows[0])]
    lines = [["window", "segment", "labelled", *(title for name in names for title in (name, "estimate")), "interval"]]
    for row in rows:
        estimate, window = row["estimate"] or {}, row["start"] or f"from record {row['first']:,}"
        figures = [_figure(found.get(name)) for name in names for found in (row, estimate)]
        interval = f"{estimate['low']:.3f} to {estimate['high']:.3f}" if estimate else "-"
        lines.append([window, printable(row["segment"] or "(all)"), f"{row['labelled']:,}", *figures, interval])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    if whole := [row for row in rows if row["segment"] is None and row["labelled"]]:
        count = sum(row["labelled"] for row in whole)
        accuracy = sum(row["accuracy"] * row["labelled"] for row in whole) / count
        text.append(f"The real accuracy is {accuracy:.3f} over all {count:,} labelled records.")
    if both := [row for row in whole if row["estimate"]]:
        error = sum(abs(row["accuracy"] - row["estimate"]["accuracy"]) for row in both) / len(both)
        covered = sum(row["estimate"]["low"] <= row["accuracy"] <= row["estimate"]["high"] for row in both)
        text.append(
            f"The estimated accuracy is off by {100 * error:.1f} points on average. "
            f"Its interval holds the real one in {covered:,} of {len(both):,} windows."
        )
    return "\n".join(text)


def _figure(share: float | None) -> str:
    return "-" if share is None else f"{share:.3f}"
