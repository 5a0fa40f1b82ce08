"""Freezes a sample of every stored format: `python -m tests.formats.freeze /example tests/formats/v3`.

The first folder is made and deleted again; outputs record its path.
Run it once for each new format version, and never again on a released one.
"""

import contextlib
import dataclasses
import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa

from tests.connectors import services
from tests.formats.steps import MESSAGES, Job, follow_folder, pubsub_source, read_kafka, save_lines
from tests.monitor.log import follow
from tests.support import CENTRES, START, WIDTH, World, network, records, save, stream, table, tu
from tu_transforms import Monitor, Reference, Scorer
from tu_transforms.beam.streaming.outputs import write_window
from tu_transforms.model.package import Package
from tu_transforms.model.tensorflow.export import export_mlp
from tu_transforms.monitor import _stop_all
from tu_transforms.output.state import RunState
from tu_transforms.runs.config import RunConfig
from tu_transforms.runs.plans import Progress

DETECTORS = ("nearest", "empty", "adversarial")
PACKAGE = Package(source="a/model", task="classification", class_names=("no", "yes"), max_tokens=512)
SAMPLE = ["--sample", 0.5]
TOPICS = np.random.default_rng(0).normal(size=(6, 24))


def with_sites(data):
    return data.append_column("site", pa.array(["north", "south"] * (len(data) // 2)))


def classes_of(x):
    return np.linalg.norm(x[:, None] - CENTRES, axis=2).argmin(axis=1)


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
    freeze_late_labels(world, folder)
    freeze_refusal(world, folder)
    freeze_regression(folder)
    freeze_group(folder)
    follow_folder(world, folder / "arriving", folder / "sampled", 140, *SAMPLE)
    tu("accept", shutil.copytree(folder / "followed", folder / "accepted"))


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
    held = table(x, label=classes_of(x), timestamp=START + np.arange(len(x)) * 864_000_000)
    train = table(records(200, 1, shift=0.6), timestamp=START + np.arange(-200, 0) * 864_000_000)
    flags = ["--input", save(train, folder / "train.parquet"), "--season", "day"]
    flags += ["--calibration", save(held, folder / "held.parquet"), "--output", folder / "labelled-reference"]
    tu("reference", "--model", folder / "model", *flags)
    (folder / "labelled-expected.json").write_text(json.dumps(judged_by_labelled(folder, folder)))


def freeze_job(world, folder):
    """Freeze what a streaming job keeps in its output."""
    job = Job(world, folder, {})
    progress = job.plan(MESSAGES[:140], Progress()).after
    write_window(job.close(MESSAGES[:140], 1), job.folder)
    config = RunConfig(**world.named, output=folder)
    run = config.run(Reference.read(world.reference), cluster=True)
    job.folder.write_state(RunState(run=dataclasses.replace(run, inputs=["kafka://localhost:1/log"], follow=True)))
    shutil.copy(world.reference / "reference.parquet", job.folder.reference)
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


def wrong_labels(folder):
    """Save a label for each of `MESSAGES`, with which the model is nearly always wrong."""
    rows = [json.loads(message) for message in MESSAGES]
    labels = (classes_of(np.array([row["x"] for row in rows])) + 1) % 3
    return save(pa.table({"id": [row["id"] for row in rows], "label": labels}), folder / "labels" / "a.parquet").parent


def freeze_late_labels(world, folder):
    """`with-labels` holds labels whose records have yet to come. `checked` holds an alarm of `tu accuracy`."""
    labels = wrong_labels(folder)
    follow_folder(world, folder / "arriving", folder / "with-labels", 140, "--late-labels", labels)
    checked = shutil.copytree(folder / "output", folder / "checked")
    tu("accuracy", checked, "--labels", labels, "--alerts", folder / "sent-accuracy.jsonl")


def freeze_refusal(world, folder):
    """Freeze a night whose alert a webhook has refused."""
    with services.running() as webhook, mock.patch("tu_transforms.connectors.delivery._REFUSED_SECONDS", 0):
        webhook.objection = lambda body: 400
        world.monitor(folder / "in" / "a.parquet", folder / "refused", "--alerts", webhook.plain, status=2)


def halved(record):
    return np.asarray(record["x"]) / 2


def judged_by_regression(folder):
    """Return what the reference of a regression behind `preprocess` says of a noisy window."""
    monitor = Monitor(folder / "model-of-amounts", folder / "regression-reference", preprocess=halved)
    scores = monitor.observe(stream([1.0])).scores
    (row,) = monitor.close().windows
    return {"scores": scores["score"][:5].to_pylist(), "estimate": row["estimate"]}


def freeze_regression(folder):
    (*hidden, last), (*biases, _) = network()
    export_mlp(model := folder / "model-of-amounts", [*hidden, last[:, :1]], [*biases, np.zeros(1)], output="logits")
    train, held = (table(x, label=3.0 * (classes_of(x) == 0)) for x in (records(150, 1), records(150, 2)))
    settings = {"task": "regression", "preprocess": halved, "output": folder / "regression-reference"}
    Reference.fit(model, train, calibration=held, **settings)
    (folder / "regression-expected.json").write_text(json.dumps(judged_by_regression(folder)))


def vectors(count, seed, new=0):
    """Return vectors of five known topics, of which the first few are of a sixth."""
    random = np.random.default_rng(seed)
    topics = np.where(np.arange(count) < new, 5, random.integers(5, size=count))
    values = TOPICS[topics] + 0.5 * random.normal(size=(count, TOPICS.shape[1]))
    return {"v": values.astype(np.float32), "id": [f"v{seed}-{row}" for row in range(count)]}


def watch_vectors(folder, output, *batches):
    """Give records to a service's monitor, and stop it as the end of its process does."""
    monitor = Monitor(None, folder / "vector-reference", window="100", output=output, name="tu-drift")
    for batch in batches:
        monitor.observe(batch)
    _stop_all()


def freeze_group(folder):
    """Freeze a service's output, with a window that is half full and the alarm of a group."""
    Reference.fit(
        None, vectors(400, 1), calibration=vectors(400, 2), vector_column="v", output=folder / "vector-reference"
    )
    watch_vectors(folder, folder / "grouped", vectors(100, 3, new=12), vectors(100, 4, new=12), vectors(50, 5, new=12))


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    scratch.mkdir()
    freeze(scratch)
    shutil.copytree(
        scratch,
        sys.argv[2],
        ignore=shutil.ignore_patterns("in", "arriving", "labels", "train.*", "held.*", "sent*", "_lock"),
    )
    shutil.rmtree(scratch)
