"""Running the product from a benchmark."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tu_pipelines import cli
from tu_transforms import Reference
from tu_transforms.alarms.judge import Judge
from tu_transforms.detectors.features import concatenate
from tu_transforms.drift.groups.candidates import Candidates
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summary import WindowSummary
from tu_transforms.records.layout import Layout
from tu_transforms.records.memory import as_chunk
from tu_transforms.scorer import Reading


def save(path, x, name="image", **columns):
    """Write records as a Parquet file, flat in one column. Objects are texts, or image files."""
    if x.dtype == object:
        columns |= {"text" if isinstance(x[0], str) else name: x.tolist()}
    else:
        columns |= {name: pa.FixedSizeListArray.from_arrays(x.ravel(), x[0].size)}
    pq.write_table(pa.table(columns), path)
    return path


def tu(*arguments):
    """Run a command in this process, silently."""
    with contextlib.redirect_stdout(None):
        cli.tu.main([str(argument) for argument in arguments], standalone_mode=False)


def timed_tu(*arguments):
    """Run a command in a new process, and return its seconds and a bound on its resident MB, which is at least ours."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "tu_pipelines", *map(str, arguments)]
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"tu {arguments[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def for_resnet(x):
    """Return images as `cifar10_resnet32` takes them."""
    return ((x - np.array([125.307, 122.95, 113.865])) / [62.9932, 62.0887, 66.7048]).astype(np.float32)


def measures_of(scorer, x):
    """Return every measure of an array's records, by name."""
    batches = scorer.batches([as_chunk(x, scorer.model.inputs[0].name)], Reading(Layout()))
    return concatenate([batch.measures for batch in batches])


def window_of(tester, measures, rows, index=0):
    """Summarise some rows of measures as one window."""
    calibration = tester.calibration
    sample = Candidates.of(index, measures, rows, np.full(len(rows), None))
    return WindowSummary(
        index, calibration.reference_id, (None,), calibration.summariser.sums(measures, [rows]), sample
    )


def is_shifted(tester, measures, rows):
    """Judge some rows of measures as one window."""
    return Judge(tester).judge(window_of(tester, measures, rows)).rows[0]["shifted"]


def shifted_share(scorer, measures, random, size=200, windows=50):
    """Return the share of windows, drawn from the measures of some records, that the default settings call shifted."""
    tester = scorer.reference.tester(AlarmPolicy(window=size), "combined", 0.99)
    drawn = (random.choice(len(measures["tu"]), size, replace=False) for _ in range(windows))
    return np.mean([is_shifted(tester, measures, rows) for rows in drawn])


def reference_of(model, fit, calibration, *flags):
    """Build a reference from arrays with `tu reference`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = ["--input", save(folder / "fit.parquet", fit)]
        inputs += ["--calibration", save(folder / "calibration.parquet", calibration)]
        tu("reference", "--model", model, *inputs, "--output", folder / "reference", *flags)
        return Reference.read(folder / "reference")
