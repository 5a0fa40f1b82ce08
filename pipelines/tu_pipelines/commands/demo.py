"""`tu demo`: a model, a reference and a stream in which a column breaks for a while, all made on the spot."""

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

_MINUTES = ["clean"] * 6 + ["broken"] * 3 + ["clean"] * 6
_PER_MINUTE = 200
_MARK = ".tu-demo"


def run(output: str, command: Callable[[list[str]], object]) -> None:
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

    random = np.random.default_rng(0)
    click.echo("Training a small network to say which of some made-up deliveries will be late.")
    _train(model, training := _deliveries(4000, random))
    pq.write_table(pa.table(training), train)
    pq.write_table(pa.table(_deliveries(3000, random)), held_out)
    live = _deliveries(len(_MINUTES) * _PER_MINUTE, random)
    rows = np.arange(len(live["label"]))
    ids, times = (
        [f"order-{row}" for row in rows],
        np.datetime64("2025-01-01T12:00", "ms") + rows * 60_000 // _PER_MINUTE,
    )
    live["packing_minutes"][np.repeat(_MINUTES, _PER_MINUTE) == "broken"] *= 60
    pq.write_table(pa.table({"id": ids, "label": live.pop("label")}), labels)
    pq.write_table(pa.table({"id": ids, "timestamp": times, **live}), stream)

    tu("reference", "--model", model, "--input", train, "--calibration", held_out, "--output", reference)
    click.echo("\nThe stream starts at 12:00, and has no labels. From 12:06 to 12:09, a time is sent in seconds.")
    tu("monitor", "--model", model, "--reference", reference, "--input", stream, "--output", monitor, "--overwrite")
    click.echo("\nThe labels come later, and the report sets the real accuracy beside the estimate.")
    tu("report", monitor, "--input", stream, "--labels", labels, "--output", str(folder / "report.html"))


def _deliveries(count: int, random: np.random.Generator) -> Arrays:
    rows = {
        "distance_km": random.lognormal(1.3, 0.5, count).round(1),
        "packing_minutes": random.gamma(6, 2, count).round(1),
        "items": 1.0 + random.poisson(3, count),
        "rain_mm": (random.exponential(2, count) * (random.random(count) < 0.3)).round(1),
        "couriers_nearby": 1.0 + random.poisson(5, count),
        "price": random.lognormal(3.2, 0.4, count).round(2),
    }
    riding = rows["distance_km"] * (3 + 0.3 * rows["rain_mm"]) + 20 / rows["couriers_nearby"]
    return rows | {"label": (rows["packing_minutes"] + riding + random.normal(0, 3, count) > 32).astype(int)}


def _train(path: str, rows: Arrays) -> None:
    """Save a network that scales its own input."""
    x = np.column_stack([values for name, values in rows.items() if name != "label"])
    mean, spread = x.mean(axis=0), x.std(axis=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network = MLPClassifier((32, 16), max_iter=60, random_state=0).fit((x - mean) / spread, rows["label"])
    (first, *weights), (bias, *biases) = network.coefs_, network.intercepts_
    export_mlp(path, [first / spread[:, None], *weights], [bias - mean / spread @ first, *biases], output="sigmoid")
