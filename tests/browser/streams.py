"""Runs of the shop's model, whose last window has just ended."""

import pandas as pd

from tests.labels import shop


def recent(windows, size=300, length="1min"):
    """Return records with their `window`, in three sites."""
    live = shop.records(windows * size, 7)
    step = pd.Timedelta(length)
    start = pd.Timestamp.now("UTC").floor(length) - windows * step
    live = live.assign(id=[f"r{row}" for row in live.index], window=live.index // size)
    return live.assign(timestamp=start + live.index * step / size, site=[f"s{row % 3}" for row in live.index])


def broken(live, column, windows, factor=100):
    return live.assign(**{column: live[column].where(~live["window"].isin(windows), live[column] * factor)})


def run(files, live, folder, *flags):
    folder.parent.mkdir(parents=True, exist_ok=True)
    source = folder.parent.with_name(f"{folder.parent.name}-{folder.name}.parquet")
    live.drop(columns=["label", "window"]).to_parquet(source)
    return files.run(source, folder, *flags)


def begin(live, window):
    return f"{live['timestamp'][live['window'] == window].min():%Y-%m-%d %H:%M}"
