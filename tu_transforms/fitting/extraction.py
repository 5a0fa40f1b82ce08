"""Running the model on a batch, so that a record that breaks it costs that record alone."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from tu_transforms.detectors.features import Features, groups
from tu_transforms.drift.cells import MAX_COLUMNS
from tu_transforms.errors import InputError
from tu_transforms.model.forward import Forward
from tu_transforms.model.model import Model
from tu_transforms.records.chunk import Fault, Faults
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.statistics import image_steps
from tu_transforms.settings import EMBEDDING
from tu_transforms.topology.jit import jit

_DIAGRAM_VALUES = 2_500_000  # In one run of rows. More would spill from the processor's caches.
_LARGEST = np.float32(1e30)  # Past this, an activation times a weight may overflow.
_MOST_INPUTS = 3
_DEEP_WIDTH = 200


def extract(
    model: Model, inputs: Mapping[str, np.ndarray], rows: np.ndarray, faults: Faults
) -> Iterator[tuple[np.ndarray, Features]]:
    """Yield runs of `rows`, each with what the model shows of it. Rows that it fails on are added to `faults`."""
    diagram_size = sum(layer.size for layer in (model.available_layers if model.kept_entries else model.layers))
    step = max(1, _DIAGRAM_VALUES // (diagram_size or model.output_width))
    for alike in by_shape(inputs, rows):
        runs = [alike] if len(alike) <= step else np.array_split(alike, math.ceil(len(alike) / step))
        for run in runs:
            yield from _extract(model, inputs, run, faults)


def select(inputs: Mapping[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return rows of one shape as the arrays that the model takes."""
    chosen = {name: array[rows] for name, array in inputs.items()}
    return {name: np.stack(list(array)) if _is_ragged(array) else array for name, array in chosen.items()}


def answered(model: Model, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """Say of each record whether the model takes it, and stays finite."""
    count = len(next(iter(inputs.values())))
    try:
        return ~np.isin(np.arange(count), _not_finite(model.forward(inputs)))
    except InputError:
        if count == 1:
            return np.zeros(1, bool)
        return np.concatenate([answered(model, select(inputs, half)) for half in np.array_split(np.arange(count), 2)])


def _extract(
    model: Model, inputs: Mapping[str, np.ndarray], rows: np.ndarray, faults: Faults
) -> Iterator[tuple[np.ndarray, Features]]:
    try:
        forward = model.forward(select(inputs, rows))
    except InputError as error:
        if len(rows) == 1:
            faults[int(rows[0])] = Fault("model", str(error))
        else:
            for half in np.array_split(rows, 2):
                yield from _extract(model, inputs, half, faults)
        return
    keep: slice | np.ndarray = slice(None)
    if len(broken := _not_finite(forward)):
        faults.update(dict.fromkeys(rows[broken].tolist(), Fault("model", "the model's activations are not finite")))
        keep = np.delete(np.arange(len(rows)), broken)
    if len(broken) < len(rows):
        yield rows[keep], _features(model, forward, keep)


def _features(model: Model, forward: Forward, rows: slice | np.ndarray) -> Features:
    activations = {name: values[rows] for name, values in forward.activations.items()}
    seen = _seen(model, forward)
    return Features(
        classes=forward.predicted_class[rows],
        confidence=forward.confidence[rows],
        logits=forward.logits[rows],
        diagrams=model.diagrams_of(activations),
        embedding=forward.embedding[rows],
        inner=None if forward.inner is None else forward.inner[rows],
        prediction=None if forward.prediction is None else forward.prediction[rows],
        planar=model.planar_diagrams_of(activations),
        outputs=forward.outputs[rows],
        seen=None if seen is None else seen[rows],
        is_encoded=model.task == EMBEDDING,
    )


def _seen(model: Model, forward: Forward) -> np.ndarray | None:
    """Return what a model sees of records before it has reduced them to its answer, unless it takes a table."""
    if model.task == EMBEDDING or len(model.inputs) > _MOST_INPUTS or not any(map(_is_whole, model.inputs)):
        return None
    if forward.inner is not None and forward.inner.shape[1] >= _DEEP_WIDTH:
        return forward.inner
    return next((values for values in forward.activations.values() if values.ndim == 2), forward.embedding)


def _is_whole(spec: InputSpec) -> bool:
    size = math.prod(length or math.inf for length in spec.shape)
    return size > MAX_COLUMNS or bool(image_steps(spec.shape)) or (spec.dtype == "string" and not spec.features)


def _not_finite(forward: Forward) -> np.ndarray:
    broken = np.zeros(len(forward.logits), bool)
    optional = (part for part in (forward.inner, forward.prediction) if part is not None)
    for values in (forward.probabilities, forward.embedding, *optional, *forward.activations.values()):
        _mark_too_large(np.ascontiguousarray(values).reshape(len(values), -1), broken)
    return broken.nonzero()[0]


@jit
def _mark_too_large(values: np.ndarray, broken: np.ndarray) -> None:
    for record in range(len(values)):
        row, fits = values[record], True
        for k in range(len(row)):
            fits &= abs(row[k]) < _LARGEST
        broken[record] |= not fits


def _is_ragged(array: np.ndarray) -> bool:
    return array.dtype == object and array.ndim == 1 and isinstance(array[0], np.ndarray)


def by_shape(inputs: Mapping[str, np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    if not len(rows):
        return []
    ragged = [array for array in inputs.values() if _is_ragged(array)]
    if not ragged:
        return [rows]
    shapes = np.array([hash(tuple(array[row].shape for array in ragged)) for row in rows])
    return [rows[members] for _, members in groups(shapes)]
