"""Charts as SVG paths in a unit square. The page stretches that and sets the labels as text, so both fit any width.

A plotting library would take seconds, and megabytes, for the hundreds of small charts of a long run.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tu_transforms.alarms.rows import Row

_SIDE = 1000
_BINS = 30
_GROSS = 20


class Axis(NamedTuple):
    """A range, and its labelled places."""

    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    logarithmic: bool = False

    def share(self, values: ArrayLike) -> np.ndarray:
        """Return how far along the axis values lie, from 0 to 1."""
        inside = np.clip(np.asarray(values, float), self.low, self.high)
        if self.logarithmic:
            return np.log(inside / self.low) / math.log(self.high / self.low)
        return (inside - self.low) / (self.high - self.low)

    def edges(self, bins: int) -> np.ndarray:
        """Return the edges of bins that look equally wide."""
        return (np.geomspace if self.logarithmic else np.linspace)(self.low, self.high, bins + 1)


class Mark(NamedTuple):
    """A stretch of the x axis, in percent, that tells more under the pointer and may lead to an incident."""

    left: float
    width: float
    text: str
    incident: int = 0


@dataclass
class Chart:
    """Paths by their style, from back to front."""

    description: str
    x: Axis
    y: Axis
    paths: list[tuple[str, str]] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)

    def line(self, style: str, x: ArrayLike, y: ArrayLike) -> None:
        self.paths.append((style, self._through(x, y)))

    def area(self, style: str, x: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
        """Fill the space between two lines."""
        x, low, high = np.broadcast_arrays(x, low, high)
        self.paths.append((style, self._through([*x, *x[::-1]], [*high, *low[::-1]]) + "Z"))

    def dots(self, style: str, x: np.ndarray, y: np.ndarray) -> None:
        dots = (self._through([across], [up]) + "h0" for across, up in zip(x, y, strict=True))
        self.paths.append((style, "".join(dots)))

    def mark(self, start: float, end: float, text: str, incident: int = 0) -> None:
        left, right = 100 * self.x.share([start, end])
        self.marks.append(Mark(round(left, 2), round(right - left, 2), text, incident))

    def _through(self, x: ArrayLike, y: ArrayLike) -> str:
        points = zip(_SIDE * self.x.share(x), _SIDE * (1 - self.y.share(y)), strict=True)
        return "M" + " ".join(f"{across:.0f},{down:.0f}" for across, down in points)


def axis(low: float, high: float, label: Callable[[float], str] = "{:.3g}".format, steps: int = 4) -> Axis:
    """Return an axis that covers a range in about so many round steps."""
    if not high > low:
        high = low + (abs(low) or 1)
    power = 10 ** math.floor(math.log10((high - low) / steps))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * steps >= 0.8 * (high - low))
    places = [step * k for k in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(places[0], places[-1], [(place, label(place)) for place in places])


def tu_axis(low: float, high: float, usual: float) -> Axis:
    """Return an axis for TU. Where a gross shift would press the `usual` values flat, it goes by powers of ten."""
    if not 0 < _GROSS * usual < high:
        return axis(low, high)
    first = math.floor(math.log10(max(low, usual / 3)))
    last = math.ceil(math.log10(high))
    powers = range(first, last + 1, math.ceil((last - first) / 5))
    return Axis(10.0**first, 10.0**last, [(10.0**power, f"{10.0**power:g}") for power in powers], logarithmic=True)


def stairs(edges: ArrayLike, values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners of a line that holds each value from its edge to the next."""
    return np.repeat(edges, 2)[1:-1], np.repeat(values, 2)


def distribution(facts: Row) -> Chart:
    """Return the TU of an alert's window over the reference's, as histograms."""
    usual = facts["usual_tu_quantiles"]
    found = facts["tu_quantiles"]
    values = [*usual.values(), *found.values()]
    x = tu_axis(0.99 * min(values), 1.01 * max(values), usual["0.5"])
    edges = x.edges(_BINS)
    shares = [_shares(quantiles, edges) for quantiles in (usual, found)]
    chart = Chart("TU in this window and in the reference", x, axis(0, np.max(shares), "{:.0%}".format, 3))
    for area, line, heights in zip(("usual", "inner"), ("usual-line", "line"), shares, strict=True):
        across, up = stairs(edges, heights)
        chart.area(area, across, 0, up)
        chart.line(line, across, up)
    return chart


def diagram(layer: Row) -> Chart:
    """Return the mean diagram of a layer in an alert against the usual one."""
    usual = layer["usual_mean_diagram"]
    found = layer["mean_diagram"]
    x = Axis(0, len(found), [(0, "heaviest"), (len(found), "lightest")])
    chart = Chart("The mean diagram against the Fréchet mean", x, axis(0, max(*found, *usual), steps=3))
    across, up = stairs(range(len(usual) + 1), usual)
    chart.area("usual", across, 0, up)
    chart.line("usual-line", across, up)
    chart.line("line", *stairs(range(len(found) + 1), found))
    return chart


def _shares(quantiles: Mapping[str, float], edges: np.ndarray) -> np.ndarray:
    """Return the share of records in each bin, if they are spread evenly between quantiles."""
    below = np.interp(edges[1:], list(quantiles.values()), list(map(float, quantiles)))
    return np.diff(below, prepend=min(map(float, quantiles)))
