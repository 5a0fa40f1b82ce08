"""The answers that a server gave, held against the model's own.

An answer may be a class, a probability, or the model's whole output. It agrees if it does so in any of those readings.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from tu_transforms.detectors.features import Arrays
from tu_transforms.errors import InputError
from tu_transforms.model.model import Model
from tu_transforms.records.cell_text import is_gap, numbers
from tu_transforms.records.chunk import Column, take
from tu_transforms.records.labels import NO_LABEL, are_words, to_labels
from tu_transforms.records.layout import View, listing
from tu_transforms.settings import CLASSIFICATION, EMBEDDING, MULTILABEL

_LOGIT_ERROR = 0.05  # Arithmetic in 16 bits moves a logit by up to about so much.
_HALF_ERROR = 2**-8  # And it rounds a probability by so large a part.
_LEAST_ERROR = 1e-4
_VALUE_ERROR = 0.01  # Of the standard deviation of a regression's predictions.
_FLOAT32_ERROR = 1e-5
_PLACES = range(6, -1, -1)
_QUOTED = 60
_LABEL_NAME = re.compile("class|label|predict", re.IGNORECASE)
_OUTPUT_NAMES = [re.compile("prob|logit", re.IGNORECASE), _LABEL_NAME, re.compile("score|output", re.IGNORECASE)]


def column_of(view: View, name: str | None) -> Column | None:
    """Return the served answers: those in the named column, or else those that a request log has."""
    chunk = view.chunk
    if name is None:
        return chunk.served
    column = view.numbers(name)
    if column is None and chunk.served is None and chunk.has_schema:
        chunk.require_single(name)
        raise InputError(
            f"{chunk.source} has no column {name!r}, but {listing(chunk.columns)}. Check `prediction_column`."
        )
    return next(found for found in (column, chunk.served, pa.nulls(len(chunk))) if found is not None)


@dataclass(frozen=True)
class Comparison:
    """Compares answers with one model's. `spread` is the standard deviation of a regression's usual predictions."""

    model: Model
    spread: Any = 0.0

    def __call__(self, column: Column, measures: Arrays, *, is_named: bool) -> Arrays:
        """Return the measure `served`, which says whether an answer was compared and whether it differs, and `quote`.

        A request log may hold answers in a form that says nothing about the model. In a column that `is_named`, such
        answers differ.
        """
        answers = take(column, measures["row"])
        answers = answers if isinstance(answers, list) else answers.tolist()
        cells = self._cells(answers, _OUTPUT_NAMES)
        found = [None if is_gap(cell) else cell if isinstance(cell, float | int) else numbers(cell) for cell in cells]
        scalars = _stacked(found, 1)
        vectors = _stacked(found, self.model.classes if self._has_classes else self.model.output_width)
        is_read = ~np.isnan(vectors).any(axis=1)
        if self.model.task == CLASSIFICATION:
            classes = to_labels(cells, self.model.classes, self.model.class_names)
            is_read |= (classes >= 0) | ((scalars[:, 0] >= 0) & (scalars[:, 0] <= 1))
            is_read |= ~np.isnan(scalars[:, 0]) & self._gives_one_logit
            are_floats = np.fromiter(map(_is_float, cells, found), bool)
            agrees = self._as_class(classes, measures) | self._as_probability(scalars, are_floats, measures)
            agrees |= self._as_probabilities(vectors, measures)
            has_answer = classes != NO_LABEL
            for row, label in self._wrong_labels(answers, measures):
                agrees[row] = False
                cells[row] = label
        else:
            agrees = (self._as_probabilities if self._has_classes else self._as_values)(vectors, measures)
            has_answer = np.array([not is_gap(cell) and cell == cell for cell in cells], bool)
        compared = has_answer & (is_read | is_named)
        if not is_named and not compared.any():
            return {}
        differs = compared & ~agrees
        quotes = np.full(len(cells), "", object)
        for row in np.flatnonzero(differs).tolist():
            quotes[row] = f"{_short(cells[row])} where the model gives {self._own(measures, row)}"
        return {"served": np.column_stack([compared, differs]), "quote": quotes}

    @property
    def _has_classes(self) -> bool:
        return self.model.task in (CLASSIFICATION, MULTILABEL)

    @property
    def _gives_one_logit(self) -> bool:
        return self.model.head.kind == "logits" and self.model.output_width == 1

    def _cells(self, answers: list[Any], patterns: Sequence[re.Pattern[str]]) -> list[Any]:
        return [one if isinstance(one, float | int | str) else self._unwrapped(one, patterns) for one in answers]

    def _wrong_labels(self, answers: list[Any], measures: Arrays) -> list[tuple[int, Any]]:
        """Return the answers whose label is wrong, whatever their probabilities. It may be the likeliest class."""
        if not any(isinstance(answer, Mapping) for answer in answers):
            return []
        cells = self._cells(answers, [_LABEL_NAME])
        classes = to_labels(cells, self.model.classes, self.model.class_names)
        is_right = self._as_class(classes, measures) | (classes == self._probabilities(measures).argmax(axis=1))
        rows = np.flatnonzero((classes >= 0) & ~is_right).tolist()
        return [(row, cells[row]) for row in rows if isinstance(cells[row], int | str)]

    def _unwrapped(self, answer: Any, patterns: Sequence[re.Pattern[str]] = ()) -> Any:
        """Return the one value or list in an answer: that of the first output whose name fits the patterns."""
        if isinstance(answer, np.ndarray):
            answer = answer.tolist()
        while isinstance(answer, list | tuple) and len(answer) == 1:
            answer = answer[0]
        if not isinstance(answer, Mapping):
            return answer
        outputs = {str(name): value for name, value in answer.items() if value is not None}
        names = self.model.class_names or list(map(str, range(self.model.classes)))
        if outputs.keys() == set(names):
            return [outputs[name] for name in names]
        chosen = [name for pattern in patterns for name in outputs if pattern.search(name)]
        if not chosen and (len(outputs) == 1 or self.model.head.name in outputs):
            chosen = [self.model.head.name] if self.model.head.name in outputs else list(outputs)
        return self._unwrapped(outputs[chosen[0]], patterns) if chosen else list(outputs)

    def _probabilities(self, measures: Arrays) -> np.ndarray:
        logits = measures["decision"].astype(np.float64)
        if self.model.task == MULTILABEL:
            return np.asarray(special.expit(logits))
        if threshold := self.model.decision_threshold:
            logits[:, 1] += special.logit(threshold)
        return np.asarray(special.softmax(logits, axis=1))

    def _as_class(self, classes: np.ndarray, measures: Arrays) -> np.ndarray:
        """Of two classes that are nearly tied, rounding may choose either."""
        logits = measures["decision"]
        own = logits[np.arange(len(classes)), np.maximum(classes, 0)]
        return np.asarray((classes >= 0) & (own >= logits.max(axis=1) - _LOGIT_ERROR))

    def _as_probability(self, values: np.ndarray, are_floats: np.ndarray, measures: Arrays) -> np.ndarray:
        """One number is the probability of the predicted class, or of the second of two. A 1 may also be a class."""
        probabilities = self._probabilities(measures)
        confidence = probabilities[np.arange(len(values)), measures["predicted_class"], None]
        is_whole = values[:, 0] == np.round(values[:, 0])
        may_be_rounded = are_floats & (not is_whole.all() or (values == 1).all())
        agrees = _near(values, confidence, most=np.where(is_whole[:, None], 0.005, 0.05))
        if self.model.classes == 2:
            agrees |= _near(values, probabilities[:, 1:], most=0.05)
        if self.model.classes == 2 and are_words(self.model.class_names):  # Such as `fraud`, which sorts before `ok`.
            agrees |= _near(values, probabilities[:, :1], most=0.05)
        if self._gives_one_logit:
            agrees |= np.abs(values - measures["outputs"])[:, 0] <= 2 * _LOGIT_ERROR
        return np.asarray(agrees & (~is_whole | may_be_rounded))

    def _as_probabilities(self, values: np.ndarray, measures: Arrays) -> np.ndarray:
        probabilities = self._probabilities(measures)
        are_logits = ((values < 0) | (values > 1)).any(axis=1)
        if self.model.task == MULTILABEL:
            normalised = special.expit(values)
        else:
            are_logits |= np.abs(values.sum(axis=1) - 1) > 0.02
            normalised = special.softmax(values, axis=1)
        return np.asarray(_near(values, probabilities) | (are_logits & _near(normalised, probabilities, most=0)))

    def _as_values(self, values: np.ndarray, measures: Arrays) -> np.ndarray:
        own = measures["outputs"].astype(np.float64)
        spread = self.spread
        if self.model.task == EMBEDDING:
            spread = 5 * np.sqrt((own**2).mean(axis=1, keepdims=True))
        allowed = np.minimum(_rounding(values), spread / 2) + _VALUE_ERROR * spread + _FLOAT32_ERROR * np.abs(own)
        return np.asarray((np.abs(values - own) <= allowed).all(axis=1))

    def _own(self, measures: Arrays, row: int) -> str:
        if self.model.task != CLASSIFICATION:
            return _short(self._unwrapped(measures.get("prediction", measures["outputs"])[row]))
        label = int(measures["predicted_class"][row])
        name = self.model.class_names[label] if self.model.class_names else label
        return f"class {name!r} with a probability of {measures['confidence'][row]:.3g}"


def _is_float(cell: Any, found: Any) -> bool:
    """A text counts as the number that it spells."""
    return isinstance(cell, float) or (isinstance(cell, str) and found is not None and found.dtype.kind == "f")


def _stacked(found: list[Any], width: int) -> np.ndarray:
    """Return the answers that have so many numbers, and NaN for the others."""
    values = np.full((len(found), width), np.nan)
    rows = [row for row, one in enumerate(found) if one is not None and getattr(one, "size", 1) == width]
    if rows:
        values[rows] = np.array([np.ravel(found[row]) for row in rows], np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _near(values: np.ndarray, probabilities: np.ndarray, most: Any = 0.5) -> np.ndarray:
    """Say which rows are equal but for arithmetic, and for a rounding that may have moved them by up to `most`."""
    arithmetic = _LOGIT_ERROR * probabilities * (1 - probabilities) + _HALF_ERROR * probabilities + _LEAST_ERROR
    return np.asarray((np.abs(values - probabilities) <= np.minimum(_rounding(values), most) + arithmetic).all(axis=1))


def _rounding(values: np.ndarray) -> np.ndarray:
    """Return half a unit of the last decimal place that each row is written with."""
    halves = np.zeros((len(values), 1))
    for places in _PLACES:
        is_round = np.abs(values - np.round(values, places)) <= 1e-7 * np.abs(values)
        halves[is_round.all(axis=1)] = 0.5 * 10.0**-places
    return halves


def _short(answer: Any) -> str:
    if isinstance(answer, list | tuple):
        first = ", ".join("..." if isinstance(one, list | tuple) else _short(one) for one in answer[:4])
        return f"[{first}{', ...' * (len(answer) > 4)}]"
    return f"{answer:.4g}" if isinstance(answer, float) else repr(answer)[:_QUOTED]
