"""The files that the pipelines are timed on, and their runs."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.datasets import images

PER_MINUTE = 1000
_ROW_GROUP = 10_000


@dataclass(frozen=True)
class Run:
    """Seconds from the start of the process to its first records and to its end, and its peak resident memory."""

    first: float
    first_records: int
    end: float
    megabytes: float

    def rate(self, records: int) -> float:
        """Records a second in steady state: from the first batch to the end, so judging and writing count."""
        return (records - self.first_records) / (self.end - self.first)


def run(*arguments) -> Run:
    started = time.time()
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.speed.child", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    found = json.loads(done.stdout.splitlines()[-1])
    return Run(found["first"] - started, found["first_records"], found["end"] - started, found["megabytes"])


class Bench:
    """Makes files and references on first use, in one folder."""

    def __init__(self, data: Path, models: Path, folder: Path, payments: Path | None, peers: dict[str, str]) -> None:
        self.payments, self.peers = payments, peers
        self.models, self.folder = models, folder
        self.images = images(data, "fashion", "train")[0]

    def records(self, count: int) -> Path:
        """One Parquet file of training images. Each pass over them has another corner pixel, so that none repeats."""
        path = self.folder / f"{count}.parquet"
        if not path.exists():
            tables = (self._table(np.arange(at, min(at + _ROW_GROUP, count))) for at in range(0, count, _ROW_GROUP))
            with pq.ParquetWriter(path, self._table(np.arange(1)).schema) as writer:
                for table in tables:
                    writer.write_table(table)
        return path

    def lines(self, count: int) -> Path:
        """The same as JSON Lines."""
        path = self.folder / f"{count}.jsonl"
        if not path.exists():
            with path.open("w") as file:
                for batch in pq.ParquetFile(self.records(count)).iter_batches(1000):
                    file.writelines(json.dumps(row, default=str) + "\n" for row in batch.to_pylist())
        return path

    def reference(self, model: str) -> Path:
        path = self.folder / model
        if not path.exists():
            self.build(model, self.records(len(self.images)), path)
        return path

    def build(self, model: str, records: Path, output: Path | None = None) -> Run:
        output = output or self.folder / "scratch"
        return run("tu", "reference", "--model", self.models / model, "--input", records, "--output", output)

    def monitor(self, model: str, records: Path, *flags: str) -> Run:
        paths = ["--model", self.models / model, "--reference", self.reference(model), "--input", records]
        return run("tu", "monitor", *paths, "--output", self.folder / "out", "--overwrite", *flags)

    def _table(self, rows: np.ndarray) -> pa.Table:
        x = self.images[rows % len(self.images)].reshape(len(rows), -1)
        x[:, 0] = rows // len(self.images)
        return pa.table(
            {
                "image": pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]),
                "timestamp": np.datetime64("2025-01-01", "ms") + rows * (60_000 // PER_MINUTE),
                "of_10": rows % 10,
                "of_100": rows % 100,
            }
        )
