"""The models of the protocol, each with its reference and its windows of labelled records."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import images
from benchmarks.running import for_resnet, save, tu
from tu_transforms import Scorer
from tu_transforms.alarms.judge import Judge
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.windowing import Windowing
from tu_transforms.model.tensorflow.export import export_mlp
from tu_transforms.records.layout import Layout
from tu_transforms.records.memory import as_chunk
from tu_transforms.scorer import Reading

IMAGE_MODELS = ["fashion_mlp", "cifar10_cnn", "mnist_mlp", "cifar10_resnet32"]
TABLES = ["acs_employment", "covertype", "nyc_flights", "elec2"]
CHOSEN_ON = [*IMAGE_MODELS[:2], *TABLES[:2]]
"""The constants of the estimate were chosen on these. README.md names the one exception."""
FAULTS = {
    "times 100": lambda x, column, spread: 100 * x[:, column],
    "zero": lambda x, column, spread: 0,
    "plus 2 sd": lambda x, column, spread: x[:, column] + 2 * spread[column],
    "next column": lambda x, column, spread: x[:, (column + 1) % x.shape[1]],
}
_ALL = 10**9


@dataclass
class Subject:
    """A model with labelled records, each given as (x, y). `later` are a table's windows of natural drift."""

    name: str
    scorer: Scorer
    calibration: tuple
    clean: tuple
    later: list

    def inputs(self, x):
        return _inputs(self.name, x)

    def forward(self, x):
        parts = [self.scorer.model.forward(self.inputs(part)) for part in np.array_split(x, len(x) // 500 + 1)]
        return np.concatenate([part.logits for part in parts]).astype(np.float64)

    def row(self, x):
        """Return the row of `windows` for one window of records."""
        chunk, summariser = as_chunk(self.inputs(x), self.scorer.model.inputs[0].name), self.scorer.reference.summariser
        monitor = Judge(self._tester)
        for batch in self.scorer.batches([chunk], Reading(Layout())):
            monitor.add(*batch.windows(summariser, Windowing(_ALL, by_count=True)))
        return monitor.advance(_ALL).rows[0]

    @cached_property
    def _tester(self):
        return self.scorer.reference.tester(AlarmPolicy(window=_ALL), "combined", 0.99)

    @cached_property
    def by_importance(self):
        """The columns, by how many predictions change when each is shuffled."""
        x, changed = self.calibration[0][:2000], []
        for column in range(x.shape[1]):
            shuffled = x.copy()
            shuffled[:, column] = np.roll(x[:, column], 1)
            changed.append((self.forward(shuffled).argmax(axis=1) != self.forward(x).argmax(axis=1)).mean())
        return np.argsort(changed, kind="stable")[::-1]

    def broken(self, x, column, fault):
        x = x.copy()
        x[:, column] = FAULTS[fault](x, column, self.calibration[0].std(axis=0, dtype=np.float64))
        return x


def image_subject(name, options, folder, random):
    """Fit on 3,000 training images. Of the test images 2,500 calibrate, and the others fill the windows."""
    data = name.split("_")[0]
    x, y = images(options.data, data, "test")
    calibrating, clean = np.split(random.permutation(len(x)), [2500])
    model = options.models / name / "resnet.h5" if "resnet" in name else options.models / name
    fit, calibration = images(options.data, data, "train")[0][:3000], (x[calibrating], y[calibrating].ravel())
    return Subject(name, _scorer(name, model, fit, calibration, folder), calibration, (x[clean], y[clean].ravel()), [])


def table_subject(name, options, folder, random):
    """Train on 55% of the early records and calibrate on 30%. The rest are the clean ones."""
    early, later = _table(name, Path(options.data))
    columns = [column for column in early if column != "label"]
    x, y = early[columns].to_numpy(np.float32), early["label"].to_numpy(int)
    fit, calibrating, clean = np.split(random.permutation(len(x)), [int(0.55 * len(x)), int(0.85 * len(x))])
    scaler = StandardScaler().fit(x[fit])
    mean, spread = scaler.mean_, scaler.scale_
    with warnings.catch_warnings(action="ignore"):
        network = MLPClassifier((64, 32), early_stopping=True, random_state=options.seed)
        network.fit((x[fit] - mean) / spread, y[fit])
    weights, biases = list(network.coefs_), list(network.intercepts_)
    weights[0], biases[0] = weights[0] / spread[:, None], biases[0] - mean / spread @ weights[0]
    classes = max(part["label"].max() for part in (early, *later)) + 1
    if classes > 2:  # Classes that only come later get an output that is never chosen.
        places = np.eye(classes)[network.classes_]
        weights[-1], biases[-1] = weights[-1] @ places, biases[-1] @ places - 20 * (1 - places.sum(axis=0))
    export_mlp(folder / name, weights, biases, output="softmax" if classes > 2 else "sigmoid")
    calibration = x[calibrating], y[calibrating]
    windows = [(part[columns].to_numpy(np.float32), part["label"].to_numpy(int)) for part in later]
    scorer = _scorer(name, folder / name, x[fit], calibration, folder)
    return Subject(name, scorer, calibration, (x[clean], y[clean]), windows)


def corruptions(x, random):
    """Yield uint8 images under eight corruptions, at three strengths each."""
    unit = x / 255
    for strength in (1, 2, 3):
        salted, covered = random.random(x.shape), unit.copy()
        covered[:, : 5 * strength] = 0
        moves = np.zeros(x.ndim)
        moves[1:3] = 1.5 * strength
        for changed in (
            unit + random.normal(0, 0.1 * strength, x.shape),
            ndimage.gaussian_filter(unit, 0.7 * strength, axes=(1, 2)),
            ndimage.rotate(unit, 15 * strength, axes=(1, 2), reshape=False, order=1, mode="nearest"),
            ndimage.shift(unit, moves, order=0, mode="nearest"),
            unit * (1 - 0.27 * strength),
            unit + (0.8 - unit) * 0.22 * strength,
            np.where(salted < 0.05 * strength, salted < 0.025 * strength, unit),
            covered,
        ):
            yield np.rint(np.clip(changed, 0, 1) * 255).astype(np.uint8)


def _inputs(name, x):
    return for_resnet(x) if "resnet" in name else x


def _scorer(name, model, fit, calibration, folder):
    inputs = ["--input", save(folder / "fit.parquet", _inputs(name, fit), "x")]
    labelled = save(folder / "calibration.parquet", _inputs(name, calibration[0]), "x", label=calibration[1])
    tu("reference", "--model", model, *inputs, "--calibration", labelled, "--output", folder / f"{name}_reference")
    return Scorer(model, folder / f"{name}_reference")


def _table(name, data):
    """Return a table's early records and its later windows, with numbers only."""
    rows = pd.read_parquet(data / ("elec2.parquet" if name == "elec2" else f"tables/{name}.parquet"))
    if name == "covertype":
        rows["label"] -= rows["label"].min()
        area = rows.pop("area")
        return rows[area >= 3], [rows[area == 1], rows[area == 2]]
    if name == "acs_employment":
        is_early, size = rows["year"] == 2015, 10_000
        rows = rows.drop(columns=["id", "year", "prediction", "predicted_probability", "partition"]).astype(int)
    elif name == "nyc_flights":
        rows = rows.sort_values("timestamp", kind="stable")
        is_early, size = rows["month"] <= 3, 12_000
        rows = rows.drop(columns=["timestamp", "dep_delay"])
        rows = rows.assign(**{text: pd.factorize(rows[text], sort=True)[0] for text in ("carrier", "origin", "dest")})
        rows = rows.fillna(rows[is_early].median())
    else:
        rows = rows.drop(columns="timestamp").rename(columns={"y": "label"})
        is_early, size = np.arange(len(rows)) < 16_000, 4 * 7 * 48
    later = rows[~is_early]
    return rows[is_early], [later[start : start + size] for start in range(0, len(later) - size + 1, size)]
