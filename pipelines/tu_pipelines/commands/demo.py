"""`tu demo`: a model, a reference and a week of changing weather in which a column breaks, all made on the spot."""

import shlex
import warnings
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from tu_transforms.detectors.features import Arrays
from tu_transforms.errors import StorageError
from tu_transforms.model.tensorflow.export import export_mlp

_START, _HELD_OUT, _LIVE, _END = np.array(["2025-02-24", "2025-03-10", "2025-03-24", "2025-03-31"], "datetime64[ms]")
_BREAK, _REPAIR = np.array(["2025-03-29T12:00", "2025-03-29T21:00"], "datetime64[ms]")
_WINDOW = "3h"
_HOUR = np.timedelta64(3_600_000, "ms")
_ORDERS_PER_HOUR = 70
_FEATURES = ("distance_km", "packing_minutes", "items", "rain_mm", "couriers_nearby", "price")
_MARK = ".tu-demo"


def run(output: str, command: Callable[[list[str]], object], *, seed: int = 0) -> None:
    """Make the demo's files in a folder, and have `command`, which is `tu`, run both pipelines and the report."""

    def tu(*arguments: str) -> None:
        click.secho(f"\n$ tu {shlex.join(arguments)}", bold=True)
        command(list(arguments))

    folder = Path(output)
    if folder.exists() and not (folder / _MARK).exists() and (folder.is_file() or any(folder.iterdir())):
        raise StorageError(f"{output} holds something other than an earlier demo. Choose another --output.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    names = ("model", "train.parquet", "held_out.parquet", "stream.parquet", "labels.parquet", "reference", "monitor")
    model, train, held_out, stream, labels, reference, monitor = (str(folder / name) for name in names)

    click.echo("Making up five weeks of deliveries, and training a small network to say which will be late.")
    rows = _deliveries(np.random.default_rng(seed))
    _train(model, training := _between(rows, _START, _HELD_OUT))
    pq.write_table(pa.table(training), train)
    pq.write_table(pa.table(_between(rows, _HELD_OUT, _LIVE)), held_out)
    live = _between(rows, _LIVE, _END)
    live["packing_minutes"][(live["timestamp"] >= _BREAK) & (live["timestamp"] < _REPAIR)] *= 60
    ids = [f"order-{row}" for row in range(len(live["label"]))]
    pq.write_table(pa.table({"id": ids, "label": live.pop("label")}), labels)
    pq.write_table(pa.table({"id": ids, **live}), stream)

    tu("reference", "--model", model, "--input", train, "--calibration", held_out, "--output", reference)
    click.echo(
        "\nThe last week is live, and has no labels. It has rush hours, quiet nights and spells of rain."
        f"\nOn {_BREAK.item():%A from %H:%M} to {_REPAIR.item():%H:%M}, the packing time is sent in seconds."
    )
    again = ["--overwrite"] if Path(monitor).exists() else []
    flags = ["--input", stream, "--window", _WINDOW, "--output", monitor, *again]
    tu("monitor", "--model", model, "--reference", reference, *flags)
    click.echo("\nThe labels come later, and the report sets the real accuracy beside the estimate.")
    tu("report", monitor, "--input", stream, "--labels", labels, "--output", str(folder / "report.html"))


def _deliveries(random: np.random.Generator) -> Arrays:
    """Make up all five weeks by the same rules, so that the live week has weather of its own."""
    hours = np.arange((_END - _START) // _HOUR)
    rush = np.cos(2 * np.pi * (hours - 16) / 24)  # It is 1 in the afternoon, and -1 before dawn.
    rain = 0.6 * np.clip(_wander(len(hours), 8, random) + 0.2, 0, 1)  # The share of deliveries that meet a shower.
    staff, prices = (np.tanh(_wander(len(hours), memory, random)) for memory in (24, 96))

    hour = np.repeat(hours, random.poisson(_ORDERS_PER_HOUR * (1 + 0.5 * rush + 0.2 * rain)))
    rush, rain, staff, prices, count = rush[hour], rain[hour], staff[hour], prices[hour], len(hour)
    rows = {
        "timestamp": _START + np.sort(hour + random.random(count)) * _HOUR,
        "distance_km": random.lognormal(1.3 - 0.1 * rush, 0.5).round(1),
        "packing_minutes": random.gamma(6, 2 + 0.3 * rush).round(1),
        "items": 1.0 + random.poisson(3 + 0.5 * rush),
        "rain_mm": (random.exponential(2, count) * (random.random(count) < rain)).round(1),
        "couriers_nearby": 1.0 + random.poisson(5 * np.exp(0.2 * rush + 0.1 * staff - 0.2 * rain)),
        "price": random.lognormal(3.2 + 0.05 * prices, 0.4).round(2),
    }
    riding = rows["distance_km"] * (3 + 0.3 * rows["rain_mm"]) + 20 / rows["couriers_nearby"]
    return rows | {"label": (rows["packing_minutes"] + riding + random.normal(0, 3, count) > 32).astype(int)}


def _wander(hours: int, memory: int, random: np.random.Generator) -> np.ndarray:
    """Return a level for each hour. It is standard normal, and changes smoothly over about `memory` hours."""
    weights = np.hanning(4 * memory)
    return np.convolve(random.normal(size=hours + len(weights) - 1), weights / np.linalg.norm(weights), "valid")


def _between(rows: Arrays, start: np.datetime64, end: np.datetime64) -> Arrays:
    chosen = (rows["timestamp"] >= start) & (rows["timestamp"] < end)
    return {name: values[chosen] for name, values in rows.items()}


def _train(path: str, rows: Arrays) -> None:
    """Save a network that scales its own input."""
    x = np.column_stack([rows[name] for name in _FEATURES])
    mean, spread = x.mean(axis=0), x.std(axis=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network = MLPClassifier((32, 16), max_iter=12, random_state=0).fit((x - mean) / spread, rows["label"])
    (first, *weights), (bias, *biases) = network.coefs_, network.intercepts_
    export_mlp(path, [first / spread[:, None], *weights], [bias - mean / spread @ first, *biases], output="sigmoid")
