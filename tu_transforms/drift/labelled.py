"""What late labels show of some windows, and whether they are a fair sample of those windows' records."""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tu_transforms.drift.estimate import LARGE_PART, NORMAL_90, fall_that_matters
from tu_transforms.drift.window_tests import rise

TRAITS = ("flagged", "level", "class", "class_square")
"""What labels may have been chosen by. The level is the confidence, or a regression's prediction."""
OF_RECORDS = ("records", "predicted", *TRAITS, *(f"squared_{name}" for name in TRAITS))
OF_LABELS = (
    *("labelled", "loss", "squared_loss", "called", "positive", "hit", "label", "squared_label"),
    *(f"labelled_{name}" for name in TRAITS),
)
"""A loss is 1 for a wrong class, or an absolute error. `predicted`, `called`, `positive` and `hit` count class 1."""
_OF_ESTIMATES = ("estimated", "estimate", "usual", "doubt", "usual_precision", "usual_recall")
_PLACES = {name: place for place, name in enumerate((*OF_RECORDS, *OF_LABELS, *_OF_ESTIMATES))}

OF_FIRST = " of class 0"
"""This ends the name of a precision or a recall that is not of class 1."""

MOST_WINDOWS = 1500
_WIDER = 5000
_NEARLY_ALL = 0.98
_SURE, _LEAST_BIAS = 3, 0.1  # In standard errors, and in standard deviations of one record.
_UNSURE = 2  # Errors have a low confidence, so less is needed to suspect a sample of that.
_RARE = 0.15  # Accuracy hides what happens to a class with a smaller share.


class Task(NamedTuple):
    """What a model predicts: one of so many classes or, if there is one class, so many quantities."""

    classes: int
    names: tuple[str, ...] = ()
    outputs: int = 1
    calibrated: int = 0
    """How many labelled records the usual figures rest on."""

    @property
    def is_regression(self) -> bool:
        return self.classes == 1

    @property
    def figure(self) -> str:
        return "mae" if self.is_regression else "accuracy"


class Figure(NamedTuple):
    """The accuracy, precision, recall or `mae` of so many records."""

    name: str
    value: float
    records: float
    deviation: float = 0
    """That of one record's absolute error."""

    def fall(self, usual: "Figure") -> float:
        return self.value - usual.value if self.name == "mae" else usual.value - self.value

    def size(self, usual: "Figure") -> float:
        """Return the fall in units of the least one that matters."""
        least = fall_that_matters(usual.value) if self.name == "accuracy" else LARGE_PART * usual.value
        return self.fall(usual) / max(least, 1e-12)

    def p_value(self, usual: "Figure") -> float:
        """Return the chance of so large a fall if nothing has changed."""
        if self.name != "mae":
            return float(rise((1 - self.value) * self.records, self.records, 1 - usual.value, usual.records).p_value)
        variance = self.deviation**2 / self.records + (usual.deviation or usual.value) ** 2 / usual.records
        return float(special.stdtr(max(self.records - 1, 1), -self.fall(usual) / math.sqrt(variance + 1e-300)))


def with_estimate(sums: np.ndarray, estimate: Mapping[str, Any] | None, count: int) -> np.ndarray:
    """Return a window's sums of records and labels, with its estimate counted once for each label."""
    expected = np.zeros(len(_OF_ESTIMATES))
    if estimate:
        is_regression = "mae" in estimate
        now = estimate["mae" if is_regression else "accuracy"]
        margin = max(estimate["high"] - now, now - estimate["low"])
        chance = (now**2 if is_regression else now * (1 - now)) / max(count, 1)
        doubt = math.sqrt(max((margin / NORMAL_90) ** 2 - chance, 0))
        values = np.array([estimate.get("without_labels", now), estimate["usual"]])
        of_positives = [estimate.get(name) or 0 for name in ("usual_precision", "usual_recall")]
        expected = np.array([1, *(values if is_regression else 1 - values), doubt, *of_positives])
    return np.append(sums, sums[_PLACES["labelled"]] * expected)


