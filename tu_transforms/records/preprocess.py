"""The user's own function from a record to the model's inputs."""

import functools
import hashlib
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tu_transforms.errors import SettingsError
from tu_transforms.records.chunk import Chunk, Column, Fault, Faults, row_columns
from tu_transforms.records.spec import InputSpec

_ONE_AT_A_TIME = threading.Lock()  # Nothing asks the function to be safe for threads.


@functools.cache
def load(name: str) -> Callable[[dict[str, Any]], Any]:
    """Return the function that `MODULE:FUNCTION` names, looking in the working folder last."""
    module, _, function = name.partition(":")
    if not module or not function:
        raise SettingsError(f"`preprocess` is {name!r}. Write MODULE:FUNCTION, such as features:prepare.")
    sys.path.append(folder := os.getcwd())
    try:
        found = getattr(importlib.import_module(module), function)
    except Exception as error:  # Importing runs the user's code.
        raise SettingsError(f"Cannot load `preprocess` {name}: {error!r}. Check the name and PYTHONPATH.") from None
    finally:
        del sys.path[max(place for place, entry in enumerate(sys.path) if entry == folder)]
    if not callable(found):
        raise SettingsError(f"`preprocess` {name} is not a function.")
    return found


def digest(name: str) -> str:
    """Return a hash of the function's own source, white space aside; of its name where it has none."""
    try:
        source = inspect.getsource(load(name))
    except (OSError, TypeError):
        source = name
    return hashlib.sha256("".join(source.split()).encode()).hexdigest()


def apply(
    name: str, record_at: Callable[[int], dict[str, Any]], chunk: Chunk, specs: Sequence[InputSpec]
) -> tuple[dict[str, Column], Faults]:
    """Return a column for each input, and the faults of the records that the function failed on."""
    function, faults = load(name), {}
    rows: list[Mapping[str, Any]] = [{}] * len(chunk)
    for row in (row for row in range(len(chunk)) if row not in chunk.faults):
        try:
            record = record_at(row)
            with _ONE_AT_A_TIME:
                result = function(record)
        except Exception as error:  # One record must not stop a stream, whatever the user's code raises.
            faults[row] = Fault("value", f"{name} failed: {repr(error)[:200]}")
        else:
            rows[row] = result if isinstance(result, Mapping) else {specs[0].name: result}
    return {spec.name: [None] * len(chunk) for spec in specs} | row_columns(rows), faults
