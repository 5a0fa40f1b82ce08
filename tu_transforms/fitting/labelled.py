"""The labels of calibration records, and how well the model does on them."""

from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.errors import InputError
from tu_transforms.model.model import Model
from tu_transforms.records.batch import Batch
from tu_transforms.records.labels import NO_LABEL, NOT_A_CLASS, to_labels, to_quantities
from tu_transforms.records.layout import Layout, listing
from tu_transforms.settings import CLASSIFICATION, MULTILABEL, REGRESSION, LabelSettings

_STRAY_SHARE = 0.01


def measure(batch: Batch, rows: np.ndarray, prediction: np.ndarray | None, layout: Layout, model: Model) -> Arrays:
    """Return the `label` of some rows. A nested field counts only if the user named it.

    A regression's label is its one class, 0. It also has the `target`, the `prediction` and the `real_error`, each as
    the mean over its outputs.
    """
    view = layout.view(batch.chunk)
    name = layout.label_column
    column = view.find(name, nested=name != LabelSettings.label_column)
    labels = np.full(len(rows), NO_LABEL, np.int32)
    if model.task == CLASSIFICATION and column is not None:
        labels = to_labels(column, model.classes, model.class_names)[rows]
    if model.task != REGRESSION or prediction is None:
        return {"label": labels}
    targets = np.full(prediction.shape, np.nan)
    if column is not None and (numeric := view.numbers(name)) is not None:
        labels, targets = (found[rows] for found in to_quantities(numeric, prediction.shape[1]))
    return {
        "label": labels,
        "target": targets.mean(axis=1),
        "prediction": prediction.mean(axis=1, keepdims=True),
        "real_error": np.abs(targets - prediction).mean(axis=1),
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
    if name != LabelSettings.label_column and model.task != MULTILABEL:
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
    """Return the mean absolute error, and that of always predicting the median."""
    labelled = calibration["label"] >= 0
    targets = calibration["target"][labelled]
    return {
        "mae": float(calibration["real_error"][labelled].mean()),
        "constant_mae": float(np.abs(targets - np.median(targets)).mean()),
    }


def _accuracies(calibration: Arrays, classes: int) -> dict[str, float]:
    labelled = calibration["label"] >= 0
    labels = calibration["label"][labelled]
    predicted = calibration["predicted_class"][labelled]
    counts = np.bincount(labels, minlength=classes)
    right = np.bincount(labels, labels == predicted, classes)
    figures = {
        "accuracy": float(right.sum() / len(labels)),
        "commonest_share": float(counts.max() / len(labels)),
        "mean_recall": float((right[counts > 0] / counts[counts > 0]).mean()),
        "classes": int(np.count_nonzero(counts)),
    }
    if classes == 2 and counts[1] and (predicted == 1).any():
        figures |= {"precision": float(right[1] / (predicted == 1).sum()), "recall": float(right[1] / counts[1])}
    return figures
