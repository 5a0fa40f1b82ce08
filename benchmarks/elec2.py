"""A real stream with seasons and natural drift: weekly windows of the Elec2 electricity market."""

import argparse
import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.neural_network import MLPClassifier

from benchmarks.running import tu
from tu_transforms.model.tensorflow.export import export_mlp

FEATURES = ["day", "period", "nswprice", "nswdemand", "vicprice", "vicdemand", "transfer"]
PERIOD = 48  # Weeks. Each three are split between training, calibration and the held-out test.


def run(data, seed, folder):
    data = data.assign(week=(data["timestamp"] - pd.Timestamp(0)) // pd.Timedelta("7D"))
    data["week"] -= data["week"].min() + 1
    data = data[(data["week"] >= 0) & (data["week"] < data["week"].max())]
    random = np.random.default_rng(seed)
    roles = np.concatenate([random.permutation(3) for _ in range(PERIOD // 3)] + [np.full(200, 3)])[data["week"]]
    train, calibration, held_out, later = (data[roles == role] for role in range(4))
    mean, spread = train[FEATURES].mean(), train[FEATURES].std().where(lambda std: std > 1e-9, 1)
    with warnings.catch_warnings(action="ignore"):
        network = MLPClassifier((32, 16), max_iter=60, random_state=seed)
        network.fit(((train[FEATURES] - mean) / spread).to_numpy(), train["y"])
    export_mlp(folder / "model", network.coefs_, network.intercepts_, output="sigmoid")

    def save(name, frame):
        ((frame[FEATURES] - mean) / spread).assign(timestamp=frame["timestamp"]).to_parquet(folder / f"{name}.parquet")
        return folder / f"{name}.parquet"

    def monitor(name, frame, reference="history"):
        """A week has alarmed if it is shifted or starts any alarm but silence, which the split itself causes."""
        flags = ["--reference", folder / reference, "--input", save(name, frame), "--output", folder / name]
        tu("monitor", "--model", folder / "model", "--window", "7d", *flags)
        rows, alerts = (
            [json.loads(line) for file in (folder / name / stream).iterdir() for line in file.read_text().splitlines()]
            for stream in ("windows", "alerts")
        )
        subjects = {alert["subject"] for alert in alerts}
        effects = np.array([row["tests"]["mean_diagram"]["effect"] for row in rows])
        paged = {
            a["data"]["window"]["start"] for a in alerts if a["type"].endswith("firing") and a["subject"] != "silence"
        }
        alarmed = np.array([row["shifted"] or row["start"] in paged for row in rows])
        return alarmed, subjects, effects, np.array([row["severity"] == "critical" for row in rows])

    build = ["reference", "--model", folder / "model", "--input", save("train", train)]
    build += ["--calibration", save("calibration", calibration)]
    tu(*build, "--output", folder / "history", "--window", "7d")
    tu(*build, "--output", folder / "plain")
    # The injected fault: demand is reported at twice its value.
    faulty, subjects, *_ = monitor("faulty", held_out.assign(nswdemand=held_out["nswdemand"] * 2))
    shifted, _, effects, critical = monitor("later", later)
    quiet, quiet_subjects, *_ = monitor("held_out", held_out)

    def accuracy(frame):
        right = network.predict(((frame[FEATURES] - mean) / spread).to_numpy()) == frame["y"]
        return right.groupby(frame["week"]).mean().to_numpy()

    weekly = accuracy(later)
    return {
        "held-out weeks quiet": 1 - quiet.mean(),
        **{f"held-out {kind} alarm": kind in quiet_subjects for kind in ("shift", "slow_drift", "class_mix")},
        "quiet without history": 1 - monitor("naive", held_out, "plain")[0].mean(),
        "injected weeks alarmed": faulty.mean(),
        "injected shift fires": "shift" in subjects,
        "held-out accuracy": accuracy(held_out).mean(),
        "later weeks alarmed": shifted.mean(),
        "later weeks critical": critical.mean(),
        "accuracy when critical": pd.Series(weekly[critical]).mean(),
        "accuracy otherwise": pd.Series(weekly[~critical]).mean(),
        "Spearman, effect and accuracy": stats.spearmanr(effects, weekly).statistic,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    options = parser.parse_args()
    data, results = pd.read_parquet(options.data / "elec2.parquet"), {}
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            results[f"seed {seed}"] = run(data, seed, Path(folder))
    table = pd.DataFrame(results).astype(float)
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main()