@dataclass(frozen=True, eq=False)
class Pool:
    """The sums of the windows from `first` to `last`."""

    task: Task
    first: int
    last: int
    sums: np.ndarray
    wider: "Pool | None" = None
    """One that reaches further back, and so shows better how labels are chosen."""

    def __getitem__(self, name: str) -> float:
        return float(self.sums[_PLACES[name]])

    def expected(self, name: str) -> float | None:
        """Return the estimated or the `usual` loss, or the `doubt` that the estimate has beyond chance."""
        return self[name] / self["estimated"] if self["estimated"] >= 1 else None

    @cached_property
    def is_fair(self) -> bool:
        """Whether nothing shows that the labelled records were chosen by what the model said, or by their outcome."""
        labelled, records = self["labelled"], self["records"]
        if labelled >= records:
            return True
        if not self.task.is_regression and self._is_chosen_by_outcome():
            return False
        if self.wider and labelled < _NEARLY_ALL * records and not self.wider.is_fair:
            return False
        is_suspect = self.wider is not None and not self.task.is_regression  # The widest pool speaks for long.
        for name in TRAITS:
            mean = self[name] / records
            deviation = math.sqrt(max(self[f"squared_{name}"] / records - mean**2, 0))
            bias = self[f"labelled_{name}"] / labelled - mean
            errors = _UNSURE if is_suspect and name == "level" and bias < 0 else _SURE
            allowed = max(errors * math.sqrt(1 / labelled - 1 / records), _LEAST_BIAS) * deviation
            one_record = 0 if name == "level" else 1 / labelled  # A rare flag or class is far from normal.
            if abs(bias) > allowed + one_record + 1e-6 * abs(mean):
                return False
        return True

    def measured(self) -> dict[str, float | None]:
        """Return the figures of the labelled records themselves."""
        found = {self.task.figure: None} | dict.fromkeys(("precision", "recall") * (self.task.classes == 2))
        return found | {name: figure.value for name, figure in self._figures(is_fair=True).items() if name in found}

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """The figures of all records. After an unfair sample they are the best case: the others are all right."""
        return self._figures(is_fair=self.is_fair)

    def usual(self) -> dict[str, Figure]:
        """Return the figures of the calibration records, if those had labels."""
        loss = self.expected("usual")
        size = self.task.calibrated
        if loss is None or not size:
            return {}
        if self.task.is_regression:
            return {"mae": Figure("mae", loss, size)}
        found = {"accuracy": Figure("accuracy", 1 - loss, size)}
        precision, recall = self.expected("usual_precision"), self.expected("usual_recall")
        if loss and precision and recall and (errors := 1 - recall + recall * (1 - precision) / precision):
            positives = size * loss / errors
            called = positives * recall / precision
            found |= _of_classes(size, called, called * (1 - precision), positives * (1 - recall))
        return found

    def _figures(self, *, is_fair: bool) -> dict[str, Figure]:
        count = self["labelled" if is_fair else "records"]
        if not self["labelled"]:
            return {}
        loss = self["loss"] / count
        if self.task.is_regression:
            return {"mae": Figure("mae", loss, count, math.sqrt(max(self["squared_loss"] / count - loss**2, 0)))}
        found = {"accuracy": Figure("accuracy", (count - self["loss"]) / count, count)}
        if self.task.classes == 2:
            called = self["called" if is_fair else "predicted"]
            found |= _of_classes(count, called, self["called"] - self["hit"], self["positive"] - self["hit"])
        return found

    def _is_chosen_by_outcome(self) -> bool:
        """Say whether the labels are of one true class alone, or of no more than the usual errors."""
        labelled = self["labelled"]
        if self["squared_label"] * labelled == self["label"] ** 2:
            return True
        usual = self.expected("usual") or 1 - self["level"] / self["records"]
        return self["loss"] > _NEARLY_ALL * labelled and labelled < 2 * usual * self["records"]


def _of_classes(count: float, called: float, false_calls: float, misses: float) -> dict[str, Figure]:
    """Return the precision and the recall of both classes, from the calls of class 1 and the two kinds of error."""
    hits = {"": called - false_calls, OF_FIRST: count - called - misses}
    errors = {"precision": (false_calls, misses), "recall": (misses, false_calls)}
    found = {}
    for name, wrong in errors.items():
        for (suffix, right), others in zip(hits.items(), wrong, strict=True):
            if right + others > 0:
                found[name + suffix] = Figure(name + suffix, max(right, 0) / (right + others), right + others)
    return found


def watched(usual: Mapping[str, Figure]) -> list[Figure]:
    """Return the usual figures that raise an alarm. Precision and recall do so only for a rare class."""
    names = ["accuracy", "mae"]
    for suffix in ("", OF_FIRST):
        recall = usual.get(f"recall{suffix}")
        if recall and recall.records < _RARE * usual["accuracy"].records:
            names += [f"precision{suffix}", recall.name]
    return [usual[name] for name in names if name in usual]


class History:
    """The latest windows of one segment, with their running totals."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._windows: list[int] = []
        self._totals = [np.zeros(len(_PLACES))]

    def add(self, window: int, sums: np.ndarray) -> None:
        if len(self._windows) >= 2 * MOST_WINDOWS:
            del self._windows[:MOST_WINDOWS], self._totals[:MOST_WINDOWS]
        self._windows.append(window)
        self._totals.append(self._totals[-1] + sums)

    def pool(self, labels: int, after: float = -math.inf) -> Pool:
        """Return the fewest last windows that have so many labels, or else all the labelled ones after a window."""
        return self._pool(labels, after, self._pool(_WIDER, -math.inf, None))

    def _pool(self, labels: int, after: float, wider: Pool | None) -> Pool:
        count = len(self._windows)
        earliest = min(max(count - MOST_WINDOWS, bisect.bisect_right(self._windows, after)), count - 1)
        before = max(_labelled(self._totals[-1]) - labels, _labelled(self._totals[earliest]))
        first = min(bisect.bisect_right(self._totals, before, key=_labelled), count) - 1
        return Pool(self._task, self._windows[first], self._windows[-1], self._totals[-1] - self._totals[first], wider)


def _labelled(sums: np.ndarray) -> float:
    return float(sums[_PLACES["labelled"]])
