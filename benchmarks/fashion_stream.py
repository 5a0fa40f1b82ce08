"""Both commands on real data: Fashion-MNIST, then MNIST digits, then Fashion-MNIST again."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.datasets import images
from benchmarks.running import save, timed_tu

PER_MINUTE = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", required=True, help="a Fashion-MNIST classifier with the uint8 input `image`")
    options = parser.parse_args()
    train, test = (images(options.data, "fashion", split)[0] for split in ("train", "test"))
    live = np.concatenate([test[:5000], images(options.data, "mnist", "test")[0][:2000], test[5000:]])
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), ["--model", options.model]
        for file, x in (("train", train), ("live", live)):
            times = np.datetime64("2025-01-01", "ms") + np.arange(len(x)) * (60_000 // PER_MINUTE)
            save(folder / f"{file}.parquet", x, timestamp=times)
        monitor = ["monitor", *model, "--reference", folder / "ref", "--overwrite", "--output", folder / "out"]
        for title, arguments in {
            "reference of 60,000": [
                "reference",
                *model,
                "--output",
                folder / "ref",
                "--input",
                folder / "train.parquet",
            ],
            "monitor of 12,000, digits from 00:10 to 00:14": [*monitor, "--input", folder / "live.parquet"],
            "monitor of the 60,000": [*monitor, "--input", folder / "train.parquet"],
        }.items():
            print(f"== {title}", flush=True)
            timed_tu(*arguments)


if __name__ == "__main__":
    main()
