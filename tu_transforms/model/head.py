"""Which output is the prediction, and how to read it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tu_transforms.errors import ModelError
from tu_transforms.model.graph import FlatGraph
from tu_transforms.model.sites import LAYER_OPS

_TRANSPARENT_OPS = {
    "Identity",
    "Cast",
    "Reshape",
    "Squeeze",
    "ExpandDims",
    "EnsureShape",
    "CheckNumerics",
    "StopGradient",
}
_NORMALISING_OPS = {"Softmax", "Sigmoid", "Exp", "If", "StatelessIf", "Case", "StatelessCase", "XlaCallModule"}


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

    def count_classes(self, output: np.ndarray) -> int:
        """The number of classes, once a sample of the output has been found to be a classifier's."""
        units = output[0].size
        if units not in (1, output.shape[-1]) or (output.ndim == 1 and units != 1):
            problem = f"has shape {output.shape[1:]} for each record"
        elif self.kind == "sigmoid" and units > 1:
            problem = f"has {units} independent sigmoid units"
        elif self.kind == "softmax" and units == 1:
            problem = "is a softmax of one unit, which is always 1"
        elif self.kind in ("softmax", "probabilities") and not _is_distribution(output.reshape(-1, units)):
            problem = "holds neither probabilities nor logits"
        else:
            return max(units, 2)
        raise ModelError(
            f"Output {self.name} {problem}. Export a classifier that ends in a softmax, logits or one sigmoid unit."
        )

    def read(self, output: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and logits, both (records, classes), from the values of `tensor` and `scores`."""
        output, logits = output.reshape(len(output), -1), scores.reshape(len(output), -1)
        single = output.shape[1] == 1
        with np.errstate(all="ignore"):
            if self.kind == "probabilities":
                probabilities = np.hstack([1 - output, output]) if single else output
                return probabilities, np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
            if single:
                logits = np.hstack([np.zeros_like(logits), logits])
            if self.kind == "softmax":
                return output, logits
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True), logits


def find_head(graph: FlatGraph, wanted: str | None = None) -> Head:
    """The output called `wanted`, or the only floating-point output, or else the only one that is normalised."""
    heads = [_head(graph, name) for name, spec in graph.output_specs.items() if spec.dtype.is_floating]
    if not heads:
        raise ModelError("The model has no floating-point output. Export it with its probabilities or logits.")
    fix = f"Choose one with --model-output: {', '.join(head.name for head in heads)}."
    if wanted is not None:
        if wanted not in (head.name for head in heads):
            raise ModelError(f"The model has no floating-point output named {wanted!r}. {fix}")
        return _head(graph, wanted)
    chosen = [head for head in heads if head.kind in ("softmax", "sigmoid")] or heads
    if len({head.scores for head in chosen}) > 1:
        raise ModelError(f"Several outputs could be the prediction. {fix}")
    return chosen[0]


def _head(graph: FlatGraph, name: str) -> Head:
    tensor = graph.outputs[name]
    node = graph.producer(tensor)
    while node.op in _TRANSPARENT_OPS:
        node = graph.producer(node.input[0])
    if node.op == "Softmax":
        return Head(name, "softmax", tensor, node.input[0])
    if node.op == "Sigmoid":
        return Head(name, "sigmoid", tensor, node.input[0])
    tail = graph.ancestors(tensor, stop=lambda node: node.op in LAYER_OPS or node.op in ("Log", "LogSoftmax"))
    normalised = any(node.op in _NORMALISING_OPS for node in tail)
    return Head(name, "probabilities" if normalised else "logits", tensor, tensor)


def _is_distribution(rows: np.ndarray) -> bool:
    in_range = bool(((rows >= 0) & (rows <= 1)).all())
    return in_range and (rows.shape[1] == 1 or np.allclose(rows.sum(axis=1), 1, atol=0.02))
