"""The labels of calibration records, and how well the model does on them."""

from typing import Any

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.errors import InputError
from tu_transforms.model.model import Model
from tu_transforms.records.batch import Batch
from tu_transforms.records.labels import NO_LABEL, NOT_A_CLASS, to_labels
from tu_transforms.records.layout import Layout, listing
from tu_transforms.settings import CLASSIFICATION, LabelSettings

_STRAY_SHARE = 0.01


def read(batch: Batch, layout: Layout, model: Model) -> np.ndarray:
    """Return each row's label. A nested field counts only if the user named it."""
    view, name = layout.view(batch.chunk), layout.label_column
    column = view.find(name, nested=name != LabelSettings.label_column)
    if column is None or model.task != CLASSIFICATION:
        return np.full(len(batch.chunk), NO_LABEL, np.int32)
    return to_labels(column, model.classes, model.class_names)


def described(calibration: Arrays, layout: Layout, model: Model) -> dict[str, Any] | None:
    """Return what a manifest says about the labels, or None if there are none.

    If more than a few are no class of the model, the others are in doubt too, as when they count from 1. They are
    then all taken out of `calibration`.
    """
    labels, name, classes = calibration["label"], layout.label_column, model.classes
    unknown, given = int((labels == NOT_A_CLASS).sum()), int((labels != NO_LABEL).sum())
    if unknown > _STRAY_SHARE * given or not given:
        if name != LabelSettings.label_column and model.task == CLASSIFICATION:
            known = f"of {listing(model.class_names)}" if model.class_names else f"from 0 to {classes - 1}"
            raise InputError(
                f"{unknown or len(labels):,} calibration records have no class {known} in column {name!r}. "
                "Check `label_column`, and name or number the classes as the model's outputs are."
            )
        calibration["label"] = np.full_like(labels, NO_LABEL)
        return {"column": name, "labelled": 0, "unknown": unknown} if given else None
    labels, predicted = labels[labels >= 0], calibration["predicted_class"][labels >= 0]
    counts, right = np.bincount(labels, minlength=classes), np.bincount(labels, labels == predicted, classes)
    figures = {
        "accuracy": float(right.sum() / len(labels)),
        "commonest_share": float(counts.max() / len(labels)),
        "mean_recall": float((right[counts > 0] / counts[counts > 0]).mean()),
        "classes": int(np.count_nonzero(counts)),
    }
    if classes == 2 and counts[1] and (predicted == 1).any():
        figures |= {"precision": float(right[1] / (predicted == 1).sum()), "recall": float(right[1] / counts[1])}
    return {"column": name, "labelled": len(labels), "unknown": unknown} | figures
