"""Run the paper's experiments, print their tables, and leave the tables and plots in .cache/paper."""

import argparse
import time
from pathlib import Path

from benchmarks.paper import moons, selection, separation, shifts
from benchmarks.paper.commands import CACHE

EXPERIMENTS = {
    "graphs": separation.graphs,
    "graphs-held-out": separation.graphs_held_out,
    "images": separation.images,
    "cifar10": separation.cifar10,
    "moons": moons.run,
    "shifts": shifts.run,
    "selection": selection.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    arguments = parser.parse_args()
    (CACHE / "models").mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        started = time.perf_counter()
        table = "\n".join(EXPERIMENTS[name](arguments.data, arguments.models))
        (CACHE / f"{name}.md").write_text(f"{table}\n")
        print(f"## {name} ({time.perf_counter() - started:.0f} s)\n\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
