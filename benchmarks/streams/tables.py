"""The printed tables. A stream's seeds are pooled, and in a mean each stream counts alike."""

import pandas as pd

from benchmarks.streams import faults
from benchmarks.streams.data import STREAMS

_BY = ["tool", "stream"]
_COURSE = ["once", "stayed", "resolved", "right"]


def show(windows: pd.DataFrame, incidents: pd.DataFrame, alerts: pd.DataFrame) -> None:
    """Print all tables from the raw rows."""
    _by_stream("The clean run, in percent and points", _clean(windows, alerts))
    if incidents.empty:
        return
    is_lasting = incidents["run"] == "lasting"
    brief = incidents[~is_lasting]
    _by_stream("Faults of one window that are caught, in percent", _caught(brief))
    print(f"\nThe same by kind, with each fault counting alike:\n{_by_kind(brief).to_string()}")
    if is_lasting.any():
        _by_stream("Faults of eight windows, in percent of all and of the paged (*)", _lasting(incidents[is_lasting]))


def _clean(windows: pd.DataFrame, alerts: pd.DataFrame) -> pd.DataFrame:
    windows = windows.assign(
        error=(windows["estimate"] - windows["truth"]).abs(),
        as_usual=(windows["usual"] - windows["truth"]).abs(),
        covered=windows["covered"].astype(float),
        no_estimate=windows["covered"].isna(),
    )
    harmless = windows[windows["harmless"]].groupby(_BY)
    paging = harmless[["critical", "firing", "alerts"]].mean()
    estimate = windows.groupby(_BY)[["error", "as_usual", "covered", "no_estimate"]].mean()
    table = 100 * pd.concat([paging, estimate], axis=1)
    table.insert(0, "harmless", harmless.size())
    table.insert(0, "windows", windows.groupby(_BY).size())
    table["in_gaps"] = 0
    if not alerts.empty:
        in_gaps = alerts[alerts["window"].isna() & alerts["is_firing"] & (alerts["run"] == "clean")]
        table["in_gaps"] = in_gaps.groupby(_BY).size().reindex(table.index, fill_value=0)
    return table


def _caught(incidents: pd.DataFrame) -> pd.DataFrame:
    columns = {}
    for run in faults.KINDS:
        caught = incidents[incidents["run"] == run].groupby(_BY)["caught"]
        columns[run] = 100 * caught.mean()
        columns[f"of ({run})"] = caught.size()
    return pd.DataFrame(columns)


def _by_kind(incidents: pd.DataFrame) -> pd.DataFrame:
    caught = incidents.groupby(["run", "kind", "tool", incidents["stream"].map(_group)])["caught"]
    cells = (100 * caught.mean()).map("{:.0f}".format) + " of " + caught.size().astype(str)
    return cells.unstack(["tool", "stream"], fill_value="-").sort_index(axis=1)


def _lasting(incidents: pd.DataFrame) -> pd.DataFrame:
    incidents = incidents.astype(dict.fromkeys(["paged", *_COURSE], bool))
    of_all = incidents.groupby(_BY)[["caught", "paged", *_COURSE]].mean()
    of_paged = incidents[incidents["paged"]].groupby(_BY)[_COURSE].mean()
    table = 100 * of_all.join(of_paged, rsuffix="*")
    table.insert(0, "faults", incidents.groupby(_BY).size())
    return table


def _by_stream(title: str, table: pd.DataFrame) -> None:
    for tool, rows in table.groupby("tool"):
        rows = rows.droplevel("tool")
        parts = []
        for group, streams in rows.groupby(_group):
            parts += [streams, streams.mean().to_frame(f"MEAN, {group}").T]
        print(f"\n{title}: {tool}\n{pd.concat(parts).to_string(float_format='{:.1f}'.format, na_rep='-')}")


def _group(stream: str) -> str:
    return "chosen on" if STREAMS[stream].chosen_on else "kept apart"
