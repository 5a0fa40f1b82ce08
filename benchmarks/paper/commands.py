"""The product's commands as the experiments use them."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.running import save, tu
from tu_pipelines import cli

CACHE = Path(".cache/paper")
DETECTORS = ("confidence", "tu", "combined")


def reference(name: str, model: Path, fit: np.ndarray, calibration: np.ndarray, *flags: str) -> Path:
    """Return the folder of a reference, which `tu reference` builds if it is not there yet."""
    path = CACHE / "references" / name
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            inputs = ["--input", save(Path(folder, "fit.parquet"), fit)]
            inputs += ["--calibration", save(Path(folder, "calibration.parquet"), calibration)]
            tu("reference", "--model", model, *inputs, "--output", path, *flags)
    return path


def evaluate(model: Path, built: Path, clean: np.ndarray, foreign: dict[str, np.ndarray]) -> np.ndarray:
    """Return the FPR at 95% TPR and the AUC in percent, with the shape (foreign sets, DETECTORS, 2)."""
    with tempfile.TemporaryDirectory() as folder:
        sets = ["--input", save(Path(folder, "clean.parquet"), clean)]
        for name, x in foreign.items():
            sets += ["--against", f"{name}={save(Path(folder, f'{name}.parquet'), x)}"]
        found = tu_json("evaluate", "--model", model, "--reference", built, *sets)["detectors"]
    figures = ("fpr_at_95_tpr", "auroc")
    return 100 * np.array([[[found[d][name][f] for f in figures] for d in DETECTORS] for name in foreign])


def tu_json(*arguments) -> dict:
    """Run a command in this process with --json, and return what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        cli.tu.main([*map(str, arguments), "--json"], standalone_mode=False)
    return json.loads(printed.getvalue())
