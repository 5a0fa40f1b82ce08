"""Runs in which a group of new records comes, and whose ids and texts are markup and formulas."""

import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tests.causes import worlds
from tests.monitor.test_vectors import vectors
from tests.support import save, tu
from tu_transforms import Reference

MARKUP = "<img src=x onerror=alert(1)>"
WINDOW, WINDOWS, NEW = 200, 6, 14
WITH_GROUP = (2, 3, 4)
_START = datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC)


class Watched(NamedTuple):
    source: Path
    out: Path
    printed: str


def stamped(**columns):
    """Return records in windows of a minute. The first of some windows are named as the new ones."""
    rows = np.arange(WINDOW * WINDOWS)
    ids = [f"={'new' if is_new else 'old'}{row}{MARKUP}" for row, is_new in enumerate(are_new())]
    times = [_START + datetime.timedelta(minutes=row / WINDOW) for row in rows.tolist()]
    return pa.table({"id": ids, "timestamp": times} | columns)


def are_new():
    rows = np.arange(WINDOW * WINDOWS)
    return np.isin(rows // WINDOW, WITH_GROUP) & (rows % WINDOW < NEW)


def vector_records(*, copies=False):
    x = vectors(WINDOW * WINDOWS, 2)
    random = np.random.default_rng(5)
    new = random.normal(size=x.shape[1]) + (not copies) * 0.2 * random.normal(size=(are_new().sum(), x.shape[1]))
    x[are_new()] = new / np.linalg.norm(new, axis=1, keepdims=True)
    notes = [f"@note {row} {MARKUP}" for row in range(len(x))]
    return stamped(v=list(x), note=notes, label=["stale"] * len(x))


def vector_reference(folder):
    """Return the path of a reference whose training file is in the folder `fit` beside it."""
    train = pa.table({"v": list(vectors(1000, 0)), "note": [f"known {row} {MARKUP}" for row in range(1000)]})
    (folder / "fit").mkdir()
    path = save(train, folder / "fit" / "train.parquet")
    Reference.fit(None, path, calibration=vectors(2000, 1), vector_column="v").write(folder / "reference")
    return folder / "reference"


def text_records():
    """The new texts are made of five words, which are rare in the others."""
    random = np.random.default_rng(5)
    texts = worlds.texts(WINDOW * WINDOWS, 2)
    for row in np.flatnonzero(are_new()):
        texts[row] = " ".join(random.permutation([*worlds.WORDS[:5] * 3, *random.choice(worlds.WORDS, 2)]))
    return stamped(text=texts)


def watched(records, folder, *flags, window="1m"):
    """Monitor records from a file, and return that file, the output folder and what the command printed."""
    folder.mkdir(exist_ok=True)
    source = save(records, folder / "served.parquet")
    printed = tu("monitor", "--input", source, "--output", folder / "out", "--window", window, *flags).out
    return Watched(source, folder / "out", printed)
