"""Knowing the user's function again by what it makes of made-up records."""

import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tu_transforms.records import preprocess
from tu_transforms.records.cell_text import numbers
from tu_transforms.records.chunk import Chunk, cell
from tu_transforms.records.invention import Inventor, revived, size_of
from tu_transforms.records.preprocess import Preprocess
from tu_transforms.records.spec import InputSpec

_FEWEST, _MOST, _VALUES = 4, 100, 50_000
_READ_VALUES = 500_000
_LONGEST_RESULT = 2048
_TOLERANCE = 1e-4
_RESULT = InputSpec("", "float32", ())


def made(
    given: Preprocess, records: Sequence[dict[str, Any]], named: Mapping[str, Sequence[str]], prose: Collection[str]
) -> np.ndarray:
    """Return a JSON text for each made-up record that the function takes, and makes the same of twice."""
    size = max(size_of(records[0]), 1)
    inventor = Inventor(min(max(_VALUES // size, _FEWEST), _MOST), named, prose)
    texts = [json.dumps(record) for record in inventor.like(records[: max(_READ_VALUES // size, _FEWEST)])]
    trials = [
        json.dumps({"record": text, "result": result.tolist()})
        for text, result, again in zip(texts, _results(given, texts), _results(given, texts), strict=True)
        if result is not None and _agree(again, result)
    ]
    return np.array(trials, object)


def are_passed(given: Preprocess, trials: np.ndarray) -> bool:
    """Say whether a function makes of each record what the reference's did."""
    stored = [json.loads(trial) for trial in trials]
    found = _results(given, [trial["record"] for trial in stored])
    return all(_agree(result, np.array(trial["result"])) for result, trial in zip(found, stored, strict=True))


def _results(given: Preprocess, texts: Sequence[str]) -> list[np.ndarray | None]:
    """Return each result as one row of numbers, or None where the function fails."""

    def record_at(row: int) -> Any:
        return json.loads(texts[row], object_hook=revived)

    columns, faults = preprocess.apply(given, record_at, Chunk("", {}, np.arange(len(texts))), [_RESULT])
    rows = ([cell(columns[name], row) for name in sorted(columns)] for row in range(len(texts)))
    return [None if row in faults else _folded(_flat(values)) for row, values in enumerate(rows)]


def _flat(value: Any) -> np.ndarray:
    if value is None:
        return np.empty(0)
    if (array := numbers(value)) is not None:
        return array.astype(float).ravel()
    if isinstance(value, list | tuple | np.ndarray):
        return np.concatenate([np.empty(0), *map(_flat, value.ravel() if isinstance(value, np.ndarray) else value)])
    text = value.encode(errors="replace") if isinstance(value, str) else value
    return np.array([zlib.crc32(text)] if isinstance(text, bytes) else [], float)


def _folded(values: np.ndarray) -> np.ndarray:
    """Add up the stretches of a long row. Their odd length keeps an image's channels from falling on each other."""
    if len(values) <= _LONGEST_RESULT:
        return values
    width = _LONGEST_RESULT + 1
    return np.pad(np.nan_to_num(values), (0, -len(values) % width)).reshape(-1, width).sum(axis=0)


def _agree(found: np.ndarray | None, expected: np.ndarray) -> bool:
    if found is None or found.shape != expected.shape:
        return False
    sizes = np.abs(expected[np.isfinite(expected)])
    usual = float(np.median(sizes)) if len(sizes) else 0
    return np.allclose(found, expected, _TOLERANCE, _TOLERANCE * min(usual, 1) + 1e-12, equal_nan=True)
