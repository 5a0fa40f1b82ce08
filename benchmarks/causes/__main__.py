"""Whether alerts name the faults of texts and images, and how urgent they are. README.md gives the method."""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.causes.records import Records, trial
from benchmarks.causes.remembering import remembered_passes
from benchmarks.causes.streams import FAULTY_CAMERA, Bench, Setup
from tu_transforms.alarms.events import FIRING
from tu_transforms.model.model import Model

MODELS = ("distilbert", "resnet18")
_CAMERAS_WINDOW = 300
_FAULTY_WINDOWS, _CLEAN_WINDOWS = 3, 25
_CLEAN_FIRST = (0, 1, 3, 6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--converted", required=True, type=Path, help="a folder with `distilbert` and `resnet18`")
    parser.add_argument("--cache", required=True, type=Path, help="a folder for the model's passes")
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--window", type=int, default=200, help="records in a window, up to 300")
    parser.add_argument("--tuning", action="store_true", help="use only the faults and records of development")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        model = Model.load(options.converted / name)
        with remembered_passes(options.cache / f"{name}.pickle"):
            found = list(
                _results(model, trial(options.data, name, is_tuning=options.tuning), options.seeds, options.window)
            )
        _print(name, pd.DataFrame(found))


def _results(model, records, seeds, size):
    changed = {fault: records.live.changed(fault) for fault in records.faults}
    for seed, labels, times in itertools.product(range(seeds), (True, False), (True, False)):
        random = np.random.default_rng([seed, labels, times])
        setup = Setup(labels, times, segments=records.known.x.dtype != object)
        rows = _clean(model, records, setup, random, size)
        fit, calibration = map(records.known.at, np.split(random.permutation(len(records.known.x)), [records.fitted]))
        bench = Bench(model, fit, calibration, setup, random)
        clean = bench.measures(records.live)
        measures = {fault: bench.measures(live) for fault, live in changed.items()}
        for fault, faulty in measures.items():
            right = [np.mean(one["predicted_class"] == records.live.labels) for one in (clean, faulty)]
            facts = {"tuned": fault.tuned, "cost": right[0] - right[1]}
            rows += [row | facts for row in _faulty(bench, fault, clean, faulty, size)]
        first, second, *_ = measures
        if setup.segments:
            rows += _one_camera(bench, first, clean, measures[first])
            plain = Bench(model, fit, calibration, Setup(labels, times), random)
            again = plain.measures(records.live), plain.measures(changed[first])
            rows += [
                row | {"case": f"{row['case']}, not in the reference"} for row in _one_camera(plain, first, *again)
            ]
        else:
            rows += _in_turn(bench, second, clean, measures[first], measures[second], size)
        yield from (row | {"labels": labels, "times": times} for row in rows)


def _clean(model, records, setup, random, size):
    """Deal all clean records anew, so that no one chance gap between live and known records is in every run."""
    everything = Records(*map(np.concatenate, zip(records.known, records.live, strict=True)))
    parts = np.split(random.permutation(len(everything.x)), [records.fitted, len(records.known.x)])
    fit, calibration, live = map(everything.at, parts)
    bench = Bench(model, fit, calibration, setup, random)
    clean = bench.measures(live)
    streams = {"clean": [bench.window(clean, size) for _ in range(_CLEAN_WINDOWS)]}
    if setup.segments:
        streams["clean, four cameras"] = [
            bench.of_cameras(clean, clean, _CAMERAS_WINDOW) for _ in range(_CLEAN_WINDOWS)
        ]
    return [
        {"case": case} | _of_windows([judged], None, None)
        for case, windows in streams.items()
        for judged in bench.judged(windows)
    ]


def _faulty(bench, fault, clean, faulty, size):
    for count in _CLEAN_FIRST:
        windows = [bench.window(one, size) for one in [clean] * count + [faulty] * _FAULTY_WINDOWS]
        yield {"case": fault.name} | _of_windows(bench.judged(windows)[count:], fault.column, None)


def _in_turn(bench, fault, clean, earlier, faulty, size):
    for count in _CLEAN_FIRST:
        windows = [bench.window(one, size) for one in [clean] * count + [earlier] * 3 + [faulty] * _FAULTY_WINDOWS]
        judged = bench.judged(windows)[-_FAULTY_WINDOWS:]
        yield {"case": f"{fault.name}, after the cut texts"} | _of_windows(judged, fault.column, None)


def _one_camera(bench, fault, clean, faulty):
    for count in _CLEAN_FIRST:
        sent = [clean] * count + [faulty] * _FAULTY_WINDOWS
        judged = bench.judged([bench.of_cameras(clean, one, _CAMERAS_WINDOW) for one in sent])[count:]
        case = f"{fault.name} from one camera{'' if count else ' from the start'}"
        yield {"case": case} | _of_windows(judged, fault.column, FAULTY_CAMERA)


def _of_windows(judged, column, segment):
    """Return the shares of the windows that blame a column or are critical, and the same of the first alert."""
    rows = [row for one in judged for row in one.rows if row["segment"] == segment]
    alerts = [alert["data"] for one in judged for alert in one.alerts if alert["type"] == FIRING]
    alerts = [alert for alert in alerts if segment is None or repr(segment) in alert["message"]]
    blamed = [row["columns"][0]["name"] if row["shifted"] and row["columns"] else None for row in rows]
    return {
        "shifted": np.mean([row["shifted"] for row in rows]),
        "named": np.mean([name == column for name in blamed]) if column else np.nan,
        "critical": np.mean([row["severity"] == "critical" for row in rows]),
        "alerts": len(alerts),
        "alert named": float(bool(alerts) and alerts[0]["column"] == column) if column else np.nan,
        "alert critical": float(any(alert["severity"] == "critical" for alert in alerts)),
        "message": alerts[0]["message"] if alerts else None,
    }


def _print(name, table):
    cases = table.drop(columns=["labels", "times"]).groupby("case", sort=False)
    print(f"\n{name}\n{cases.mean(numeric_only=True).assign(runs=cases.size()).round(3).to_string()}")
    figures = table[table["named"].notna()].groupby(["labels", "times"])[["named", "critical"]].mean()
    print(figures.round(3).to_string())
    for case, message in cases["message"].first().dropna().items():
        print(f"{case}: {message}", flush=True)


if __name__ == "__main__":
    main()
