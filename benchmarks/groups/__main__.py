"""New kinds of record in texts, images and vectors. README.md gives the protocol."""

import argparse
import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pandas as pd

from benchmarks.groups import cases, marks, speed

PARTS = ("intents", "published", "streams", "peers", "distilbert", "images", "speed")
RATE = 0.01
_CLEAN_WINDOWS, _WINDOWS = 300, 100
_PEER_CLEAN_WINDOWS, _PEER_WINDOWS, _PEER_RECORDS = 200, 50, 1000
_TOPIC_MEMBERS = (5, 10, 25)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--converted", required=True, type=Path, help="`minilm` and `distilbert` from `tu convert`")
    parser.add_argument("--evidently", help="the Python of an environment that has Evidently")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12, 13])
    parser.add_argument("--chosen-on", action="store_true", help="the kinds that the method was chosen on")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in options.only:
            print(f"\n{part}", flush=True)
            if part == "speed":
                speed.throughput(_vectors(options.data, options.converted), Path(folder), np.random.default_rng(0))
                continue
            tables = pd.concat([_run(part, options, seed, Path(folder)) for seed in options.seeds])
            print(tables.groupby(level=0, sort=False).mean().round(1).to_string(), flush=True)


def _run(part, options, seed, folder):
    random = np.random.default_rng(seed)
    third = 0 if options.chosen_on else 1
    if part == "distilbert":
        return _single(cases.reviews(options.data, options.converted / part, third, random), 300, [9], random)
    if part == "images":
        case = cases.classes(options.data, "mnist" if options.chosen_on else "fashion", seed, random)
        return _single(case, 300, [9, 30], random)
    vectors = _vectors(options.data, options.converted)
    case = cases.intents(cases.requests(options.data), vectors, third, part == "published", random)
    if part == "streams":
        return _streams(case, random)
    return (
        _peers(case, options.evidently, folder, random)
        if part == "peers"
        else _single(case, 500, _TOPIC_MEMBERS, random)
    )


@functools.cache
def _vectors(data, converted):
    return cases.embedded(converted / "minilm", cases.requests(data)["text"])


def _single(case, size, members, random):
    table = {}
    for count in (0, *members):
        windows = case.windows(size, count, _WINDOWS if count else _CLEAN_WINDOWS, random)
        table[f"{count / size:.0%}"] = marks.single(case, windows, RATE)
        table[f"{count / size:.0%}"]["found by default"] = marks.single(case, windows[:_WINDOWS], None)["found"]
    return pd.DataFrame(table).T


def _streams(case, random):
    table = {}
    for members in (0, 1, 2, 4, 10):
        first, others = np.array([marks.stream(case, 200, members, kind, random) for kind in range(1, 26)]).T
        fired = first[np.isfinite(first)]
        window = np.median(fired) if len(fired) else np.nan
        table[f"{members} of 200"] = {"fires": 100 * len(fired) / len(first), "window": window, "others": others.sum()}
    return pd.DataFrame(table).T


def _peers(case, python, folder, random):
    """Each score's threshold is set on the clean windows themselves, which favours it."""
    sets = [
        case.windows(500, count, _PEER_WINDOWS if count else _PEER_CLEAN_WINDOWS, random)
        for count in (0, *_TOPIC_MEMBERS)
    ]
    path = folder / "windows.npz"
    np.savez(path, reference=case.training[:_PEER_RECORDS], vectors=case.vectors, windows=np.concatenate(sets))
    command = [python, "-P", Path(__file__).with_name("peers.py"), path]
    scores = json.loads(subprocess.check_output(command, env=os.environ | {"DO_NOT_TRACK": "1"}))
    table = {}
    for name, found in scores.items():
        clean, *others = np.split(np.array(found), np.cumsum([len(one) for one in sets[:-1]]))
        table[name] = [100 * np.mean(one > np.quantile(clean, 1 - RATE)) for one in others]
    return pd.DataFrame(table, [f"{count / 500:.0%}" for count in _TOPIC_MEMBERS]).T


if __name__ == "__main__":
    main()
