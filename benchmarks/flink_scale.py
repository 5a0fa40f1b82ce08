"""A backlog on Flink with two task managers, at many partitions and segments, and how busy each step is.

The model is tiny, so that the job's own steps show.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tests.deploy.cluster import Flink
from tests.labels import shop
from tests.live.monitor import Monitor
from tests.live.servers import Kafka
from tu_transforms.runs.plans import Plan

A_WINDOW = 20_000
STEPS = {"{Kafka, Monitor}": "scoring", "/Merge/": "merging", "{Judge,": "judging", "{WriteRecords,": "writing scores"}
"""By a part of the name that Flink gives a chain of steps."""


def stream(count, segments):
    """Return minutes of records as JSON, and one more that closes the last window."""
    live = shop.records(count + A_WINDOW // 2, 5).drop(columns="label")
    live["shop"] = "s" + pd.Series(np.random.default_rng(0).integers(segments, size=len(live))).astype(str)
    live = live.assign(id=live.index.astype(str), timestamp=shop.START + live.index * pd.Timedelta("1min") / A_WINDOW)
    return live.to_json(orient="records", lines=True, date_format="iso").splitlines()


def busy_seconds(flink, job):
    """Return for how long each step has been at work on each task manager."""
    flink.get(f"jobs/{job}")
    time.sleep(3)  # Flink fetches its metrics only once it is asked for them.
    found = {}
    for chain in flink.get(f"jobs/{job}")["vertices"]:
        parts = flink.get(f"jobs/{job}/vertices/{chain['id']}")["subtasks"]
        for step in (step for name, step in STEPS.items() if name in chain["name"]):
            found[step] = [round(float(part["metrics"]["accumulated-busy-time"]) / 1000) for part in parts]
    return found


def planning_seconds(output):
    """Return the median time that a plan with work took to make. Flink counts the planner's pauses as work too."""
    plans = {path: Plan.read(str(path)) for path in output.glob("_plans/*.json")}
    return np.median([path.stat().st_mtime - plan.after.planned_at for path, plan in plans.items() if plan.work])


def measure(files, kafka, flink, folder, partitions, segments, count):
    topic, lines = kafka.topic(partitions), stream(count, segments)
    kafka.produce(topic, lines, partition=np.arange(len(lines)) % partitions)
    flags = [*flink.flags, "--window", "1m", "--segment-by", "shop"]
    monitor = Monitor(files.flags, kafka.address(topic), folder / f"{partitions}-{segments}", *flags).start(wait=False)
    try:
        job = monitor.until(flink.running_job, 300)
        monitor.until(lambda: any(monitor.output.path.glob("_plans/*")), 300)
        began = time.monotonic()
        last = f"{shop.START + pd.Timedelta(minutes=count // A_WINDOW - 1):%Y-%m-%dT%H%M}"
        monitor.until(lambda: time.sleep(0.5) or any(monitor.output.path.glob(f"windows/*{last}*")), 1800)
        seconds = time.monotonic() - began
        print(f"{partitions} partitions, {segments:,} segments: {count / seconds:,.0f} records a second")
        print(f"  A plan takes {planning_seconds(monitor.output.path):.2f} s.")
        print(f"  Busy seconds, of {seconds:.0f}: {busy_seconds(flink, job)}", flush=True)
        flink.cancel()
    finally:
        monitor.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=400_000)
    parser.add_argument("--cases", nargs="+", default=["2,1", "256,1000"], metavar="PARTITIONS,SEGMENTS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = shop.saved(folder)
        with Kafka(folder / "kafka") as kafka, Flink(folder / "flink", "--task-managers", "2", "--slots", "1") as flink:
            for case in options.cases:
                measure(files, kafka, flink, folder, *map(int, case.split(",")), options.records)


if __name__ == "__main__":
    main()
