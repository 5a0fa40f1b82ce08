"""Running a build in this process, on records in memory or in files."""

import difflib
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tu_transforms.errors import SettingsError
from tu_transforms.fitting import clues
from tu_transforms.fitting.building import Build
from tu_transforms.fitting.passes import Pass, PassPart
from tu_transforms.model.formats import is_module, is_path
from tu_transforms.model.model import Model
from tu_transforms.records import preprocess
from tu_transforms.records.cell_text import numbers
from tu_transforms.records.chunk import Chunk, cell
from tu_transforms.records.finding import find_files
from tu_transforms.records.formats.readers import suffix_of
from tu_transforms.records.layout import listing
from tu_transforms.records.memory import MemoryPart
from tu_transforms.records.parts import plan
from tu_transforms.records.settling import Readable
from tu_transforms.records.spec import InputSpec

_UNKNOWN_INPUT = InputSpec("x", "float32", ())
_EXAMPLE_ROWS = 20


def build(model: Any, train: Any, calibration: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a reference."""
    settings = {name.replace("ignore_columns", "ignore_column"): value for name, value in settings.items()}
    _check_names(settings)
    settings = {"output": None, **settings}
    job = Build(model=model, hold_out=calibration is None, **settings)
    if is_module(model):
        job.example = _example(job, _parts(job, train, None))
    loaded = None if job.vector_column else job.loaded_model()
    training = _parts(job, train, loaded)
    held_out = training if calibration is None else _parts(job, calibration, loaded)
    job.settle(training, held_out)
    job = job.knowing(clues.merged(job.clues_in(_chunks(parts)) for parts in (training, held_out)))
    first = job.first_pass(_combined(job, job.fit_parts(_chunks(training))))
    second = _combined(job, job.calibration_parts(_chunks(held_out), first))
    return job.contents(second, first)


def _check_names(settings: Iterable[str]) -> None:
    known = sorted(declared.name for declared in Build.declared() if declared.name != "model")
    for name in settings:
        if name not in known:
            alike = difflib.get_close_matches(name, known, n=1)
            fix = f"Did you mean {alike[0]!r}?" if alike else f"Choose from: {', '.join(known)}."
            raise SettingsError(f"A reference has no setting {name!r}. {fix}")


def _parts(job: Build, records: Any, model: Model | None) -> Sequence[Readable]:
    spec = model.inputs[0] if model else _UNKNOWN_INPUT
    patterns = [records] if is_path(records) else records
    if is_path(records) or _are_paths(records, spec):
        paths, unknown = find_files(list(map(os.fspath, patterns)), job.format)
        if unknown:
            message = f"Left out, as their format is unknown: {listing(unknown, 3)}. `format` says what files are."
            warnings.warn(message, stacklevel=4)
        return plan(paths, stated=job.stated)
    if model and model.features and _are_rows(records, len(model.features)):
        # With their names, the columns of later records are found in any order.
        columns = records.T if isinstance(records, np.ndarray) else map(list, zip(*records, strict=True))
        records = dict(zip(model.features, columns, strict=True))
    return [MemoryPart(records, job.vector_column or spec.name)]


def _are_rows(records: Any, width: int) -> bool:
    if isinstance(records, list):
        return all(isinstance(row, list | tuple | np.ndarray) and len(row) == width for row in records or [None])
    return isinstance(records, np.ndarray) and records.shape[1:] == (width,)


def _are_paths(records: Any, spec: InputSpec) -> bool:
    """Tell a list of paths from one of records. For a model of texts, each has to look like a path."""
    if not isinstance(records, list | tuple) or not records or not all(map(is_path, records)):
        return False
    return spec.dtype != "string" or all(suffix_of(os.fspath(path)) or os.path.exists(path) for path in records)


def _example(job: Build, parts: Sequence[Readable]) -> dict[str, np.ndarray]:
    """Return a batch of one record for each numeric column, and for the row that `features` makes of several."""
    chunk = next(_chunks(parts), None)
    if chunk is None:
        return {}
    chunk = chunk.between(0, _EXAMPLE_ROWS)
    layout = job.stated_layout
    columns = {name: layout.view(chunk).find(name) for name in (*layout.aliases, *chunk.columns)}
    if job.preprocess:
        columns = dict(preprocess.apply(job.preprocess, layout.records(chunk), chunk, [_UNKNOWN_INPUT])[0])
    found = {"": np.zeros((1, len(job.features)))} if job.features else {}
    for name, column in columns.items():
        arrays = (numbers(cell(column, row)) for row in range(len(chunk)) if column is not None)
        first = next((array for array in arrays if array is not None), None)
        if first is not None:
            found[name] = np.array([first])
    return found


def _chunks(parts: Sequence[Readable]) -> Iterator[Chunk]:
    return (chunk for part in parts for chunk in part.chunks())


def _combined(job: Build, parts: Iterable[PassPart]) -> Pass:
    state = Pass()
    for part in parts:
        state.add(part, job.served)
    return state
