"""A small world for the tests: a classifier of three clusters, its records, and the `tu` command."""

import contextlib
import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tu_pipelines import cli

WIDTH = 12
CENTRES = np.random.default_rng(7).normal(0, 1.5, (3, WIDTH))
START = np.datetime64("2025-03-01T00:00:00", "us")


def records(count, seed, shift=0.0, shares=None):
    random = np.random.default_rng(seed)
    labels = random.choice(3, count, p=shares)
    return (CENTRES[labels] + random.normal(0, 0.6 + shift, (count, WIDTH))).astype(np.float32)


def network(seed=0):
    """Random hidden layers, and a last one fitted to the clusters by least squares."""
    random = np.random.default_rng(seed)
    weights = [random.normal(0, 0.4, shape) for shape in ((WIDTH, 24), (24, 16))]
    biases = [random.normal(0, 0.1, size) for size in (24, 16)]
    labels = random.integers(3, size=600)
    hidden = CENTRES[labels] + random.normal(0, 0.6, (600, WIDTH))
    for kernel, bias in zip(weights, biases, strict=True):
        hidden = np.maximum(hidden @ kernel + bias, 0)
    last = np.linalg.lstsq(hidden, 6 * np.eye(3)[labels], rcond=1e-3)[0]
    return [*weights, last], [*biases, np.zeros(3)]


def stream(minutes, per_minute=100, seed=100):
    """One minute of records per entry of `minutes`: its shift, or None for no records."""
    pieces = [(m, records(per_minute, seed + m, shift)) for m, shift in enumerate(minutes) if shift is not None]
    offsets = np.arange(per_minute) * (60_000_000 // per_minute)
    times = np.concatenate([START + minute * 60_000_000 + offsets for minute, _ in pieces])
    x = np.concatenate([x for _, x in pieces])
    return table(x, id=[f"r{index}" for index in range(len(x))], timestamp=times)


def table(x, **columns):
    return pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]), **columns})


def save(data, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(data, path, **options)
    return path


def as_json(data):
    return [json.dumps(row, default=lambda time: time.isoformat()) for row in data.to_pylist()]


@dataclass
class Result:
    status: int
    out: str
    err: str


def tu(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            cli.main([str(argument) for argument in arguments])
        except SystemExit as stop:
            result = Result(stop.code, out.getvalue(), err.getvalue())
    assert result.status in (status if isinstance(status, tuple) else [status]), result
    return result


@dataclass
class Output:
    path: Path

    def rows(self, stream):
        files = sorted((self.path / stream).glob("*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    @property
    def scores(self):
        return pq.read_table(self.path / "scores").sort_by("id").to_pydict()

    @property
    def windows(self):
        return sorted(self.rows("windows"), key=lambda row: (row["start"] or row["first"], row["segment"] or ""))

    @property
    def alerts(self):
        return self.rows("alerts")

    @property
    def state(self):
        return json.loads((self.path / "_state.json").read_text())

    @property
    def story(self):
        return story(self.alerts)


def place(alert):
    """Return an alert's kind and segment. Which column leads is chance where all of them are noisy."""
    return alert["subject"].split("/column=")[0]


def story(alerts):
    """Each alert as (subject without its column, firing or resolved, the minute of its window)."""
    return [(place(a), a["type"].split(".")[-1], int(a["data"]["window"]["start"][14:16])) for a in alerts]


@dataclass
class World:
    model: Path
    reference: Path
    train: Path
    calibration: Path

    def monitor(self, source, output, *flags, status=0):
        return tu("monitor", *self.flags, "--input", source, "--output", output, *flags, status=status)

    def run(self, source, output, *flags):
        self.monitor(source, output, *flags)
        return Output(output)

    @property
    def flags(self):
        """Those of a monitor. It has a name, so that the alerts of two outputs can be compared."""
        return ["--model", self.model, "--reference", self.reference, "--name", "tu-drift"]

    @property
    def named(self):
        return self.paths | {"name": "tu-drift"}

    @property
    def paths(self):
        return {"model": self.model, "reference": self.reference}


def assert_close(one, other, where=""):
    """Equal JSON, but for the last digits of floats."""
    if isinstance(one, dict):
        assert one.keys() == other.keys(), where
        for key in one:
            assert_close(one[key], other[key], f"{where}/{key}")
    elif isinstance(one, list | tuple):
        assert len(one) == len(other), where
        for index, pair in enumerate(zip(one, other, strict=True)):
            assert_close(*pair, f"{where}/{index}")
    elif isinstance(one, float) and where.endswith("/p_value"):  # By their logarithms, so that small ones count too.
        assert np.isclose(*np.log(np.maximum([one, other], 1e-300)), rtol=0.011, atol=0.011), (where, one, other)
    elif isinstance(one, float):
        assert np.isclose(one, other, rtol=0.011, atol=1e-4), (where, one, other)
    else:
        assert one == other, (where, one, other)
