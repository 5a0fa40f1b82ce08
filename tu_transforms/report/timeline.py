"""The charts of a whole run: the estimate, TU, and the flag rate."""

import datetime
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tu_transforms.alarms.rows import Row
from tu_transforms.drift.explanation import quantity
from tu_transforms.report.alarms import span
from tu_transforms.report.charts import Axis, Chart, axis, stairs, tu_axis
from tu_transforms.report.groups import Group
from tu_transforms.report.incidents import Incident
from tu_transforms.report.windows import ESTIMATES, LEVELS, mean
from tu_transforms.timestamps import EPOCH

_COLUMNS = 500
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_STEPS = [1, 5, 15, *(_MINUTE * k for k in (1, 2, 5, 10, 30)), *(_HOUR * k for k in (1, 2, 6, 12))]
_STEPS += [_DAY * k for k in (1, 2, 7, 14, 30, 91, 365, 3650, 36_500, 730_000)]
_TICKS = 5
# By the least step between two ticks.
_DATE_FORMS = {31 * _DAY: "%Y-%m-%d", _DAY: "%b %d", 0: "%b %d %Hh"}
_TIME_FORMS = {_MINUTE: "%H:%M", 0: "%H:%M:%S"}


class Timeline:
    """The windows that have scored records, in columns: one window, or several that would share a pixel."""

    def __init__(self, windows: np.ndarray, incidents: Sequence[Incident], usual: Mapping[str, float]) -> None:
        filled = windows[windows["scored"] > 0]
        shown = _without_strays(filled)
        self.left_out = len(filled) - len(shown)
        """How many are dated far from all the others."""
        self.by_count = bool(windows["by_count"].any())
        self._incidents = incidents
        self._usual = usual
        self.has_tu = bool(usual) or bool(shown["quantiles"].any())
        self.columns = shown
        if len(shown):
            # A silence goes on past the last window.
            alarms = (alarm for incident in incidents for alarm in incident.alarms)
            silences = [alarm for alarm in alarms if alarm.kind == "silence" and alarm.facts and alarm.start]
            low = float(shown["start"][0])
            high = max([float(shown["end"][-1]), *(span(alarm.facts["window"]).end for alarm in silences)])
            self._x = _count_axis(low, high) if self.by_count else _time_axis(low, high)
            self.columns = np.concatenate([self._joined(rows) for rows in self._by_column(shown, shown["start"])])
        changed = shown[1:][shown["reference"][1:] != shown["reference"][:-1]]
        self.changes = [(float(row["start"]), row["reference"].decode()) for row in changed]
        """When each reference after the first took over."""
        self.merged = len(self.columns) < len(shown)

    def place(self, value: float, after: float | None = None) -> str:
        """Return a time, or a position, in words. A time leaves out the date of the one that it comes `after`."""
        if self.by_count:
            return f"record {value:,.0f}"
        time = _time(value).replace(tzinfo=None)
        text = time.isoformat(" ", "milliseconds").removesuffix(":00.000").removesuffix(".000")
        return text if after is None else text.removeprefix(f"{_time(after).date()} ")

    def has_estimate(self, figure: str) -> bool:
        return not np.isnan(self.columns[figure]).all()

    def estimate(self, figure: str, real: Sequence[Row]) -> Chart:
        """Return the estimated `accuracy`, `recall` or `mae` against the usual one, and the `real` one if known."""
        names = (figure, figure, "usual_recall") if figure == "recall" else ("low", "high", "usual")
        rows = sorted((*span(row), row[figure], row["labelled"]) for row in real if row.get(figure) is not None)
        known = np.array(rows).reshape(-1, 4)
        if len(known):  # Windows that share a column have one mean, as their estimates have.
            parts = self._by_column(known, known[:, 0])
            known = np.array([np.average(part, axis=0, weights=part[:, 3]) for part in parts])
        shown = np.concatenate([known[:, 2], *(self.columns[name] for name in names)])
        if figure == "mae":
            chart = self._chart("The mean absolute error over time", axis(0, np.nanmax(shown), quantity, 3))
        else:
            chart = self._chart(f"The {figure} over time", axis(np.nanmin([0.99, *shown]), 1, "{:.1%}".format, 3))
        for x, columns in self._stretches():
            values = np.array([columns[name] for name in (figure, *names)])
            kept = ~np.isnan(values).any(axis=0)
            if kept.any():
                middle, low, high, usual = values[:, kept]
                chart.area("outer", x[kept], low, high)
                chart.line("usual-line", x[kept], usual)
                chart.line("line", x[kept], middle)
        if len(known):
            chart.dots("real", known[:, :2].mean(axis=1), known[:, 2])
        return chart

    def tu(self) -> Chart:
        """Return the quantiles of TU over the band of the reference's."""
        usual = [self._usual[level] for level in LEVELS] if self._usual else []
        highest = max([self.columns["quantiles"].max(), *usual])
        chart = self._chart("TU quantiles over time", tu_axis(0, highest, self._usual.get("0.5", 0)))
        since = self.changes[-1][0] if self.changes else self._x.low  # The band is that of the latest reference.
        ends = [since, self._x.high]
        if usual:
            chart.area("usual", ends, usual[0], usual[-1])
        for x, columns in self._stretches():
            q05, q25, q50, q75, q95 = columns["quantiles"].T
            chart.area("outer", x, q05, q95)
            chart.area("inner", x, q25, q75)
            chart.line("line", x, q50)
        for level in usual[::2]:
            chart.line("usual-line", ends, [level] * 2)
        return chart

    def flags(self, expected: float | None) -> Chart:
        """Return the share of flagged records against that of a clean stream."""
        highest = max(*self.columns["flagged"] / self.columns["scored"], 3 * (expected or 0.01))
        chart = self._chart("The flag rate over time", axis(0, min(highest, 1), lambda share: f"{100 * share:.3g}%"))
        for x, columns in self._stretches():
            y = columns["flagged"] / columns["scored"]
            chart.area("outer", x, 0, y)
            chart.line("line", x, y)
        if expected:
            chart.line("usual-line", [self._x.low, self._x.high], [expected] * 2)
        return chart

    def sizes(self, group: Group) -> Chart:
        """Return a group's members in each window. Of the windows that share a column, that with the most shows."""
        windows = np.array(sorted((*window, *size) for window, size in group.sizes.items()))
        parts = self._by_column(windows, windows[:, 0])
        y = axis(0, max(windows[:, 2].max(), 3), "{:,.0f}".format, 3)
        chart = Chart("The size of the group over time", self._x, y)
        narrow = (self._x.high - self._x.low) / _COLUMNS
        corners = []
        for part in parts:
            start, end = part[0, 0], max(part[-1, 1], part[0, 0] + narrow)
            since, _, members, records = part[part[:, 2].argmax()]
            corners += [(start, 0), (start, members), (end, members), (end, 0)]
            chart.mark(start, end, f"From {self.place(since)}: about {members:,.0f} of {records:,.0f} records")
        x, heights = np.array(corners).T
        chart.area("inner", x, 0, heights)
        return chart

    def _chart(self, description: str, y: Axis) -> Chart:
        chart = Chart(description, self._x, y)
        for start, _ in self.changes[-_COLUMNS:]:
            chart.line("change", [start, start], [y.low, y.high])
        for start, end, numbers in self._alarmed():
            others = f", and {len(numbers) - 1:,} more" if len(numbers) > 1 else ""
            chart.mark(start, end, f"Incident: {self._incidents[min(numbers) - 1].lead.title}{others}", min(numbers))
        return chart

    def _alarmed(self) -> list[tuple[float, float, list[int]]]:
        """Return the stretches of any incident, with their numbers. Marks that overlap would hide the chart."""
        low, high, _, _ = self._x
        spans = ((one.start or low, one.end or high, number) for number, one in enumerate(self._incidents, 1))
        found: list[tuple[float, float, list[int]]] = []
        for start, end, number in sorted(spans):
            if not found or start > found[-1][1] + (high - low) / _COLUMNS:
                found.append((start, end, []))
            first, last, numbers = found[-1]
            numbers.append(number)
            found[-1] = first, max(last, end), numbers
        return found

    def _by_column(self, rows: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
        places = (self._x.share(starts) * _COLUMNS + 1e-6).astype(int)
        return np.split(rows, np.flatnonzero(np.diff(places)) + 1)

    def _joined(self, rows: np.ndarray) -> np.ndarray:
        """Of several windows, keep the means, and the extremes of TU so that one odd window still shows."""
        found = rows["quantiles"]
        median = found[np.abs(found[:, 2] - self._usual.get("0.5", 0)).argmax(), 2]
        column = rows[:1].copy()
        for figure in ESTIMATES if len(rows) > 1 else ():
            column[figure] = mean(rows, figure)
        column["quantiles"] = [*found[:, :2].min(axis=0), median, *found[:, 3:].max(axis=0)]
        column["end"] = rows["end"][-1]
        column["scored"] = rows["scored"].sum()
        column["flagged"] = rows["flagged"].sum()
        return column

    def _stretches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the columns between the gaps that are wide enough to see, as stairs: each at both of its edges."""
        narrow = (self._x.high - self._x.low) / _COLUMNS
        gaps = self.columns["start"][1:] - self.columns["end"][:-1]
        for run in np.split(self.columns, np.flatnonzero(gaps > narrow) + 1):
            end = max(run["end"][-1], run["start"][0] + narrow)
            yield stairs([*run["start"], end], run)


def _without_strays(windows: np.ndarray) -> np.ndarray:
    """One record dated 1970 would squeeze all the others into a pixel."""
    judged = windows[windows["judged"]]
    if not len(judged):
        return windows
    low = judged["start"][0]
    high = judged["end"][-1]
    reach = max(high - low, 100 * (judged["end"][0] - low))
    return windows[(windows["start"] >= low - reach) & (windows["start"] <= high + reach)]


def _time(seconds: float) -> datetime.datetime:
    return EPOCH + datetime.timedelta(seconds=seconds)


def _time_axis(low: float, high: float) -> Axis:
    step = next(step for step in _STEPS if (high - low) / step <= _TICKS)
    forms = _DATE_FORMS if high - low > _DAY else _TIME_FORMS
    form = next(form for least, form in forms.items() if step >= least)
    places = (step * k for k in range(math.ceil(low / step), math.floor(high / step) + 1))
    return Axis(low, high, [(place, _time(place).strftime(form)) for place in places])


def _count_axis(low: float, high: float) -> Axis:
    ticks = axis(low, high, "{:,.0f}".format, 3).ticks
    return Axis(low, high, [tick for tick in ticks if low <= tick[0] <= high])
