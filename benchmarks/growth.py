"""Whether memory and cost grow with the length of a run, a backlog or a report: python -m benchmarks.growth

Each size runs in a process of its own, on the tests' small model, and each line ends with a ratio within this run.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import World, network, records, save, stream, table, tu
from tu_transforms.model.tensorflow.export import export_mlp

SEGMENTS, PER_SEGMENT = 50, 10


def peak(*arguments, until=None):
    """Run `tu` to its end, or `until` a condition holds, and return its peak memory in MB and its seconds."""
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "tu_pipelines", *map(str, arguments)], stdout=subprocess.DEVNULL)
    highest = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().split()
        highest = int(status[status.index("VmHWM:") + 1]) if "VmHWM:" in status else highest
        if until and until():
            until = process.terminate()
        time.sleep(0.2)
    assert process.returncode == 0
    return highest / 1024, time.monotonic() - began


def has_read(output, count):
    state = output / "_state.json"
    return lambda: state.exists() and f'"read": {count},' in state.read_text()


def compare(what, unit, sizes, measure):
    small, large = map(measure, sizes)
    print(
        f"{what}: {small:.4g} {unit} at {sizes[0]:,}, {large:.4g} at {sizes[1]:,}; ratio {large / small:.2f}",
        flush=True,
    )


def windows(world, folder):
    for count in (300, 3000):
        data = stream([0] * count, SEGMENTS * PER_SEGMENT)
        data = data.append_column("site", pa.array([f"s{row % SEGMENTS}" for row in range(len(data))]))
        for start in range(0, len(data), 30_000):
            save(data[start : start + 30_000], folder / f"in{count}" / f"{start:08}.parquet")

    def run(count, *flags):
        output = folder / f"out{count}{len(flags)}"
        until = has_read(output, count * SEGMENTS * PER_SEGMENT) if flags else None
        paths = ["--input", folder / f"in{count}", "--output", output]
        return peak("monitor", *world.flags, *paths, "--segment-by", "site", *flags, until=until)[0]

    compare("Windows, bounded", "MB", (300, 3000), run)
    compare("Windows, in a backlog", "MB", (300, 3000), lambda count: run(count, "--follow"))


def waiting_files(world, folder):
    def following(count):
        source, output = folder / f"files{count}", folder / f"followed{count}"
        source.mkdir()
        for number, x in enumerate(records(count, 3).tolist()):
            (source / f"{number:06}.jsonl").write_text(json.dumps({"x": x, "timestamp": 1.7e9 + number}) + "\n")
        # The time from the first commit to the last leaves out the start of the process.
        first = []

        def is_done():
            first.extend([time.monotonic()] * (not first and (output / "_state.json").exists()))
            return first and os.path.getsize(output / "_state.json") > 40 * count and has_read(output, count)()

        peak("monitor", *world.flags, "--input", source, "--output", output, "--follow", until=is_done)
        return 1000 * (time.monotonic() - first[0]) / count

    compare("Waiting files", "ms a file", (10_000, 100_000), following)


def report(world, folder):
    first = world.run(save(stream([0]), folder / "one.parquet"), folder / "report")
    (row,) = first.windows

    def run(count):
        with (first.path / "windows" / "part-000000.jsonl").open("w") as file:
            for n in range(count):
                print(json.dumps(row | {"start": None, "end": None, "first": 100 * n, "last": 100 * n + 99}), file=file)
        return peak("report", first.path)[0]

    compare("Windows in a report", "MB", (20_000, 200_000), run)


def late_labels(world, folder):
    for count in (200, 2000):
        data = stream([0] * count, 1000)
        labels = data.select(["id"]).append_column("label", pa.array(np.arange(len(data)) % 3))
        for start in range(0, len(data), 30_000):
            save(data[start : start + 30_000], folder / f"scored{count}" / f"{start:08}.parquet")
            save(labels[start : start + 30_000], folder / f"labels{count}" / f"{start:08}.parquet")

    def run(count, *flags):
        output = folder / f"labelled{count}{len(flags)}"
        paths = ["--input", folder / f"scored{count}", "--output", output, "--late-labels", folder / f"labels{count}"]

        def has_all():
            stored = sum(pq.read_metadata(path).num_rows for path in output.glob("_labels/*.parquet"))
            return has_read(output, 1000 * count)() and stored == 1000 * count

        memory, seconds = peak("monitor", *world.flags, *paths, *flags, until=has_all if flags else None)
        print(f"  {count:,} windows took {seconds:.0f} s")
        return memory

    def accuracy(count):
        memory, seconds = peak("accuracy", folder / f"labelled{count}0", "--labels", folder / f"labels{count}")
        print(f"  {count:,} windows took {seconds:.0f} s")
        return memory

    compare("Labelled windows, bounded", "MB", (200, 2000), run)
    compare("Labelled windows, followed", "MB", (200, 2000), lambda count: run(count, "--follow"))
    compare("Labelled windows in tu accuracy", "MB", (200, 2000), accuracy)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        world = World(folder / "model", folder / "reference", folder / "train.parquet", folder / "held.parquet")
        export_mlp(world.model, *network())
        inputs = ["--input", save(table(records(3000, 1)), world.train)]
        inputs += ["--calibration", save(table(records(2000, 2)), world.calibration)]
        tu("reference", "--model", world.model, *inputs, "--output", world.reference)
        for measure in (windows, waiting_files, report, late_labels):
            if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
                measure(world, folder)


if __name__ == "__main__":
    main()
