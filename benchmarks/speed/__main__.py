"""Every speed ratio from one run, in about a quarter of an hour. Run nothing beside it.

python -m benchmarks.speed --data DIR --models DIR [--only kernel pipeline ...]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import kernel, pipeline, scale, steps
from benchmarks.speed.runs import Bench

PARTS = {
    "kernel": kernel.report,
    "pipeline": pipeline.report,
    "start": pipeline.start,
    "single": pipeline.one_record,
    "steps": steps.report,
    "scale": scale.report,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the data sets")
    parser.add_argument("--models", type=Path, required=True, help="the folder of fashion_mlp and fashion_cnn")
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the input files, 0.8 GB, for the next run")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := flags.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        bench = Bench(flags.data, flags.models, folder)
        for name in flags.only:
            print(f"\n## {name}\n", flush=True)
            PARTS[name](bench)


if __name__ == "__main__":
    main()
