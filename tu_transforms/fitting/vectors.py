"""Records that hold their own vectors: the settings that suit them, their width, and what is watched of them."""

import collections
import copy
import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np

from tu_transforms.detectors.measures.directions import lengths
from tu_transforms.errors import InputError, SettingsError
from tu_transforms.model.head import WIDTHS
from tu_transforms.model.model import Model
from tu_transforms.records.batch import Batch
from tu_transforms.records.cell_text import numbers
from tu_transforms.records.chunk import Chunk, Fault, Faults, cell
from tu_transforms.records.layout import Binding, Layout, listing
from tu_transforms.records.spec import InputSpec
from tu_transforms.settings import EMBEDDING, BuildSettings

Widths = collections.Counter[int]
"""How many of some records have a vector of each width."""

_FOR_MODELS = ["signature", "model_output", "layers", "preprocess", "features", "decision_threshold"]
_FOR_MODELS += ["allow_missing", "categorical", "resize", "image_scale"]
_CHUNKS = 8
_RECORDS = 200
_NEARLY_UNIT = 0.01


def check(settings: BuildSettings) -> None:
    """Require either a model or a vector column, and with the column none of the settings of a model."""
    if settings.model is None and not settings.vector_column:
        raise SettingsError("There is nothing to monitor. Give `model`, or `vector_column` if records hold vectors.")
    if not settings.vector_column:
        return
    if settings.model is not None:
        raise SettingsError("`vector_column` stands in for `model`. Give only one of them.")
    given = [name for name in _FOR_MODELS if getattr(settings, name)]
    if given or settings.task not in (None, EMBEDDING):
        raise SettingsError(f"`{[*given, 'task'][0]}` is for a model, and `vector_column` has none. Leave it out.")


def widths_in(chunks: Iterable[Chunk], name: str, layout: Layout) -> Widths:
    """Count the widths of the first vectors. The only column of an array's file may have any name."""
    found = Widths()
    for chunk in itertools.islice(chunks, _CHUNKS):
        column = layout.view(chunk).numbers(name)
        if column is None and chunk.has_schema:
            if len(chunk.columns) != 1:
                raise InputError(
                    f"{chunk.source} has no column {name!r}. It has {listing(chunk.columns)}. Check `vector_column`."
                )
            column = chunk.numbers(next(iter(chunk.columns)))
        if column is not None:
            arrays = (numbers(cell(column, row)) for row in range(0, len(chunk), len(chunk) // _RECORDS + 1))
            found.update(array.size for array in arrays if array is not None and array.size == max((0, *array.shape)))
        del found[0]
        if found.total() >= _RECORDS // 2:
            break
    return found


def commonest(widths: Widths, name: str) -> int:
    """Return the width of the reference's vectors. A record of any other is invalid."""
    if not widths:
        raise InputError(f"None of the first records has a flat list of numbers in {name!r}. Check `vector_column`.")
    width = max(sorted(widths), key=widths.__getitem__)
    if width not in WIDTHS:
        raise InputError(
            f"The vectors in {name!r} have a width of {width:,}. "
            f"Give `vector_column` a column of lists of {WIDTHS[0]} to {WIDTHS[-1]:,} numbers."
        )
    return width


def watched_inputs(model: Model) -> tuple[InputSpec, ...]:
    """Return the inputs whose values are columns. A coordinate means nothing, so of a vector that is its length."""
    return (InputSpec(f"{model.inputs[0].name} length", "float32", ()),) if model.is_stand_in else model.inputs


def watched_model(model: Model, binding: Binding) -> tuple[Model, Binding]:
    """Return the model and the binding that columns are chosen by."""
    if not model.is_stand_in:
        return model, binding
    seen = copy.copy(model)
    seen.inputs = watched_inputs(model)
    return seen, {spec.name: (spec.name,) for spec in seen.inputs}


def watched_batch(batch: Batch, model: Model) -> Batch:
    """Return a batch with the `watched_inputs`. A length that is 1 but for the vector's precision counts as 1."""
    if not model.is_stand_in:
        return batch
    name = watched_inputs(model)[0].name
    with np.errstate(all="ignore"):  # The rows of invalid records may hold anything.
        found = lengths(batch.inputs[model.inputs[0].name]).astype(np.float32)
        found[np.abs(found - 1) < _NEARLY_UNIT] = 1
    return dataclasses.replace(batch, inputs={name: found}, binding={name: (name,)})


def reworded(faults: Faults, model: Model) -> Faults:
    """Return faults that speak of no model where there is none."""
    if not model.is_stand_in:
        return faults
    too_large = Fault("value", f"{model.inputs[0].name}: a number is too large")
    return {row: too_large if fault.cause == "model" else fault for row, fault in faults.items()}
