"""The elements that a runner holds in its checkpoints."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.formats.steps import FIRST_WINDOW, MESSAGES, Job
from tests.support import World
from tu_transforms.beam.elements import ElementCoder, FileEnd, Ranges, Tick
from tu_transforms.errors import StorageError
from tu_transforms.runs.plans import Work

HERE = Path(__file__).parent


def elements():
    job = Job(World(HERE / "v1/model", HERE / "v1/reference", None, None), "unused", {})
    return {
        "work": Ranges([Work(1, 20, 140, "000000003", FIRST_WINDOW)]),
        "file_end": FileEnd("000000003", 2),
        "tick": Tick(FIRST_WINDOW),
        "window": job.summarise(MESSAGES[:20])[0],
        "batch": job.score([*MESSAGES[:3], b"not JSON"]),
    }


def plain(value):
    if dataclasses.is_dataclass(value):
        return {"type": type(value)} | {
            found.name: plain(getattr(value, found.name)) for found in dataclasses.fields(value)
        }
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return (
        value.tolist() if isinstance(value, np.ndarray) else value.to_pylist() if isinstance(value, pa.Table) else value
    )


def test_an_element_is_json_and_comes_back_the_same():
    for element in elements().values():
        encoded = ElementCoder().encode(element)
        assert json.loads(encoded)["format_version"] == 3 and b"tu_transforms" not in encoded
        assert plain(ElementCoder().decode(encoded)) == plain(element)


def test_a_newer_element_is_refused():
    with pytest.raises(StorageError, match="version 9"):
        ElementCoder().decode(ElementCoder().encode(Tick(3)).replace(b'version": 3', b'version": 9'))
