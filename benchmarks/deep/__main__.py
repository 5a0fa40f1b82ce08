"""Detection and speed on models that other people trained. benchmarks/README.md gives the protocol."""

import argparse
import os
import tempfile
from pathlib import Path

PARTS = ("resnet32", "distilbert", "resnet18", "speed", "start")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--models", type=Path, help="the folder that has cifar10_resnet32")
    parser.add_argument("--converted", type=Path, help="a folder with `distilbert` and `resnet18` from `tu convert`")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with tempfile.TemporaryDirectory() as folder:
        for part in options.only:
            print(f"\n{part}", flush=True)
            _run(part, options, Path(folder))


def _run(part, options, folder):
    import numpy as np
    import pyarrow.parquet as pq

    from benchmarks import outliers
    from benchmarks.deep import detection, speed

    def photos():
        return np.array(pq.read_table(options.data / "imagenet_photos.parquet")["image"].to_pylist(), object)

    random = np.random.default_rng(options.seed)
    if part == "resnet32":
        sets = outliers.deep(options.data, options.seed)
        table = detection.outliers(options.models / "cifar10_resnet32/resnet.h5", sets, random)
        means = {"near": table.iloc[:, 1:3].mean(axis=1), "far": table.iloc[:, 3:].mean(axis=1)}
        print(table.assign(**means).round(2).to_string())
    elif part == "distilbert":
        table = detection.outliers(options.converted / part, outliers.texts(options.data, options.seed), random)
        print(table.assign(mean=table.iloc[:, 1:].mean(axis=1)).round(1).to_string())
    elif part == "resnet18":
        detection.photos(options.converted / part, photos(), random)
    elif part == "speed":
        for name, records in (("resnet18", photos()), ("distilbert", outliers.texts(options.data, options.seed).fit)):
            speed.throughput(name, options.converted / name, records[:1500], folder)
    else:
        speed.start(folder, random)


if __name__ == "__main__":
    main()
