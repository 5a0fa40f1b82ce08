"""The charts of a whole run: the accuracy, TU, and the flag rate."""

import datetime
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tu_pipelines.report.alarms import Alarm, span
from tu_pipelines.report.charts import Axis, Chart, axis, stairs, tu_axis
from tu_pipelines.report.reading import ESTIMATES, LEVELS
from tu_transforms.alarms.rows import Row
from tu_transforms.timestamps import EPOCH

_COLUMNS = 500
_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_STEPS = [1, 5, 15, *(_MINUTE * k for k in (1, 2, 5, 10, 30)), *(_HOUR * k for k in (1, 2, 6, 12))]
_STEPS += [_DAY * k for k in (1, 2, 7, 14, 30, 91, 365, 3650, 36_500, 730_000)]
_TICKS = 5


@dataclass(frozen=True)
class _Column:
    """One window, or several that would share a pixel."""

    start: float
    end: float
    count: int
    flagged: int
    quantiles: np.ndarray
    estimates: dict[str, float]
    """Those of the window with the lowest accuracy. NaN stands for none."""


class Timeline:
    """The windows that have scored records, in columns. `left_out` counts those dated far from all the others."""

    def __init__(self, windows: np.ndarray, alarms: Sequence[Alarm], usual: Mapping[str, float]) -> None:
        filled = windows[windows["count"] > 0]
        shown = _without_strays(filled[np.argsort(filled["start"], kind="stable")])
        self.left_out = len(filled) - len(shown)
        self.by_count = bool(windows["by_count"].any())
        self._alarms, self._usual = alarms, usual
        self.columns: list[_Column] = []
        if len(shown):
            # A silence goes on past the last window.
            silences = [span(a.facts["window"])[1] for a in alarms if a.kind == "silence" and a.facts and a.start]
            low, high = float(shown["start"][0]), max([float(shown["end"][-1]), *silences])
            self._x = _count_axis(low, high) if self.by_count else _time_axis(low, high)
            places = ((shown["start"] - low) / (high - low) * _COLUMNS + 1e-6).astype(int)
            self.columns = [self._column(rows) for rows in np.split(shown, np.flatnonzero(np.diff(places)) + 1)]
        changed = shown[1:][shown["reference"][1:] != shown["reference"][:-1]]
        self.changes = [(float(row["start"]), row["reference"].decode()) for row in changed]
        """When each reference after the first took over."""
        self.merged = len(self.columns) < len(shown)

    def place(self, value: float, after: float | None = None) -> str:
        """Return a time, or a position, in words. A time leaves out the date of the one that it comes `after`."""
        if self.by_count:
            return f"record {value:,.0f}"
        time = _time(value).replace(tzinfo=None)
        text = time.isoformat(" ", "milliseconds" if time.microsecond else "seconds" if time.second else "minutes")
        return text if after is None else text.removeprefix(f"{_time(after).date()} ")

    def has_estimate(self, figure: str) -> bool:
        return any(not math.isnan(column.estimates[figure]) for column in self.columns)

    def estimate(self, figure: str, real: Sequence[Row]) -> Chart:
        """Return the estimated `accuracy` or `recall` against the usual one, and the `real` one where it is known."""
        names = ("low", "high", "usual") if figure == "accuracy" else (figure, figure, f"usual_{figure}")
        known = np.array([(*span(row), row[figure]) for row in real if row.get(figure) is not None]).reshape(-1, 3)
        lowest = np.nanmin([1, *known[:, 2], *(column.estimates[name] for column in self.columns for name in names)])
        chart = self._chart(f"The {figure} over time", axis(min(lowest, 0.99), 1, "{:.1%}".format, 3))
        for edges, columns in self._stretches():
            values = np.repeat([[c.estimates[name] for name in (figure, *names)] for c in columns], 2, axis=0)
            if (kept := ~np.isnan(values).any(axis=1)).any():
                x, (middle, low, high, usual) = stairs(edges, edges[1:])[0][kept], values[kept].T
                chart.area("outer", x, low, high)
                chart.line("usual-line", x, usual)
                chart.line("line", x, middle)
        if len(known):  # Of the windows that share a column, the worst shows.
            places = (self._x.share(known[:, 0]) * _COLUMNS).astype(int)
            worst = np.array(
                [part[part[:, 2].argmin()] for part in np.split(known, np.flatnonzero(np.diff(places)) + 1)]
            )
            chart.dots("real", worst[:, :2].mean(axis=1), worst[:, 2])
        return chart

    def tu(self) -> Chart:
        """Return the quantiles of TU over the band of the reference's."""
        usual = [self._usual[level] for level in LEVELS] if self._usual else []
        highest = max([column.quantiles[-1] for column in self.columns] + usual)
        y = tu_axis(0, highest, self._usual.get("0.5", 0))
        chart, ends = self._chart("TU quantiles over time", y), [self._x.low, self._x.high]
        ends[0] = self.changes[-1][0] if self.changes else ends[0]  # The band is that of the latest reference.
        if usual:
            chart.area("usual", ends, usual[0], usual[-1])
        for edges, columns in self._stretches():
            x = stairs(edges, edges[1:])[0]
            q05, q25, q50, q75, q95 = np.repeat([column.quantiles for column in columns], 2, axis=0).T
            chart.area("outer", x, q05, q95)
            chart.area("inner", x, q25, q75)
            chart.line("line", x, q50)
        for level in usual[::2]:
            chart.line("usual-line", ends, [level] * 2)
        return chart

    def flags(self, expected: float | None) -> Chart:
        """Return the share of flagged records against that of a clean stream."""
        highest = max(*(column.flagged / column.count for column in self.columns), 3 * (expected or 0.01))
        chart = self._chart("The flag rate over time", axis(0, min(highest, 1), lambda share: f"{100 * share:.3g}%"))
        for edges, columns in self._stretches():
            x, y = stairs(edges, [column.flagged / column.count for column in columns])
            chart.area("outer", x, 0, y)
            chart.line("line", x, y)
        if expected:
            chart.line("usual-line", [self._x.low, self._x.high], [expected] * 2)
        return chart

    def _chart(self, description: str, y: Axis) -> Chart:
        chart = Chart(description, self._x, y)
        for column in self.columns:
            text = f"{column.count:,} records, {column.flagged:,} flagged, median TU {column.quantiles[2]:.3g}"
            chart.mark(column.start, column.end, f"From {self.place(column.start)}: {text}")
        for start, _ in self.changes[-_COLUMNS:]:
            chart.line("change", [start, start], [y.low, y.high])
        for start, end, numbers in self._alarmed():
            others = f", and {len(numbers) - 1:,} more" if len(numbers) > 1 else ""
            chart.mark(start, end, f"Alarm: {self._alarms[min(numbers) - 1].title}{others}", f"#alarm-{min(numbers)}")
        return chart

    def _alarmed(self) -> list[tuple[float, float, list[int]]]:
        """Return the stretches under any alarm, with the alarms' numbers. Marks that overlap would hide the chart."""
        low, high, _, _ = self._x
        spans = ((a.start or low, high if a.end is None else a.end, number) for number, a in enumerate(self._alarms, 1))
        found: list[tuple[float, float, list[int]]] = []
        for start, end, number in sorted(spans):
            if not found or start > found[-1][1] + (high - low) / _COLUMNS:
                found.append((start, end, []))
            first, last, numbers = found[-1]
            numbers.append(number)
            found[-1] = first, max(last, end), numbers
        return found

    def _column(self, rows: np.ndarray) -> _Column:
        """Of several windows, keep the extremes, so that one bad window among thousands still shows."""
        found = rows["quantiles"]
        median = found[np.abs(found[:, 2] - self._usual.get("0.5", 0)).argmax(), 2]
        quantiles = np.array([*found[:, :2].min(axis=0), median, *found[:, 3:].max(axis=0)])
        count, flagged = int(rows["count"].sum()), int(rows["flagged"].sum())
        estimates = {name: float(rows[rows["accuracy"].argsort()[0]][name]) for name in ESTIMATES}
        return _Column(float(rows["start"][0]), float(rows["end"][-1]), count, flagged, quantiles, estimates)

    def _stretches(self) -> Iterator[tuple[list[float], list[_Column]]]:
        """Yield the runs of columns between the gaps that are wide enough to see, each with its edges."""
        narrow, first = (self._x.high - self._x.low) / _COLUMNS, 0
        for after, column in enumerate(self.columns, 1):
            if after == len(self.columns) or self.columns[after].start - column.end > narrow:
                run, first = self.columns[first:after], after
                yield [*(member.start for member in run), max(column.end, run[0].start + narrow)], run


