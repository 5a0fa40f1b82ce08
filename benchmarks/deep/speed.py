"""`tu monitor` beside a plain ONNX Runtime loop, and its start beside that on TensorFlow."""

import statistics

import numpy as np

from benchmarks.running import reference_of, save, tu
from benchmarks.speed.runs import run
from tests.model.onnx_models import mlp
from tu_transforms.model.tensorflow.export import export_mlp

_TURNS = 4


def throughput(name, model, records, folder):
    """The loop is timed from just before it decodes a record, and the monitor from before it builds its pipeline."""
    reference_of(model, records[:600], records[600:800]).write(folder / "reference")
    flags = ["--model", model, "--reference", folder / "reference", "--input", save(folder / "live.parquet", records)]
    rates = {"tu monitor": [], "threads": [], "side by side": []}
    for _ in range(_TURNS):
        found = run("tu_from_start", "monitor", *flags, "--window", 200, "--output", folder / "out", "--overwrite")
        rates["tu monitor"].append(found.rate(len(records)))
        for way in ("threads", "side by side"):
            rates[way].append(run("plain_onnx", model, folder / "live.parquet", way).rate(len(records)))
    print({way: np.round(turns, 1).tolist() for way, turns in rates.items()})
    ours, *plain = map(statistics.mean, rates.values())
    print(f"{name}: {ours:.1f} records a second, against {np.round(plain, 1)}: {ours / max(plain):.2f}", flush=True)


def start(folder, random):
    weights = [random.normal(size=shape) / 5 for shape in ((30, 64), (64, 32), (32, 3))]
    biases = [np.zeros(kernel.shape[1]) for kernel in weights]
    export_mlp(folder / "tensorflow", weights, biases)
    records, found = save(folder / "x.parquet", random.normal(size=(2000, 30)).astype(np.float32), "x"), []
    for model in (folder / "tensorflow", mlp(folder / "small.onnx", weights, biases)):
        flags = ["--model", model, "--input", records]
        tu("reference", *flags, "--output", folder / "small")
        flags += ["--reference", folder / "small", "--window", 500, "--output", folder / "out", "--overwrite"]
        runs = [run("tu", "monitor", *flags) for _ in range(3)]
        found.append(np.median([(one.first, one.megabytes) for one in runs], axis=0))
    print(f"Seconds to the first score, and MB: TensorFlow {found[0].round(1)}, ONNX {found[1].round(1)}")
    print(f"The ratios: {(found[1] / found[0]).round(2)}")
