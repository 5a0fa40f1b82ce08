"""Asking a model in which columns it takes a gap, and still gives a finite answer."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.errors import ModelError
from tu_transforms.fitting.extraction import answered
from tu_transforms.model.model import Model
from tu_transforms.records.layout import Binding, Layout
from tu_transforms.records.statistics import image_steps

Imputed = Mapping[str, np.ndarray]
"""For each input that may have a gap, whether each of its values may be one."""

_AT_ONCE = 256
_MOST_TRIED = 10_000  # A wider input is only tried with all its values missing.


def imputed(model: Model) -> Imputed:
    """Try a made-up record with a gap in each place. An image has no gaps, and a lone text would be no record."""
    is_table = len(model.inputs) > 1
    kinds = [spec for spec in model.inputs if "float" in spec.dtype or (is_table and spec.dtype == "string")]
    names = [spec.name for spec in kinds if not (image_steps(spec.shape) or spec.features)]
    if not names:
        return {}
    record = model.made_up(1)
    names = [name for name in names if _places(model, record, name).any()]
    if not names:
        return {}
    try:  # A ReLU may turn NaN into 0, so the gap has to be filled before it reaches any layer.
        model = model.with_layers([layer.name for layer in model.available_layers] or None)
    except ModelError:  # Some layer cannot be looked into.
        return {}
    found = {name: _places(model, record, name) for name in names}
    return {name: places for name, places in found.items() if places.any()}


def _places(model: Model, record: Arrays, name: str) -> np.ndarray:
    size = record[name].size
    if _takes(model, record, name, np.ones((1, size), bool))[0]:
        return np.ones(size, bool)
    if not 1 < size <= _MOST_TRIED:
        return np.zeros(size, bool)
    blocks = (np.eye(min(_AT_ONCE, size - start), size, start, bool) for start in range(0, size, _AT_ONCE))
    return np.concatenate([_takes(model, record, name, block) for block in blocks])


def _takes(model: Model, record: Arrays, name: str, are_gaps: np.ndarray) -> np.ndarray:
    trials = {key: array.repeat(len(are_gaps), axis=0) for key, array in record.items()}
    trials[name][are_gaps.reshape(trials[name].shape)] = "" if trials[name].dtype == object else np.nan
    return answered(model, trials)


def allowing(layout: Layout, found: Imputed, binding: Binding) -> Layout:
    """Return the layout in which the columns at those places may be missing too."""
    names = list(layout.conversion.allow_missing)
    for name, places in found.items():
        columns = binding.get(name, ())
        if len(columns) == len(places):
            names += [column for column, is_imputed in zip(columns, places, strict=True) if is_imputed]
        elif len(columns) == 1:
            names += columns
        if places.all() or layout.conversion.preprocess:
            names.append(name)
    conversion = dataclasses.replace(layout.conversion, allow_missing=tuple(sorted(set(names))))
    return dataclasses.replace(layout, conversion=conversion)
