"""The page: what goes on it, and how much."""

import datetime
import html
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jinja2

from tu_transforms.alarms.state import MonitorState
from tu_transforms.drift.explanation import quantity
from tu_transforms.errors import StorageError
from tu_transforms.output.state import RunState
from tu_transforms.report import alarms, charts, exhibits, labels, lookup
from tu_transforms.report.folders import Output, distinct_rejected, distinct_scores, open_outputs, with_numbering
from tu_transforms.report.reading import SCORE_COLUMNS, Digest, Recent
from tu_transforms.report.settings import ReportSettings
from tu_transforms.report.timeline import Timeline
from tu_transforms.settings import PathLike
from tu_transforms.storage import files
from tu_transforms.text import printable

# These keep the page under 10 MB.
_LIMITS = {"listed": 1000, "detailed": 150, "pictured": 40, "groups": 20, "reasons": 20}
_LONGEST_TEXT = 600


@dataclass(frozen=True, repr=False)
class Report:
    """A web page about a monitor's results, with no script and no link to anything else. `html` is its text."""

    html: str
    default_path: str | None = None
    """Where `tu report` writes it: in the latest of its output folders."""

    @classmethod
    def of_folders(cls, paths: PathLike | Sequence[PathLike], **settings: Any) -> Self:
        """Report on the output folders of one stream. The settings are those of `ReportSettings`."""
        given = ReportSettings(**settings)
        outputs = open_outputs([paths] if isinstance(paths, str | os.PathLike) else paths)
        digest = Digest()
        for output, is_anew in with_numbering(outputs):
            if is_anew:
                digest.groups.start_anew()
            for stream in ("alerts", "windows"):  # Alerts come before scores, since they say which to keep.
                digest.add(stream, output.rows(stream))
        digest.add("rejected", distinct_rejected(outputs))
        for _, table, repeated in distinct_scores(outputs, SCORE_COLUMNS):
            digest.add("scores", table)
            digest.add_repeated(repeated)
        folder, state, _ = outputs[-1]
        return cls(_render(digest, state, given, outputs, finished=folder.is_finished()), folder.report)

    @classmethod
    def of_memory(cls, recent: Recent, state: RunState, *, finished: bool = False) -> Self:
        """Report on a monitor that has no output folder."""
        return cls(_render(recent, state, ReportSettings(), [], finished=finished))

    def write(self, path: PathLike) -> None:
        """Save the page. It replaces no file but a web page."""
        target = files.absolute(os.fspath(path))
        if files.exists(target) and not target.lower().endswith((".html", ".htm")):
            raise StorageError(f"{path} exists, and is no web page. Choose a name that ends in .html.")
        files.write(target, self.html.encode())

    def _repr_html_(self) -> str:
        """Show the page in a notebook, in a frame that keeps its style in and runs nothing."""
        # Without this base, a link within the page would load the notebook's own address into the frame.
        page = html.escape(self.html.replace("<head>", '<head><base href="about:srcdoc">', 1))
        style = "width:100%;height:800px;border:0"
        return f'<iframe sandbox="" title="Drift report" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return f"<Report of {len(self.html):,} characters; write(path) saves it>"


def _render(digest: Digest, state: RunState, given: ReportSettings, outputs: list[Output], *, finished: bool) -> str:
    run = state.run
    streams = labels.joined(outputs, given) if given.labels else []
    measured = labels.accuracies(streams)
    windows = digest.windows()
    scores = digest.scores()
    rejections = digest.rejections()
    firing = state.monitor.firing() if state.monitor else []
    found = alarms.gather(digest.alerts, firing, windows)
    if streams and not (state.monitor and state.monitor.labels.segments):  # Else the monitor has judged labels itself.
        of_labels = labels.alerts(outputs[-1], streams[-1], MonitorState())
        found = alarms.with_unexplained(found, alarms.gather(of_labels, [], windows))
    if given.inputs and run.reading:
        pictured = [alarm for alarm in found[: _LIMITS["pictured"]] if not alarm.group_number]
        lookup.add_contents(pictured, scores, run, given)
    shown = exhibits.of(found, digest.groups)
    if run.reading:
        exhibits.add_contents(list(shown.values())[: _LIMITS["groups"]], outputs, run, given)
    alarmed = {exhibit.group for exhibit in shown.values()}
    quiet = [group for group in digest.groups.all() if group not in alarmed]
    return _template().render(
        run={name: value for name, value in vars(run).items() if value not in (None, "")},
        expected=run.quantile and 1 - run.quantile,
        has_input=bool(given.inputs),
        has_training=bool(given.training),
        exhibits=shown,
        quiet_groups=sorted(quiet, key=lambda group: -group.total),
        finished=finished,
        dropped=digest.dropped,
        now=datetime.datetime.now(datetime.UTC),
        windows=len(windows),
        judged=int(windows["judged"].sum()),
        shifted=int(windows["shifted"].sum()),
        scores=scores,
        timeline=Timeline(windows, found, run.usual_tu_quantiles),
        alarms=found,
        course=found and found[0].course(windows),
        real=[row for row in measured if row["segment"] is None and row["labelled"]],
        rejections=rejections,
        rejected=sum(row["count"] for row in rejections),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"charts": charts, "advice": alarms.ADVICE, "limits": _LIMITS, "span": alarms.span}
    environment.filters |= {"text": _text, "whole": "{:,.0f}".format, "short": "{:.3g}".format, "percent": _percent}
    environment.filters["quantity"] = quantity
    return environment.get_template("page.html")


def _text(value: object) -> str:
    """Return users' text in printable form, and of bounded length. The template escapes it."""
    text = printable(str(value))
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}…{text[-half:]}"


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.001 else f"{share:.1%}"