def _without_strays(windows: np.ndarray) -> np.ndarray:
    """One record dated 1970 would squeeze all the others into a pixel."""
    if not len(judged := np.flatnonzero(windows["judged"])):
        return windows
    low, high = windows["start"][judged[0]], windows["end"][judged[-1]]
    reach = max(high - low, 100 * (windows["end"][judged[0]] - low))
    return windows[(windows["start"] >= low - reach) & (windows["start"] <= high + reach)]


def _time(seconds: float) -> datetime.datetime:
    return EPOCH + datetime.timedelta(seconds=seconds)


def _time_axis(low: float, high: float) -> Axis:
    step = next(step for step in _STEPS if (high - low) / step <= _TICKS)
    if high - low > _DAY:
        form = "%Y-%m-%d" if step > 30 * _DAY else "%b %d" if step >= _DAY else "%b %d %Hh"
    else:
        form = "%H:%M" if step >= _MINUTE else "%H:%M:%S"
    places = (step * k for k in range(math.ceil(low / step), math.floor(high / step) + 1))
    return Axis(low, high, [(place, _time(place).strftime(form)) for place in places])


def _count_axis(low: float, high: float) -> Axis:
    ticks = axis(low, high, "{:,.0f}".format, 3).ticks
    return Axis(low, high, [tick for tick in ticks if low <= tick[0] <= high])
