"""Running the product from a benchmark."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tu_pipelines import cli
from tu_transforms import Reference
from tu_transforms.detectors.features import concatenate
from tu_transforms.records.layout import Layout
from tu_transforms.scoring.scorer import as_chunk


def save(path, x, name="image", **columns):
    """Write records as a Parquet file, flat in one column."""
    pq.write_table(pa.table({name: pa.FixedSizeListArray.from_arrays(x.ravel(), x[0].size), **columns}), path)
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


def measures_of(scorer, x):
    """Return every measure of an array's records, by name."""
    batches = scorer._scorer.score([as_chunk(x, scorer.model.inputs[0].name)], Layout())
    return concatenate([batch.measures for batch in batches])


def reference_of(model, fit, calibration, *flags):
    """Build a reference from arrays with `tu reference`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = ["--input", save(folder / "fit.parquet", fit)]
        inputs += ["--calibration", save(folder / "calibration.parquet", calibration)]
        tu("reference", "--model", model, *inputs, "--output", folder / "reference", *flags)
        return Reference.read(folder / "reference")
