"""Refusing a reference on whose records the model does not work, since that would make a fault the normal state."""

import math

import numpy as np
from scipy import special

from tu_transforms.detectors.features import Arrays, take
from tu_transforms.drift.explanation import quantity
from tu_transforms.drift.probabilities import MAX_CLASSES, MIN_LABELLED
from tu_transforms.errors import InputError
from tu_transforms.model.model import Model
from tu_transforms.records.layout import Binding, listing
from tu_transforms.settings import CLASSIFICATION, EMBEDDING, REGRESSION

_FEW_OTHERS = 10  # With fewer labels outside the commonest class, no skill can be measured.
_BETTER_THAN_GUESSING = 0.15  # Of the way from chance to no error.
_TIMES_CHANCE = 3
_BEYOND_CHANCE = 4  # Standard errors.
_WORSE_THAN_CONSTANT = 2
_NEARLY_ALL = 0.99
_CONTENDING = 0.01  # The probability that some record gives a rare class.
_STANDING_OUT = 1  # By how much its log-odds then exceed the usual record's.
_SURE, _SATURATED = 15, 50  # Log-odds. A model is seldom so sure of most records unless they are out of scale.
_ROUNDING = 1e-6

_OWN_LABELS = "If the records really are all alike, give their true values in `label_column`."


def require_working(calibration: Arrays, model: Model, binding: Binding) -> None:
    """Raise InputError if the labels show that the model guesses or, without them, if it has only one answer."""
    if model.task == EMBEDDING or len(calibration["tu"]) < MIN_LABELLED:
        return
    if model.task == CLASSIFICATION:
        fault = _of_classes(calibration, model)
    else:
        fault = _of_quantities(calibration) if model.task == REGRESSION else _of_labels(calibration)
    if fault is None:
        return
    finding, other_fix = fault
    order = [name for names in binding.values() if len(names) > 1 for name in names]
    columns = f"If it takes the columns in another order than {listing(order)}, give `features`. " if order else ""
    raise InputError(
        f"{finding}, so the model probably does not get its records as it did in training. If you scale or encode "
        f"outside the model, give `preprocess`, or `image_scale` for pixels. {columns}{other_fix}"
    )


def _of_classes(records: Arrays, model: Model) -> tuple[str, str] | None:
    labelled = take(records, records["label"] >= 0)
    labels, predicted = labelled["label"], labelled["predicted_class"]
    counts = np.bincount(labels, minlength=model.classes)
    if len(labels) < MIN_LABELLED or len(labels) - counts.max() < _FEW_OTHERS:
        is_confirmed = len(labels) >= MIN_LABELLED and (labels == predicted).mean() > 0.5
        return _one_class(records, model, is_confirmed)
    recalls = np.bincount(labels, labels == predicted, model.classes)[counts > 0] / counts[counts > 0]
    chance = 1 / len(recalls)
    if recalls.mean() >= min(chance + _BETTER_THAN_GUESSING * (1 - chance), _TIMES_CHANCE * chance):
        return None
    if model.classes <= MAX_CLASSES and _has_useful_probabilities(labelled["answers"], labels):
        return None
    return (
        f"The model is hardly better than guessing: it is right on {(labels == predicted).mean():.0%} of "
        f"{len(labels):,} labelled records, and the commonest class alone gives {counts.max() / len(labels):.0%}",
        "Check too that `label_column` numbers the classes as the model does, and that `task` is right.",
    )


def _has_useful_probabilities(logits: np.ndarray, labels: np.ndarray) -> bool:
    """A model of a rare class may never predict it. It still ranks its members first, and is not sure against them."""
    losses = -special.log_softmax(logits.astype(float), axis=1)
    own, classes = losses[np.arange(len(labels)), labels], np.unique(labels)
    if own.mean() >= math.log(logits.shape[1]):
        return False
    if any(np.median(own[labels == label]) > _SURE for label in classes):
        return False
    return _ranks_well(-losses[:, classes], labels[:, None] == classes)


