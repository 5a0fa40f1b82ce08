"""The records of each trial. The live ones that are kept apart were not judged during development."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.causes.faults import IMAGES, TEXTS, Fault


class Records(NamedTuple):
    x: np.ndarray
    labels: np.ndarray

    def at(self, rows) -> "Records":
        return Records(self.x[rows], self.labels[rows])

    def changed(self, fault: Fault) -> "Records":
        random = np.random.default_rng(0)
        return Records(np.array([fault.change(record, random) for record in self.x], self.x.dtype), self.labels)


class Trial(NamedTuple):
    """Each seed splits the `known` records into `fitted` ones and calibration records."""

    known: Records
    fitted: int
    live: Records
    faults: list[Fault]


def trial(data: Path, model: str, *, is_tuning: bool) -> Trial:
    faults = [fault for fault in (IMAGES if model == "resnet18" else TEXTS) if fault.tuned or not is_tuning]
    if model == "resnet18":
        photos = _shuffled(data / "imagenet_photos.parquet", "image")
        photos = photos._replace(x=np.stack([Image.open(io.BytesIO(file)).convert("RGB") for file in photos.x]))
        live = photos.at(slice(1100, 1400) if is_tuning else slice(1400, None))
        return Trial(photos.at(slice(1100)), 500, live, faults)
    texts = _shuffled(data / "text/sst2_test.parquet", "text")
    live = texts.at(slice(1400, None)) if is_tuning else _shuffled(data / "text/sst2_dev.parquet", "text")
    return Trial(texts.at(slice(1400)), 600, live.at(slice(350)), faults)


def _shuffled(path: Path, column: str) -> Records:
    table = pq.read_table(path)
    records = Records(np.array(table[column].to_pylist(), object), table["label"].to_numpy())
    return records.at(np.random.default_rng(0).permutation(len(table)))
