"""Which columns matter most to a model, where there are more than can be watched."""

from collections.abc import Sequence

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.errors import InputError
from tu_transforms.fitting.extraction import by_shape, select
from tu_transforms.fitting.watching import fields
from tu_transforms.model.model import Model
from tu_transforms.records.layout import Layout

_PRODUCTS = 1e11
_FEWEST_RECORDS, _OWN_RECORDS = 4, 16


class Importance:
    """Measures how far the outputs for some records move when one column takes other values of its own."""

    def __init__(self, model: Model, layout: Layout, inputs: Arrays, records: Sequence[fields.Record]) -> None:
        self._model, self._layout, self._inputs, self._records = model, layout, inputs, records[:_OWN_RECORDS]

    def of(self, columns: dict[str, np.ndarray]) -> dict[str, float]:
        """Take the values of each column by key. One that cannot be set by itself, as a length, comes first."""
        if any(key.startswith(fields.PREFIX) for key in columns):
            usual = self._of_records(self._records)
            return {key: _move(self._with_field(key, values), usual) for key, values in columns.items()}
        affordable = _PRODUCTS / (len(columns) * sum(layer.edges for layer in self._model.available_layers))
        inputs = {name: array[: max(int(affordable), _FEWEST_RECORDS)] for name, array in self._inputs.items()}
        count = len(next(iter(inputs.values())))
        usual = self._outputs(inputs, np.arange(count), count)
        return {key: _move(self._with_value(inputs, key, values), usual) for key, values in columns.items()}

    def _with_field(self, key: str, values: np.ndarray) -> np.ndarray | None:
        if key.split("/")[1] != "value":
            return None
        others = _spread(values, len(self._records)).tolist()
        pairs = zip(self._records, others, strict=True)
        return self._of_records([fields.with_value([record], key, _plain(other))[0] for record, other in pairs])

    def _with_value(self, inputs: Arrays, key: str, values: np.ndarray) -> np.ndarray | None:
        index, part = key.split("/")
        if not part.isdigit():
            return None
        name = self._model.inputs[int(index)].name
        array = inputs[name].copy()
        array.reshape(len(array), -1)[:, int(part)] = _spread(values, len(array))
        return self._outputs(inputs | {name: array}, np.arange(len(array)), len(array))

    def _of_records(self, records: Sequence[fields.Record]) -> np.ndarray:
        return self._outputs(*fields.converted(records, self._model.inputs, self._layout), len(records))

    def _outputs(self, inputs: Arrays, valid: np.ndarray, count: int) -> np.ndarray:
        """Return logits or predictions, and NaN for the records that fail."""
        found = np.full((count, max(self._model.classes, self._model.output_width)), np.nan)
        for rows in by_shape(inputs, valid):
            try:
                forward = self._model.forward(select(inputs, rows))
            except InputError:
                continue
            centred = forward.logits - forward.logits.mean(axis=1, keepdims=True)
            found[rows] = centred if forward.prediction is None else forward.prediction
        return found


def _spread(values: np.ndarray, count: int) -> np.ndarray:
    """Return values from all over a column. Both its ends are among them, so that a rare flag is tried too."""
    if values.dtype == object:
        return values[::-1][np.arange(count) % len(values)]
    ordered = np.sort(values[~np.isnan(values)] if not np.isnan(values).all() else values)
    return ordered[np.linspace(0, len(ordered) - 1, count).round().astype(int)]


def _plain(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _move(after: np.ndarray | None, before: np.ndarray) -> float:
    return np.inf if after is None else float(np.nan_to_num(np.abs(after - before)).mean())
