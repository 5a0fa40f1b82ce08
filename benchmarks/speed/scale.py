"""Time and memory at ten times the records, the windows, the segments and the columns."""

import numpy as np
import pandas as pd
import skl2onnx
from sklearn.neural_network import MLPClassifier

from benchmarks.speed.runs import Bench, Run, run

_MODEL = "fashion_mlp"


def report(bench: Bench) -> None:
    few, many = bench.records(100_000), bench.records(1_000_000)
    print("Whole commands on one file. Targets: 11 times the time, 1.2 times the memory, and under 2,000 MB.\n")
    print("| command | from, to | seconds | ratio | peak MB | ratio |\n|---|---|--:|--:|--:|--:|")
    _row("reference", "100,000, 1,000,000 records", *(bench.build(_MODEL, path) for path in (few, many)))
    _row("monitor", "100,000, 1,000,000 records", *(bench.monitor(_MODEL, path) for path in (few, many)))
    _row("monitor", "1,000, 10,000 windows", *(bench.monitor(_MODEL, few, "--window", n) for n in ("100", "10")))
    _row("monitor", "10, 100 segments", *(bench.monitor(_MODEL, few, "--segment-by", n) for n in ("of_10", "of_100")))
    _row("monitor", "25, 250 columns", *(_table(bench, columns) for columns in (25, 250)))


def _table(bench: Bench, columns: int) -> Run:
    """Monitor 100,000 rows of a table, whose model has one hidden layer of 32 units."""
    folder = bench.folder / f"table_{columns}"
    folder.mkdir(exist_ok=True)
    x = np.random.default_rng(0).normal(size=(110_000, columns)).astype(np.float32)
    model = MLPClassifier((32,), max_iter=20, early_stopping=True, random_state=0).fit(x[:5000], x[:5000, 0] > 0)
    (folder / "model.onnx").write_bytes(skl2onnx.to_onnx(model, x[:1]).SerializeToString())
    for name, rows in (("train", x[:10_000]), ("live", x[10_000:])):
        pd.DataFrame(rows).add_prefix("x").to_parquet(folder / f"{name}.parquet")
    flags = ["--model", folder / "model.onnx", "--input"]
    run("tu", "reference", *flags, folder / "train.parquet", "--output", folder / "reference")
    flags += [folder / "live.parquet", "--reference", folder / "reference", "--window", 1000]
    return run("tu", "monitor", *flags, "--output", folder / "out", "--overwrite")


def _row(command: str, sizes: str, small: Run, large: Run) -> None:
    times = f"{small.end:.0f}, {large.end:.0f} | {large.end / small.end:.1f}"
    memory = f"{small.megabytes:,.0f}, {large.megabytes:,.0f} | {large.megabytes / small.megabytes:.2f}"
    print(f"| `tu {command}` | {sizes} | {times} | {memory} |", flush=True)
