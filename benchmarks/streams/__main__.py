"""Paging and the estimate of accuracy on real streams, in their real order. README.md gives the protocol."""

import argparse
import dataclasses
import json
import sys
import time
from pathlib import Path

import pandas as pd
from joblib import Memory
from threadpoolctl import threadpool_limits

from benchmarks.streams import marks, tables, tools
from benchmarks.streams.case import Case
from benchmarks.streams.data import STREAMS


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--nannyml", metavar="PYTHON", help="the Python of an environment that has NannyML")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--streams", nargs="+", choices=STREAMS, default=list(STREAMS))
    parser.add_argument("--untimed", action="store_true", help="build the reference from records without times")
    parser.add_argument("--labels-late", type=int, metavar="N", help="only the clean run, with labels N windows late")
    parser.add_argument("--cache", type=Path, help="for models, faults and NannyML's results; DATA/cache by default")
    parser.add_argument("--output", type=Path, help="a JSON file for the raw rows")
    return parser.parse_args()


def _add(rows: dict[str, list[marks.Row]], key: marks.Row, case: Case, outcomes: dict[str, tools.Outcome]) -> None:
    rows["windows"] += [key | row for row in marks.windows(case, outcomes["clean"])]
    for run, outcome in outcomes.items():
        where = key | {"run": run}
        rows["incidents"] += [where | marks.incident(incident, outcome) for incident in case.incidents[run]]
        rows["alerts"] += [where | dataclasses.asdict(alert) for alert in outcome.alerts]


def main() -> None:
    options = _options()
    memory = Memory(options.cache or options.data / "cache", verbose=0)
    rows: dict[str, list[marks.Row]] = {"windows": [], "incidents": [], "alerts": []}
    for name in options.streams:
        for seed in options.seeds:
            started = time.perf_counter()
            case = Case.of(STREAMS[name], options.data, seed, memory)
            key = {"stream": name, "seed": seed}
            if options.labels_late:
                outcomes = tools.with_labels(case, options.labels_late)
            else:
                outcomes = tools.ours(case, is_timed=not options.untimed)
            _add(rows, key | {"tool": "tu-drift"}, case, outcomes)
            if options.nannyml:
                _add(rows, key | {"tool": "NannyML"}, case, tools.nannyml(case, options.nannyml, memory))
            print(f"{name}, seed {seed}: {time.perf_counter() - started:.0f} s", file=sys.stderr)
    if options.output:
        options.output.write_text(json.dumps(rows), "utf-8")
    tables.show(**{name: pd.DataFrame(found) for name, found in rows.items()})


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
