"""The charts of the window in which an alarm began, from the data of its alert."""

from collections.abc import Mapping

import numpy as np

from tu_pipelines.report.charts import Axis, Chart, axis, stairs, tu_axis
from tu_transforms.alarms.rows import Row

_BINS = 30


def distribution(facts: Row) -> Chart:
    """Return the window's TU over the reference's, as histograms. Records are spread evenly between quantiles."""
    usual, found = facts["usual_tu_quantiles"], facts["tu_quantiles"]
    values = [*usual.values(), *found.values()]
    x = tu_axis(0.99 * min(values), 1.01 * max(values), usual["0.5"])
    edges = x.edges(_BINS)
    shares = [_shares(quantiles, edges) for quantiles in (usual, found)]
    y = axis(0, np.max(shares), "{:.0%}".format, 3)
    chart = Chart("TU in this window and in the reference", x, y)
    for style, (across, up) in zip(("usual", "inner"), (stairs(edges, each) for each in shares), strict=True):
        chart.area(style, across, 0, up)
        chart.line("line" if style == "inner" else "usual-line", across, up)
    return chart


def diagram(layer: Row) -> Chart:
    """Return a layer's mean diagram against the usual one."""
    found, usual = layer["mean_diagram"], layer["usual_mean_diagram"]
    x = Axis(0, len(found), [(0, "heaviest"), (len(found), "lightest")])
    chart = Chart("The mean diagram against the Fréchet mean", x, axis(0, max(*found, *usual), steps=3))
    across, up = stairs(range(len(usual) + 1), usual)
    chart.area("usual", across, 0, up)
    chart.line("usual-line", across, up)
    chart.line("line", *stairs(range(len(found) + 1), found))
    return chart


def _shares(quantiles: Mapping[str, float], edges: np.ndarray) -> np.ndarray:
    below = np.interp(edges[1:], list(quantiles.values()), list(map(float, quantiles)))
    return np.diff(below, prepend=min(map(float, quantiles)))
