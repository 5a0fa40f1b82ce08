"""The user's own function from a record, or a batch of them, to the model's inputs."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import inspect
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tu_transforms.errors import SettingsError
from tu_transforms.records import images
from tu_transforms.records.cell_text import LETTERS, parsed
from tu_transforms.records.chunk import Chunk, Column, Fault, Faults, cell, loose, row_columns
from tu_transforms.records.spec import InputSpec

Preprocess: TypeAlias = str | Callable[[Any], Any]
"""A function, or its name as `MODULE:FUNCTION`."""

_ONE_AT_A_TIME = threading.Lock()  # Nothing asks the function to be safe for threads.
_CODE = re.compile(r"0\d+")  # No program writes a number so.


def load(given: Preprocess) -> Callable[[Any], Any]:
    return _imported(given) if isinstance(given, str) else given


def name_of(given: Preprocess) -> str:
    """Return `MODULE:FUNCTION`. An object that can be called goes by its class."""
    if isinstance(given, str):
        return given
    named: Any = given if hasattr(given, "__qualname__") else type(given)
    return f"{named.__module__}:{named.__qualname__}"


@functools.cache
def _imported(name: str) -> Callable[[Any], Any]:
    """Return the function that `MODULE:FUNCTION` names, looking in the working folder last."""
    module, _, function = name.partition(":")
    if not module or not function:
        raise SettingsError(f"`preprocess` is {name!r}. Write MODULE:FUNCTION, such as features:prepare.")
    folder = os.getcwd()
    sys.path.append(folder)
    try:
        found = getattr(importlib.import_module(module), function)
    except Exception as error:  # Importing runs the user's code.
        raise SettingsError(f"Cannot load `preprocess` {name}: {error!r}. Check the name and PYTHONPATH.") from None
    finally:
        del sys.path[max(place for place, entry in enumerate(sys.path) if entry == folder)]
    if not callable(found):
        raise SettingsError(f"`preprocess` {name} is not a function.")
    return found


def digest(given: Preprocess) -> str:
    """Return a hash of the function's own source, white space aside; of its name where it has none."""
    try:
        source = inspect.getsource(load(given))
    except (OSError, TypeError):
        source = name_of(given)
    return hashlib.sha256("".join(source.split()).encode()).hexdigest()


def apply(
    given: Preprocess, record_at: Callable[[int], dict[str, Any]], chunk: Chunk, specs: Sequence[InputSpec]
) -> tuple[dict[str, Column], Faults]:
    """Return a column for each input, and the faults of the records that the function failed on."""
    function = load(given)
    results: list[Mapping[str, Any]] = [{}] * len(chunk)
    faults = {}
    sound = [row for row in range(len(chunk)) if row not in chunk.faults]
    is_batched = getattr(function, "batched", False)
    batches = [sound] if is_batched and sound else [[row] for row in reversed(sound)]
    while batches:
        rows = batches.pop()
        try:
            batch = [record_at(row) for row in rows]
            with _ONE_AT_A_TIME:
                made = _by_record(function(batch), len(rows)) if is_batched else [function(batch[0])]
        except Exception as error:  # One record must not stop a stream, whatever the user's code raises.
            if len(rows) == 1:
                faults[rows[0]] = Fault("value", f"{name_of(given)} failed: {repr(error)[:200]}")
            else:
                batches += [rows[len(rows) // 2 :], rows[: len(rows) // 2]]
            continue
        for row, result in zip(rows, made, strict=True):
            results[row] = result if isinstance(result, Mapping) else {specs[0].name: result}
    return {spec.name: [None] * len(chunk) for spec in specs} | row_columns(results), faults


def _by_record(result: Any, count: int) -> list[Any]:
    """Split what a function made of a batch, or raise ValueError."""
    if isinstance(result, Mapping):
        columns = {name: _by_record(values, count) for name, values in result.items()}
        return [{name: column[row] for name, column in columns.items()} for row in range(count)]
    rows = result if isinstance(result, list) else list(np.array(result))
    if len(rows) != count:
        raise ValueError(f"a batched function must return one row a record, but gave {len(rows)} for {count}")
    return rows


def records(chunk: Chunk, id_column: str, is_text: Mapping[str, bool]) -> Callable[[int], dict[str, Any]]:
    """Return the function from a row to the dict that the user's function gets, alike from every format.

    `is_text` says what some columns held when the reference was built, since CSV cannot.
    """
    lenient = dataclasses.replace(chunk, has_schema=False)  # The function may not use the column of an unclear number.

    def value_of(name: str, column: Column) -> Callable[[int], Any]:
        if loose(name) == loose(id_column):
            return lambda row: cell(column, row)
        plain = lenient.numbers(name)
        stays_text = is_text.get(name, chunk.is_typed(name))

        def value(row: int) -> Any:
            found = cell(column, row)
            if (pixels := _pixels(found)) is not None:
                return pixels
            if isinstance(found, Mapping) and found.keys() == {"b64"}:
                return images.unwrapped(found)
            if not isinstance(found, str) or plain is None:
                return found
            if not found and not chunk.is_typed(name):
                return None
            may_be_category = found in LETTERS and name not in is_text
            if not (stays_text or may_be_category or _CODE.fullmatch(found)):
                with contextlib.suppress(ValueError, RecursionError):
                    return parsed(cell(plain, row))
            return found

        return value

    names = [*chunk.columns, *(() if chunk.around is None else chunk.around.columns)]
    values = {name: value_of(name, column) for name in names if (column := chunk.at(name)) is not None}
    undecoded = {name: chunk.undecoded(name) for name in values}  # Left out, they cost only a function that uses them.
    return lambda row: {name: value(row) for name, value in values.items() if row not in undecoded[name]}


def _pixels(value: Any) -> Any:
    with contextlib.suppress(ValueError):  # A damaged image stays bytes, since the function may not use it.
        if (content := images.encoded(value)) is not None:
            return images.pixels(content)
    return None
