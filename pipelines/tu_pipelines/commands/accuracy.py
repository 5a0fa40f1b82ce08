"""`tu accuracy`: the real accuracy of each window, from late labels, beside the estimate."""

from collections.abc import Sequence

from tu_pipelines import terminal
from tu_pipelines.settings import AccuracySettings
from tu_transforms.alarms.rows import Row
from tu_transforms.report.folders import open_outputs
from tu_transforms.report.labels import accuracies


def run(folders: Sequence[str], settings: AccuracySettings) -> None:
    terminal.show(accuracies(open_outputs(folders), settings), _render, settings.as_json)


def _render(rows: list[Row]) -> str:
    names = ["accuracy", *(name for name in ("precision", "recall") if rows and name in rows[0])]
    lines = [["window", "segment", "labelled", *(title for name in names for title in (name, "estimate")), "interval"]]
    for row in rows:
        estimate = row["estimate"] or {}
        window = row["start"] or f"from record {row['first']:,}"
        figures = [_figure(found.get(name)) for name in names for found in (row, estimate)]
        interval = f"{estimate['low']:.3f} to {estimate['high']:.3f}" if estimate else "-"
        lines.append([window, row["segment"] or "(all)", f"{row['labelled']:,}", *figures, interval])
    text = [terminal.table(lines)]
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