def _ranks_well(scores: np.ndarray, are_members: np.ndarray) -> bool:
    """Say whether each column's scores put its members first, by the mean area under their ROC curves."""
    areas, sizes = [], []
    for column, is_member in zip(scores.T, are_members.T, strict=True):
        others, members = np.sort(column[~is_member]), column[is_member]
        if len(others) and len(members):
            below = others.searchsorted(members, "left") + others.searchsorted(members, "right")
            areas.append(below.mean() / (2 * len(others)))
            sizes.append(len(others) * len(members) / len(column))
    if not areas:
        return True
    error = 1 / math.sqrt(12 * max(sizes))
    return bool(np.average(areas, weights=sizes) - 0.5 > min(_BETTER_THAN_GUESSING / 2, _BEYOND_CHANCE * error))


def _one_class(records: Arrays, model: Model, is_confirmed: bool) -> tuple[str, str] | None:
    counts = np.bincount(records["predicted_class"])
    share = counts.max() / counts.sum()
    if not _is_stuck(share, records["doubt"], is_confirmed):
        return None
    name = repr(model.class_names[counts.argmax()]) if model.class_names else counts.argmax()
    threshold = " If its other class is rare, give your `decision_threshold`." * (model.classes == 2)
    task = " If it predicts quantities, give `task=regression`." * (model.head.kind == "logits")
    return f"{'Every' if share == 1 else 'Nearly every'} record gets class {name}", _OWN_LABELS + threshold + task


def _is_stuck(share: float, doubts: np.ndarray, is_confirmed: bool = False) -> bool:
    """Say whether a share of equal answers is a fault. Where another is just rare, some records come close to it."""
    usual, most = np.median(doubts), doubts.max()
    if share >= _NEARLY_ALL and usual < -_SATURATED:
        return True
    has_rare_answer = usual > -_SURE and most > max(special.logit(_CONTENDING), usual + _STANDING_OUT)
    return share == 1 and not (is_confirmed or has_rare_answer)


def _of_quantities(records: Arrays) -> tuple[str, str] | None:
    known = ~np.isnan(records["truths"]).any(axis=1)
    if known.sum() < MIN_LABELLED:
        answers = records["answers"]
        is_constant = (np.ptp(answers, axis=0) <= _ROUNDING * np.abs(answers).max(axis=0)).all()
        return ("Every record gets the same prediction", _OWN_LABELS) if is_constant else None
    answers, truths = records["answers"][known], records["truths"][known]
    middle = np.median(truths, axis=0)
    # A rare large value draws a sound model towards the mean, which errs up to twice as much as the median.
    error, constant = np.abs(answers - truths).mean(), np.abs(truths - truths.mean(axis=0)).mean()
    is_high = np.where((truths > middle).any(axis=0), truths > middle, truths >= middle)
    is_guessing = error > (1 - _BETTER_THAN_GUESSING) * constant and not _ranks_well(answers, is_high)
    if not constant or not (is_guessing or error > _WORSE_THAN_CONSTANT * constant):
        return None
    return (
        f"The model is no better than a constant: it is off by {quantity(error)} on {known.sum():,} labelled records, "
        f"and their mean by {quantity(constant)}",
        "Check too that `label_column` holds what the model predicts, in the same unit.",
    )


def _of_labels(records: Arrays) -> tuple[str, str] | None:
    known = np.isin(records["truths"], (0, 1)).all(axis=1)
    answers, truths = records["answers"][known], records["truths"][known] == 1
    is_labelled = known.sum() >= MIN_LABELLED
    if is_labelled and truths.sum() >= _FEW_OTHERS and not _ranks_well(answers, truths):
        fix = "Check too that `label_column` has the labels in the order of the model's outputs."
        return f"The model is hardly better than guessing on {known.sum():,} labelled records", fix
    share = np.unique(records["label_set"], return_counts=True)[1].max() / len(records["tu"])
    is_confirmed = is_labelled and (truths == (answers >= 0.5)).all(axis=1).mean() > 0.5
    if _is_stuck(share, records["doubt"], is_confirmed):
        return f"{'Every' if share == 1 else 'Nearly every'} record gets the same labels", _OWN_LABELS
    return None
