"""The labels of calibration records, and how well the model does on them."""

import zlib
from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.drift.probabilities import MAX_CLASSES
from tu_transforms.errors import InputError
from tu_transforms.fitting import task
from tu_transforms.model.model import Model
from tu_transforms.records.batch import Batch
from tu_transforms.records.labels import NO_LABEL, NOT_A_CLASS, to_labels, to_quantities
from tu_transforms.records.layout import Layout, listing
from tu_transforms.settings import CLASSIFICATION, EMBEDDING, MULTILABEL, REGRESSION, LabelSettings

FOR_CHECKS = ("answers", "truths", "level", "label_set")
"""The measures that serve only to check the model. No reference stores them."""
_STRAY_SHARE = 0.01


def measure(batch: Batch, rows: np.ndarray, answers: np.ndarray, layout: Layout, model: Model) -> Arrays:
    """Return the `label` of some rows. A nested field counts only if the user named it.

    `answers` are a classifier's logits, or another model's predictions, which also get their `truths`. The first few
    of both are kept. A regression's label is its one class, 0. It also has the `target`, the `prediction` and the
    `real_error`, each as the mean over its outputs.
    """
    if model.task == EMBEDDING:
        return {"label": np.full(len(rows), NO_LABEL, np.int32)}
    view = layout.view(batch.chunk)
    name = layout.label_column
    column = view.find(name, nested=name != LabelSettings.label_column)
    found = {"label": np.full(len(rows), NO_LABEL, np.int32), "answers": answers[:, :MAX_CLASSES].copy()}
    if model.task == CLASSIFICATION:
        if column is not None:
            found["label"] = to_labels(column, model.classes, model.class_names)[rows]
        return found | {"level": task.common_level(answers)}
    labels, targets = found["label"], np.full(answers.shape, np.nan)
    if column is not None and (numeric := view.numbers(name)) is not None:
        labels, targets = (read[rows] for read in to_quantities(numeric, answers.shape[1]))
    found["truths"] = targets[:, :MAX_CLASSES].copy()
    if model.task == MULTILABEL:
        return found | {"label_set": np.array([zlib.crc32(row.tobytes()) for row in answers >= 0.5])}
    return found | {
        "label": labels,
        "target": targets.mean(axis=1),
        "prediction": answers.mean(axis=1, keepdims=True),
        "real_error": np.abs(targets - answers).mean(axis=1),
    }


def described(calibration: Arrays, layout: Layout, model: Model) -> dict[str, Any] | None:
    """Return what a manifest says about the labels, or None if there are none.

    If more than a few do not suit the model, the others are in doubt too, as when classes count from 1. They are then
    all taken out of `calibration`.
    """
    labels = calibration["label"]
    name = layout.label_column
    unknown = int((labels == NOT_A_CLASS).sum())
    given = int((labels != NO_LABEL).sum())
    counts = {"column": name, "labelled": given - unknown, "unknown": unknown}
    if given and unknown <= _STRAY_SHARE * given:
        return counts | (_errors(calibration) if model.task == REGRESSION else _accuracies(calibration, model.classes))
    if name != LabelSettings.label_column and model.task not in (MULTILABEL, EMBEDDING):
        raise InputError(f"{unknown or len(labels):,} calibration records have {_lack(name, model)}")
    calibration["label"] = np.full_like(labels, NO_LABEL)
    calibration.pop("real_error", None)
    return counts | {"labelled": 0} if given else None


def _lack(name: str, model: Model) -> str:
    if model.task == REGRESSION:
        return (
            f"no true value in column {name!r}. "
            "Check `label_column`, and give a number, or a list with a number for each of the model's outputs."
        )
    known = f"of {listing(model.class_names)}" if model.class_names else f"from 0 to {model.classes - 1}"
    return (
        f"no class {known} in column {name!r}. "
        "Check `label_column`, and name or number the classes as the model's outputs are."
    )


def _errors(calibration: Arrays) -> dict[str, float]:
    return {"mae": float(calibration["real_error"][calibration["label"] >= 0].mean())}


def _accuracies(calibration: Arrays, classes: int) -> dict[str, float]:
    labelled = calibration["label"] >= 0
    labels = calibration["label"][labelled]
    predicted = calibration["predicted_class"][labelled]
    counts = np.bincount(labels, minlength=classes)
    right = np.bincount(labels, labels == predicted, classes)
    figures = {"accuracy": float(right.sum() / len(labels))}
    if classes == 2 and counts[1] and (predicted == 1).any():
        figures |= {"precision": float(right[1] / (predicted == 1).sum()), "recall": float(right[1] / counts[1])}
    return figures
