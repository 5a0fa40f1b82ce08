"""From the output that holds the prediction to probabilities, logits and a class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tu_transforms.errors import ModelError
from tu_transforms.settings import CLASSIFICATION, EMBEDDING, MULTILABEL, REGRESSION, TASKS

WIDTHS = range(2, 4097)
"""How many numbers an embedding may have."""


@dataclass(frozen=True)
class Head:
    """The output that holds the prediction.

    `tensor` is that output, and `scores` is the tensor of logits behind it. Kind "probabilities" stands for those
    that no single softmax or sigmoid made, such as an ensemble's mean; its `scores` is the output again.
    """

    name: str
    kind: Literal["softmax", "sigmoid", "logits", "probabilities"]
    tensor: str
    scores: str

    def count_classes(self, output: np.ndarray, task: str) -> int:
        """The number of classes, once a sample of the output suits the task. Regressions and embeddings have one."""
        if task not in TASKS:
            raise ModelError(f"`task` is {task!r}. Choose from: {', '.join(TASKS)}.")
        if task == EMBEDDING and (output[0].size != output.shape[-1] or output[0].size not in WIDTHS):
            raise ModelError(
                f"Output {self.name} has shape {output.shape[1:]} for each record, and an embedding is one row of "
                f"{WIDTHS[0]} to {WIDTHS[-1]:,} numbers. Export the model with its pooling, or choose `model_output`."
            )
        if task in (REGRESSION, EMBEDDING):
            return 1
        units = output[0].size
        if task == MULTILABEL:
            if self.kind == "softmax" or units < 2 or units != output.shape[-1]:
                raise ModelError(f"Output {self.name} is no row of independent labels. Leave out `task`.")
            return units
        if units not in (1, output.shape[-1]) or (output.ndim == 1 and units != 1):
            problem = f"has shape {output.shape[1:]} for each record"
        elif self.kind == "sigmoid" and units > 1:
            raise ModelError(
                f"Output {self.name} has {units} independent sigmoid units. If they are labels, give `task=multilabel`."
            )
        elif self.kind == "softmax" and units == 1:
            problem = "is a softmax of one unit, which is always 1"
        elif self.kind in ("softmax", "probabilities") and not _is_distribution(output.reshape(-1, units)):
            problem = "holds neither probabilities nor logits"
        else:
            return max(units, 2)
        raise ModelError(
            f"Output {self.name} {problem}. Export a classifier that ends in a softmax, logits or one sigmoid unit, "
            "or give `task=regression`."
        )

    def read(self, output: np.ndarray, scores: np.ndarray, task: str) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and logits, both (records, classes), from the values of `tensor` and `scores`."""
        logits, single = scores, scores.shape[1] == 1
        with np.errstate(all="ignore"):
            if task in (REGRESSION, EMBEDDING):
                return np.ones((len(output), 1), np.float32), np.zeros((len(output), 1), np.float32)
            if task == MULTILABEL:
                logits = np.log(output / (1 - output)).clip(-100, 100) if self.kind == "probabilities" else logits
                return 1 / (1 + np.exp(-logits)), logits
            if self.kind == "probabilities":
                probabilities = np.hstack([1 - output, output]) if single else output
                return probabilities, np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
            if single:
                logits = np.hstack([np.zeros_like(logits), logits])
            if self.kind == "softmax":
                return output, logits
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True), logits


def chosen_head(heads: Sequence[Head], wanted: str | None) -> Head:
    """The output called `wanted`, or the only floating-point output, or else the only one that is normalised."""
    if not heads:
        raise ModelError("The model has no floating-point output. Export it with its probabilities or logits.")
    fix = f"Choose one with `model_output`: {', '.join(head.name for head in heads)}."
    chosen = [head for head in heads if head.kind in ("softmax", "sigmoid")] or heads
    if wanted is not None and not (chosen := [head for head in heads if head.name == wanted]):
        raise ModelError(f"The model has no floating-point output named {wanted!r}. {fix}")
    if len({head.scores for head in chosen}) > 1:
        raise ModelError(f"Several outputs could be the prediction. {fix}")
    return chosen[0]


def _is_distribution(rows: np.ndarray) -> bool:
    in_range = bool(((rows >= 0) & (rows <= 1)).all())
    return in_range and (rows.shape[1] == 1 or np.allclose(rows.sum(axis=1), 1, atol=0.02))


def checked_threshold(threshold: float | None, classes: int, task: str) -> float | None:
    """The decision threshold as a float, or ModelError if the model cannot take it."""
    if threshold is None:
        return None
    if task != CLASSIFICATION:
        raise ModelError(f"`decision_threshold` is for a classifier of two classes, not for `task={task}`. Drop it.")
    if classes != 2:
        raise ModelError(f"`decision_threshold` is for two classes, and the model has {classes}. Leave it out.")
    if not 0 < threshold < 1:
        raise ModelError(f"`decision_threshold` is {threshold}. Give a probability above 0 and below 1.")
    return float(threshold)


def decide(probabilities: np.ndarray, logits: np.ndarray, threshold: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The predicted classes, and logits whose argmax they are."""
    if threshold is None:
        return logits.argmax(axis=1).astype(np.int32), logits
    positive = probabilities[:, 1] >= threshold
    first, second = logits[:, 0], logits[:, 1] - np.float32(math.log(threshold / (1 - threshold)))
    # At the threshold itself, rounding may leave the shifted logit on the wrong side.
    second = np.where(positive, np.maximum(second, np.nextafter(first, np.inf)), np.minimum(second, first))
    return positive.astype(np.int32), np.stack([first, second], axis=1)
