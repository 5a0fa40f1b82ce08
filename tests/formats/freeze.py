"""Freezes a sample of every stored format: `python -m tests.formats.freeze /example tests/formats/v2`.

The first folder is made and deleted again; outputs record its path.
Run it once for each new format version, and never again on a released one.
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from tests.formats.steps import MESSAGES, Job, follow_folder, pubsub_source, read_kafka, save_lines
from tests.monitor.log import follow
from tests.support import CENTRES, START, WIDTH, World, network, records, save, stream, table, tu
from tu_transforms import Scorer
from tu_transforms.model.package import Package
from tu_transforms.model.tensorflow.export import export_mlp
from tu_transforms.runs.plans import Progress

DETECTORS = ("nearest", "empty", "adversarial")
PACKAGE = Package(source="a/model", task="classification", class_names=("no", "yes"), max_tokens=512)


def with_sites(data):
    return data.append_column("site", pa.array(["north", "south"] * (len(data) // 2)))


def scores_of(folder, reference, **options):
    scorer = Scorer(folder / "model", folder / reference, **options)
    return scorer.score(records(5, 3)).select(["tu", "score", "p_value"]).to_pydict()


def freeze(folder):
    export_mlp(folder / "model", *network())
    save(table(records(200, 1)), folder / "train.parquet")
    save(table(records(150, 2)), folder / "held.parquet")
    model, reference = ["--model", folder / "model"], folder / "reference"
    tu(
        "reference",
        *model,
        "--input",
        folder / "train.parquet",
        "--calibration",
        folder / "held.parquet",
        "--output",
        reference,
    )
    live = stream([0, 2.0], per_minute=60)
    save(live, folder / "in" / "a.parquet")
    (folder / "in" / "b.jsonl").write_text("not JSON\n")
    tu(
        "monitor",
        *model,
        "--reference",
        reference,
        "--input",
        folder / "in",
        "--output",
        folder / "output",
        "--alerts",
        folder / "sent.jsonl",
        "--flags",
        folder / "sent-flags.jsonl",
    )
    (folder / "flagged.json").write_text((folder / "sent-flags.jsonl").read_text().splitlines()[0])
    (folder / "expected.json").write_text(json.dumps(scores_of(folder, "reference")))
    world = World(folder / "model", reference, None, None)
    follow(world, folder / "checkpoint", MESSAGES[:140], finish=False)
    follow_folder(world, save_lines(MESSAGES[:140], folder / "arriving" / "a.jsonl"), folder / "followed", 140)
    freeze_full_reference(folder)
    freeze_labelled_reference(folder)
    freeze_job(world, folder / "job")
    PACKAGE.write(folder)
    freeze_positions(folder)


def freeze_full_reference(folder):
    train = save(with_sites(table(records(90, 1))), folder / "train.parquet")
    held = save(with_sites(stream([0] * 8, per_minute=14)), folder / "held.parquet")
    flags = ["--input", train, "--calibration", held, "--window", "1m", "--segment-by", "site"]
    flags += [f"--detector={name}" for name in DETECTORS]
    tu("reference", "--model", folder / "model", *flags, "--output", folder / "full-reference")
    expected = {name: scores_of(folder, "full-reference", detector=name) for name in DETECTORS}
    (folder / "full-expected.json").write_text(json.dumps(expected))


def judged_by_labelled(folder, output):
    """Return what the reference with labels and a season says of a broken column."""
    live = stream([0], per_minute=200)
    x = np.stack(live["x"].to_numpy()) + 9 * np.eye(WIDTH, dtype=np.float32)[1]
    world = World(folder / "model", folder / "labelled-reference", None, None)
    (row,) = world.run(save(table(x, timestamp=live["timestamp"]), output / "in/x.parquet"), output / "in/out").windows
    return {name: row[name] for name in ("columns", "estimate", "severity")}


def freeze_labelled_reference(folder):
    x = records(300, 2, shift=0.6)
    labels = np.linalg.norm(x[:, None] - CENTRES, axis=2).argmin(axis=1)
    held = table(x, label=labels, timestamp=START + np.arange(len(x)) * 864_000_000)
    flags = ["--input", save(table(records(200, 1, shift=0.6)), folder / "train.parquet"), "--season", "day"]
    flags += ["--calibration", save(held, folder / "held.parquet"), "--output", folder / "labelled-reference"]
    tu("reference", "--model", folder / "model", *flags)
    (folder / "labelled-expected.json").write_text(json.dumps(judged_by_labelled(folder, folder)))


def freeze_job(world, folder):
    """Freeze what a streaming job keeps in its output."""
    job = Job(world, folder, {})
    progress = job.plan(MESSAGES[:140], Progress()).after
    job.judge(MESSAGES[:140], 1)
    job.folder.write_judged(json.loads(job.states["monitor"][0]))
    (folder / "progress.json").write_text(progress.dumps())


def freeze_positions(folder):
    """A folder's positions are in the state of `followed`."""
    with contextlib.closing(pubsub_source(["acknowledged"], None)) as source:
        source.poll(0)
        source.positions()
        source.committed()
        acknowledged = source.positions()
    with contextlib.closing(pubsub_source(["pending"], acknowledged)) as source:
        source.poll(0)
        positions = {"pubsub": source.positions(), "kafka": read_kafka(MESSAGES[:3], None, 3)[1]}
    (folder / "positions.json").write_text(json.dumps(positions))


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    scratch.mkdir()
    freeze(scratch)
    shutil.copytree(
        scratch, sys.argv[2], ignore=shutil.ignore_patterns("in", "arriving", "train.*", "held.*", "sent*", "_lock")
    )
    shutil.rmtree(scratch)
