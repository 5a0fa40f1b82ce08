"""`tu demo`: a model, a reference and a stream that goes bad for a while, all made on the spot."""

import shlex
import warnings
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from tu_transforms.errors import StorageError
from tu_transforms.model.tensorflow.export import export_mlp

_WHITE = 16
_MINUTES = ["clean"] * 6 + ["corrupted"] * 3 + ["clean"] * 6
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
    model, train, held_out, stream, reference, monitor = (
        str(folder / name)
        for name in ("model", "train.parquet", "held_out.parquet", "stream.parquet", "reference", "monitor")
    )

    random = np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    seen, unseen = np.split(random.permutation(len(images)), [1000])
    click.echo("Training a small network on scikit-learn's digits.")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network = MLPClassifier((64, 32), max_iter=150, random_state=0).fit(images[seen] / _WHITE, labels[seen])
    export_mlp(model, network.coefs_, network.intercepts_, input_name="pixels", scale=1 / _WHITE)
    click.echo(f"It is right on {network.score(images[unseen] / _WHITE, labels[unseen]):.0%} of unseen digits.")

    def scans(rows: np.ndarray, count: int) -> np.ndarray:
        """There are few digits, so each record is a new, slightly noisy scan of one."""
        return np.clip(images[random.choice(rows, count)] + random.normal(0, 0.5, (count, 64)), 0, _WHITE)

    _write(train, scans(seen, 4000))
    _write(held_out, scans(unseen, 3000))
    pixels = scans(unseen, len(_MINUTES) * _PER_MINUTE)
    flipped = np.repeat(np.array(_MINUTES) == "corrupted", _PER_MINUTE)[:, None] & (random.random(pixels.shape) < 0.15)
    times = np.datetime64("2025-01-01T12:00", "ms") + np.arange(len(pixels)) * (60_000 // _PER_MINUTE)
    _write(stream, np.where(flipped, _WHITE - pixels, pixels), timestamp=times)

    tu("reference", "--model", model, "--input", train, "--calibration", held_out, "--output", reference)
    click.echo("\nThe stream starts at 12:00. From 12:06 to 12:09 a faulty scanner inverts 15% of the pixels.")
    tu("monitor", "--model", model, "--reference", reference, "--input", stream, "--output", monitor, "--overwrite")
    tu("report", monitor, "--input", stream, "--output", str(folder / "report.html"))


def _write(path: str, pixels: np.ndarray, **columns: np.ndarray) -> None:
    lists = pa.FixedSizeListArray.from_arrays(pixels.astype(np.float32).ravel(), pixels.shape[1])
    pq.write_table(pa.table({"pixels": lists, **columns}), path)
