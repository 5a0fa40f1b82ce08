"""The page: one file about one monitor or several."""

import base64
import datetime
import hashlib
import html
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any, Self

import jinja2

from tu_transforms.drift.explanation import quantity
from tu_transforms.errors import SettingsError, StorageError
from tu_transforms.output.state import RunState
from tu_transforms.report import alarms, charts, now
from tu_transforms.report.folders import open_all
from tu_transforms.report.monitors import by_monitor
from tu_transforms.report.reading import Recent
from tu_transforms.report.section import Section
from tu_transforms.report.settings import ReportSettings
from tu_transforms.settings import PathLike
from tu_transforms.storage import files
from tu_transforms.text import printable

_MOST_BYTES = 9_500_000
_LEAST_DATA = 20_000
_LONGEST_TEXT = 600
_SCRIPTS = ("windows.js", "chart.js", "closer.js")


@dataclass(frozen=True, repr=False)
class Report:
    """A web page about the results of monitors, with no link to anything else. `html` is its text."""

    html: str
    default_path: str | None = None
    """Where `tu report` writes it: in the latest of its output folders."""

    @classmethod
    def of_folders(cls, paths: PathLike | Sequence[PathLike], **settings: Any) -> Self:
        """Report on the output folders of one monitor or several. The settings are those of `ReportSettings`."""
        given = ReportSettings(**settings)
        streams = by_monitor(open_all([paths] if isinstance(paths, str | os.PathLike) else paths))
        if given.labels and len(streams) > 1:
            raise SettingsError(
                "`labels` are one model's, and these folders are of several monitors. Give one's alone."
            )
        clock = time.time()
        sections = [Section.of_outputs(outputs, given, clock, len(streams)) for outputs in streams]
        return cls(_render(sections, given, clock), streams[-1][-1].folder.report)

    @classmethod
    def of_memory(cls, recent: Recent, state: RunState) -> Self:
        """Report on a monitor that has no output folder."""
        given = ReportSettings()
        clock = time.time()
        return cls(_render([Section(recent, state, [], given, clock)], given, clock))

    def write(self, path: PathLike) -> None:
        """Save the page. It replaces no file but a web page."""
        target = files.absolute(os.fspath(path))
        if files.exists(target) and not target.lower().endswith((".html", ".htm")):
            raise StorageError(f"{path} exists, and is no web page. Choose a name that ends in .html.")
        files.write(target, self.html.encode())

    def _repr_html_(self) -> str:
        """Show the page in a notebook, in a frame that keeps its style and its script in."""
        # Without this base, a link within the page would load the notebook's own address into the frame.
        page = html.escape(self.html.replace("<head>", '<head><base href="about:srcdoc">', 1))
        settings = 'sandbox="allow-scripts allow-downloads" allow="clipboard-write" title="Drift report"'
        return f'<iframe {settings} style="width:100%;height:800px;border:0" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return f"<Report of {len(self.html):,} characters; write(path) saves it>"


def _render(sections: list[Section], given: ReportSettings, clock: float) -> str:
    """The data for the script gets the room that the rest leaves."""
    sections = sorted(sections, key=Section.rank)
    environment = _environment()
    environment.globals |= {"has_input": bool(given.inputs), "has_training": bool(given.training)}
    environment.globals["written"] = datetime.datetime.fromtimestamp(clock, datetime.UTC)
    monitor = environment.get_template("monitor.html")
    bodies = [monitor.render(m=one, key=f"m{number}") for number, one in enumerate(sections, 1)]
    room = max((_MOST_BYTES - sum(len(body.encode()) for body in bodies)) // len(sections), _LEAST_DATA)
    data = [section.data(room) if len(section.windows) else None for section in sections]
    script = "".join((resources.files(__package__) / "templates" / name).read_text("utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template("page.html")
    return page.render(monitors=sections, bodies=bodies, data=data, script=script, digest=digest)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"charts": charts, "advice": alarms.ADVICE, "span": alarms.span}
    environment.filters |= {"text": _text, "whole": "{:,.0f}".format, "short": "{:.3g}".format, "percent": _percent}
    environment.filters |= {"quantity": quantity, "duration": now.in_words}
    return environment


def _text(value: object) -> str:
    """Return users' text in printable form, and of bounded length. The template escapes it."""
    text = printable(str(value))
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}…{text[-half:]}"


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.001 else f"{share:.1%}"
