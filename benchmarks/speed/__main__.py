"""Every speed ratio from one run, in about 20 minutes. Run nothing beside it.

python -m benchmarks.speed --data DIR --models DIR [--only kernel pipeline ...]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import kernel, payments, pipeline, scale, steps
from benchmarks.speed.runs import Bench

_PEERS = ("nannyml", "evidently")
PARTS = {
    "kernel": kernel.report,
    "pipeline": pipeline.report,
    "live": payments.live,
    "peers": payments.peers,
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
    parser.add_argument("--payments", type=Path, help="a folder of other payments than the benchmark's own")
    for peer in _PEERS:
        parser.add_argument(f"--{peer}", metavar="PYTHON", help=f"the Python of an environment that has {peer}")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := flags.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        peers = {name: python for name in _PEERS if (python := getattr(flags, name))}
        bench = Bench(flags.data, flags.models, folder, flags.payments, peers)
        for name in flags.only:
            print(f"\n## {name}\n", flush=True)
            PARTS[name](bench)


if __name__ == "__main__":
    main()
