"""The page: what goes on it, and how much."""

import datetime
from collections.abc import Sequence

import click
import jinja2
import numpy as np

from tu_pipelines.report import alarms, evidence, reading, runs
from tu_pipelines.report.timeline import Timeline
from tu_pipelines.settings import ReportSettings
from tu_pipelines.terminal import printable
from tu_transforms.errors import StorageError
from tu_transforms.storage import files

# These keep the page under 10 MB.
_LISTED_ALARMS = 1000
_DETAILED_ALARMS = 150
_PICTURED_ALARMS = 40
_REASONS = 20
_LONGEST_TEXT = 600


def run(paths: Sequence[str], output: str | None, given: ReportSettings) -> None:
    """Write the report of a monitor's outputs, and say where it is."""
    outputs = runs.outputs(paths)
    target = files.absolute(output) if output else outputs[-1].folder.report
    if files.exists(target) and not target.lower().endswith((".html", ".htm")):
        raise StorageError(f"{output} exists, and is no web page. Give --output a name that ends in .html.")
    files.write(target, render(outputs, given).encode())
    click.echo(f"Wrote the report to {target}")


def render(outputs: Sequence[runs.Output], given: ReportSettings) -> str:
    folders, (latest, state) = [output.folder for output in outputs], outputs[-1]
    settings, inputs, windows = state.run, given.inputs, reading.windows(folders)
    found = alarms.gather(reading.alerts(folders), state.monitor.firing() if state.monitor else [], windows)
    real = []
    if given.labels:
        from tu_pipelines.report.labels import accuracies

        real = [row for row in accuracies(outputs, given) if row["segment"] is None and row["labelled"]]
    strangest = [[(row["id"], row["score"]) for row in a.facts.get("strangest", ())] for a in found[:_DETAILED_ALARMS]]
    scores = reading.scores(folders, {key for keys in strangest for key in keys})
    if inputs and settings.reading:
        from tu_pipelines.report.lookup import add_contents

        pictured = [scores.records[k] for keys in strangest[:_PICTURED_ALARMS] for k in keys if k in scores.records]
        named = {column["name"] for alarm in found[:_PICTURED_ALARMS] for column in alarm.facts.get("columns", ())[:2]}
        if not add_contents(pictured, inputs, settings.reading, given.stated, named) and pictured:
            click.echo("The strangest records are not in that --input. Give the files that were monitored.", err=True)
    rejections = reading.rejections(folders)
    return _template().render(
        run={name: value for name, value in vars(settings).items() if value not in (None, "")},
        expected=settings.quantile and 1 - settings.quantile,
        has_input=bool(inputs),
        finished=latest.is_finished(),
        now=datetime.datetime.now(datetime.UTC),
        windows=len(windows),
        judged=int(windows["judged"].sum()),
        shifted=int(windows["shifted"].sum()),
        scores=scores,
        timeline=Timeline(windows, found, settings.usual_tu_quantiles),
        alarms=found,
        course=_course(found[0], windows) if found else None,
        real=real,
        rejections=rejections,
        rejected=sum(row["count"] for row in rejections),
        limits={
            "listed": _LISTED_ALARMS,
            "detailed": _DETAILED_ALARMS,
            "pictured": _PICTURED_ALARMS,
            "reasons": _REASONS,
        },
    )


def _course(alarm: alarms.Alarm, windows: np.ndarray) -> dict[str, float] | None:
    """Return the lowest and the latest estimated accuracy of an alarm that has lasted for several shifted windows."""
    if alarm.start is None or not alarm.facts.get("estimate") or alarm.segment is not None:
        return None
    own = (windows["start"] >= alarm.start) & (windows["end"] <= (alarm.end or np.inf)) & windows["shifted"]
    found = windows["accuracy"][own & np.isfinite(windows["accuracy"])]
    return {"windows": len(found), "lowest": found.min(), "latest": found[-1]} if len(found) > 1 else None


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"evidence": evidence, "advice": alarms.ADVICE}
    environment.filters |= {"text": _text, "whole": "{:,.0f}".format, "short": "{:.3g}".format, "percent": _percent}
    return environment.get_template("page.html")


def _text(value: object) -> str:
    """Return users' text with its invisible characters spelt out, and of bounded length. The template escapes it."""
    text, half = printable(str(value)), _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}…{text[-half:]}"


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.001 else f"{share:.1%}"
