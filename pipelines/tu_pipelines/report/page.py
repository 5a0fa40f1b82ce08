"""The page: what goes on it, and how much."""

import datetime

import click
import jinja2

from tu_pipelines.report import alarms, evidence, reading
from tu_pipelines.report.timeline import Timeline
from tu_pipelines.settings import ReportSettings
from tu_pipelines.terminal import printable
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run, RunState
from tu_transforms.storage import files

# These keep the page under 10 MB.
_LISTED_ALARMS = 1000
_DETAILED_ALARMS = 150
_PICTURED_ALARMS = 40
_REASONS = 20
_LONGEST_TEXT = 300


def run(folder: str, output: str | None, given: ReportSettings) -> None:
    """Write the report of a monitor's output, and say where it is."""
    source = OutputFolder(files.absolute(folder))
    target = files.absolute(output) if output else source.report
    if files.exists(target) and not target.lower().endswith((".html", ".htm")):
        raise StorageError(f"{output} exists, and is no web page. Give --output a name that ends in .html.")
    if not (state := source.read_state()) and not files.match(files.join(source.path, "windows")):
        raise StorageError(f"{folder} holds no monitor's output. Give the --output folder of `tu monitor`.")
    files.write(target, render(source, state or RunState(run=Run()), given).encode())
    click.echo(f"Wrote the report to {target}")


def render(folder: OutputFolder, state: RunState, given: ReportSettings) -> str:
    settings, inputs, windows = state.run, given.inputs, reading.windows(folder)
    found = alarms.gather(reading.alerts(folder), state.monitor.firing() if state.monitor else [])
    strangest = [[(row["id"], row["score"]) for row in a.facts.get("strangest", ())] for a in found[:_DETAILED_ALARMS]]
    scores = reading.scores(folder, {key for keys in strangest for key in keys})
    if inputs and settings.reading:
        from tu_pipelines.report.lookup import add_contents

        pictured = [scores.records[k] for keys in strangest[:_PICTURED_ALARMS] for k in keys if k in scores.records]
        if not add_contents(pictured, inputs, settings.reading, given.encoding) and pictured:
            click.echo("The strangest records are not in that --input. Give the files that were monitored.", err=True)
    rejections = reading.rejections(folder)
    return _template().render(
        run={name: value for name, value in vars(settings).items() if value not in (None, "")},
        expected=settings.quantile and 1 - settings.quantile,
        has_input=bool(inputs),
        finished=folder.is_finished(),
        now=datetime.datetime.now(datetime.UTC),
        windows=len(windows),
        judged=int(windows["judged"].sum()),
        shifted=int(windows["shifted"].sum()),
        scores=scores,
        timeline=Timeline(windows, found, settings.usual_tu_quantiles),
        alarms=found,
        rejections=rejections,
        rejected=sum(row["count"] for row in rejections),
        limits={"listed": _LISTED_ALARMS, "detailed": _DETAILED_ALARMS, "reasons": _REASONS},
    )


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
