"""Naming the broken column, severity, and accuracy without labels. README.md gives the protocol."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.impact import estimates, payments, ranking, subjects

_METHODS = ["ours", "no change", "calibrated", "ATC", "COT", "CBPE"]


def models(options, folder):
    estimated, ranked = [], []
    for name in (*subjects.IMAGE_MODELS, *subjects.TABLES):
        random = np.random.default_rng(options.seed)
        make = subjects.table_subject if name in subjects.TABLES else subjects.image_subject
        subject = make(name, options, folder, random)
        estimated += estimates.cases(subject, random, folder, options.nannyml)
        ranked += ranking.cases(subject, random) if subject.later else ()
    first, windows = pd.DataFrame(ranked), pd.DataFrame(estimated)
    table = 100 * windows.filter(_METHODS).sub(windows["real"], axis=0).abs()
    table["covered"] = 100 * windows["real"].between(windows["low"], windows["high"])
    table["width"] = 100 * (windows["high"] - windows["low"])
    by_model = table.groupby([windows["group"], windows["model"]]).mean()
    print(f"The broken column is first:\n{first.groupby(['setting', 'model'])['first'].agg(['mean', 'size']).round(2)}")
    print(first.groupby("setting")["first"].agg(["mean", "size"]).round(3))
    print(f"\nMean absolute errors and the interval, in points:\n{by_model.round(1).to_string()}")
    print(f"\nWith each model counting alike:\n{by_model.groupby('group').mean().round(1).to_string()}")
    print(f"\nWith each window counting alike:\n{table.groupby(windows['group']).mean().round(1).to_string()}")
    unseen = by_model.drop(index=subjects.CHOSEN_ON, level="model").groupby("group").mean()
    print(f"\nOn the models that no constant was chosen on:\n{unseen.round(1).to_string()}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="without it, only the payments are run")
    parser.add_argument("--models", type=Path)
    parser.add_argument("--nannyml", help="the Python of an environment that has NannyML")
    parser.add_argument("--payments", type=Path, help="a folder of other payments, with the files that `make` writes")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.data:
            models(options, Path(name))
        if not options.payments:
            payments.make(Path(name), np.random.default_rng(options.seed))
        payments.run(options.payments or Path(name), Path(name))


if __name__ == "__main__":
    main()
