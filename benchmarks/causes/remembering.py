"""Running the model once for each record, however many references and seeds use that record."""

import contextlib
import hashlib
import pickle
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from tu_transforms.model.inputs import conform
from tu_transforms.model.model import Forward, Model


@contextlib.contextmanager
def remembered_passes(file: Path) -> Iterator[None]:
    """Have `Model.forward` answer from a file what it has been asked before. A file serves one model of one input."""
    known = pickle.loads(file.read_bytes()) if file.exists() else {}
    count, run = len(known), Model.forward

    def forward(model, x):
        (records,) = conform(x, model.inputs)
        keys = [_key(record) for record in records]
        if new := [row for row, key in enumerate(keys) if key not in known]:
            found = vars(run(model, records[new]))
            known.update({keys[row]: _row(found, place) for place, row in enumerate(new)})
        return Forward(**_stacked([known[key] for key in keys])) if keys else run(model, x)

    with mock.patch.object(Model, "forward", forward):
        yield
    if len(known) > count:
        file.write_bytes(pickle.dumps(known))


def _key(record):
    return hashlib.sha1(record.encode() if isinstance(record, str) else bytes(record), usedforsecurity=False).digest()


def _row(values, place):
    if isinstance(values, dict):
        return {name: _row(part, place) for name, part in values.items()}
    return None if values is None else values[place]


def _stacked(rows):
    if isinstance(rows[0], dict):
        return {name: _stacked([row[name] for row in rows]) for name in rows[0]}
    return None if rows[0] is None else np.stack(rows)
