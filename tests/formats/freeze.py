"""Freezes a sample of every stored format: `python -m tests.formats.freeze /example tests/formats/v2`.

The first folder is made and deleted again; outputs record its path.
Run it once for each new format version, and never again on a released one.
"""

import json
import shutil
import sys
from pathlib import Path

from tests.follow.log import follow
from tests.support import World, as_json, network, records, save, stream, table, tu
from tu_transforms import Scorer
from tu_transforms.model.export import export_mlp

MESSAGES = [line.encode() for line in as_json(stream([0, 2.0, 0, 0], per_minute=60))]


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
    )
    follow(World(folder / "model", reference, None, None), folder / "checkpoint", MESSAGES[:140], finish=False)
    scores = Scorer(folder / "model", reference).score(records(5, 3)).select(["tu", "score", "p_value"])
    (folder / "expected.json").write_text(json.dumps(scores.to_pydict()))


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    scratch.mkdir()
    freeze(scratch)
    shutil.copytree(scratch, sys.argv[2], ignore=shutil.ignore_patterns("in", "train.*", "held.*", "sent*", "_lock"))
    shutil.rmtree(scratch)
