"""What a model does, where its file does not say: its labels show it, or else the way that its outputs move."""

import itertools
from collections.abc import Iterable

import numpy as np
from scipy import special

from tu_transforms.detectors.features import Arrays
from tu_transforms.errors import SettingsError
from tu_transforms.model.model import Model
from tu_transforms.records.cell_text import is_gap, numbers
from tu_transforms.records.chunk import Chunk, cell
from tu_transforms.records.layout import Layout
from tu_transforms.settings import CLASSIFICATION, MULTILABEL, REGRESSION, LabelSettings

Labels = set[tuple[float, ...] | str]
"""Distinct labels: each a text, or its numbers."""

_CHUNKS = 8
_MOST_LABELS = 200
_SHARED_MOVE = 0.1, 0.4  # With k classes, the first and a k-th of the second. Unrelated outputs share 1/k.


def is_open(model: Model) -> bool:
    """Say whether the outputs could as well be quantities or independent labels as classes."""
    could_be_other = model.head.kind == "logits" or model.output_width == 1
    return could_be_other and not model.is_task_stated and model.decision_threshold is None


def labels_in(chunks: Iterable[Chunk], layout: Layout) -> Labels:
    """Return labels of the first records. A nested field counts only if the user named it."""
    name, found = layout.label_column, Labels()
    for chunk in itertools.islice(chunks, _CHUNKS):
        view = layout.view(chunk)
        if view.find(name, nested=name != LabelSettings.label_column) is None or (column := view.numbers(name)) is None:
            continue
        for value in (cell(column, row) for row in range(len(chunk))):
            if (array := numbers(value)) is None and not is_gap(value):
                found.add(str(value))
            elif array is not None and array.size and np.isfinite(array).all():
                found.add(tuple(array.astype(float).ravel().tolist()))
            if len(found) > _MOST_LABELS:
                return found
    return found


def merged(parts: Iterable[Labels]) -> Labels:
    return set(sorted(Labels().union(*parts), key=repr)[: _MOST_LABELS + 1])


def shown_by(labels: Labels, model: Model) -> str | None:
    """Return the task that labels show. Without one, a lone unit of any size is refused, as nothing more can tell."""
    if not is_open(model):
        return None
    rows = [label for label in labels if not isinstance(label, str)]
    if 2 * len(rows) < len(labels):
        found = CLASSIFICATION if len(labels) <= 2 * model.classes else None
    elif not rows:
        found = None
    elif model.output_width == 1:
        found = _of_one_unit({row[0] for row in rows}, model)
    else:
        found = _of_several_units(rows, model.output_width)
    if found is None and model.output_width == 1 and model.head.kind == "logits":
        raise _unclear("the logit of a class or a quantity", "`task=classification` or `task=regression`")
    return found


def _of_one_unit(values: set[float], model: Model) -> str | None:
    if len(values) <= 2:
        return CLASSIFICATION if all(value.is_integer() for value in values) else REGRESSION
    if len(values) == 3 and {0, 1} < values:  # The third may stand for no label.
        return None
    return REGRESSION if model.head.kind == "logits" or 0 <= min(values) <= max(values) <= 1 else None


def _of_several_units(rows: list[tuple[float, ...]], units: int) -> str | None:
    values = np.concatenate(rows)
    are_whole = not (values % 1).any()
    if len(values) == len(rows):
        if not are_whole:
            return REGRESSION
        return CLASSIFICATION if len(rows) <= units + 1 else None
    if any(len(row) != units for row in rows):
        return MULTILABEL if are_whole and 0 <= values.min() <= values.max() < units else None
    if values.min() >= 0 and np.allclose([total for total in map(sum, rows) if total], 1, atol=0.01):
        return CLASSIFICATION
    return MULTILABEL if np.isin(values, (0, 1)).all() else REGRESSION


def common_level(logits: np.ndarray) -> np.ndarray:
    """Return each record's mean logit. Logarithms of probabilities have no level of their own."""
    return np.where(np.abs(special.logsumexp(logits, axis=1)) < 1e-3, 0, logits.mean(axis=1))


def require_rivals(calibration: Arrays, model: Model) -> None:
    """Refuse to take outputs for exclusive classes unless one rises as the others fall, as training has them do."""
    if not is_open(model) or model.output_width == 1:
        return
    limit = _SHARED_MOVE[0] + _SHARED_MOVE[1] / model.classes
    if calibration["level"].var(dtype=float) > limit * calibration["answers"].var(axis=0, dtype=float).mean():
        choices = "`task=classification`, `task=multilabel` or `task=regression` (or `task=embedding` for an encoder)"
        raise _unclear("exclusive classes, independent labels or quantities", choices)


def _unclear(meanings: str, choices: str) -> SettingsError:
    return SettingsError(
        f"Neither the model nor any labels show whether its output is {meanings}. "
        f"Give {choices}, or name the true values with `label_column`."
    )
