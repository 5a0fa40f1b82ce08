"""Kills a following monitor again and again, and checks that nothing is lost or doubled: python -m benchmarks.kills [N]

Records are wide enough to be scored on all threads. Each monitor is forked from a process that has done the imports.
"""

import collections
import json
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.support import START, Output, save, table, tu
from tu_transforms.model.tensorflow.export import export_mlp
from tu_transforms.threads import cores

WIDTH, RECORDS = 200, 2000


def minute(number):
    """One record in a hundred is invalid, and one minute in four is shifted."""
    x = np.random.default_rng(number).normal(0, 2 if number % 4 == 1 else 1, (RECORDS, WIDTH)).astype(np.float32)
    x[::100, 0] = np.nan
    times = START + number * 60_000_000 + np.arange(RECORDS) * (60_000_000 // RECORDS)
    return table(x, id=np.arange(RECORDS) + number * RECORDS, timestamp=times)


def prepare(folder):
    random = np.random.default_rng(0)
    shapes = [(WIDTH, 64), (64, 4)]
    export_mlp(folder / "model", [random.normal(0, 0.1, shape) for shape in shapes], [np.zeros(64), np.zeros(4)])
    inputs = ["--input", save(minute(10**6), folder / "train.parquet")]
    inputs += ["--calibration", save(minute(10**6 + 2), folder / "held.parquet")]
    tu("reference", "--model", folder / "model", *inputs, "--output", folder / "reference")


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def main(kills, folder):
    context, random = multiprocessing.get_context("forkserver"), np.random.default_rng(0)
    context.set_forkserver_preload(["__main__", "tu_pipelines.monitor.follow", "tu_transforms.model.tensorflow.export"])
    prepare(folder)
    flags = ["monitor", "--model", folder / "model", "--reference", folder / "reference", "--input", folder / "in"]
    flags += ["--name", "kills"]
    live, state, sink = Output(folder / "live"), folder / "live" / "_state.json", folder / "sink.jsonl"
    following = [*flags, "--output", live.path, "--follow", "--idle-timeout", "1h", "--alerts", sink]

    def read():
        return json.loads(state.read_text())["totals"].get("read", 0)

    def start():
        began, process = time.time(), context.Process(target=tu, args=following)
        process.start()
        until(lambda: state.exists() and state.stat().st_mtime > began)
        return process

    minutes = 0
    for _ in range(kills):
        process = start()
        for _ in range(4):
            os.rename(save(minute(minutes), folder / "in" / ".new"), folder / "in" / f"{minutes:05}.parquet")
            minutes += 1
        time.sleep(random.uniform(0.9, 1.8))  # A file is read a second after it has arrived.
        process.kill()
        process.join()
    process = start()
    until(lambda: read() == minutes * RECORDS)
    process.terminate()
    process.join()

    tu(*flags, "--output", (replay := Output(folder / "replay")).path)
    ids = collections.Counter(live.scores["id"] + [row["id"] for row in live.rows("rejected")])
    lost, doubled = minutes * RECORDS - len(ids), ids.total() - len(ids)
    windows = [[(row["start"], row["count"], row["shifted"]) for row in run.windows] for run in (live, replay)]
    sent = [json.loads(line)["id"] for line in sink.read_text().splitlines()]
    expected = [alert["id"] for alert in replay.alerts if alert["time"] <= live.windows[-1]["end"]]
    print(f"{kills} kills on {cores()} threads, {minutes * RECORDS:,} records: {lost} lost, {doubled} doubled.")
    print(f"{len(windows[0])} windows and {len(expected)} alerts; the sink got {len(sent) - len(set(sent))} twice.")
    assert not lost and not doubled and windows[0] == windows[1][:-1]
    assert [alert["id"] for alert in live.alerts] == list(dict.fromkeys(sent)) == expected


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(int(sys.argv[1]) if sys.argv[1:] else 200, Path(name))
