"""Which output of a graph is the prediction."""

from tu_transforms.errors import ModelError
from tu_transforms.model.head import Head
from tu_transforms.model.tensorflow.graph import FlatGraph
from tu_transforms.model.tensorflow.sites import LAYER_OPS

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


def find_head(graph: FlatGraph, wanted: str | None = None) -> Head:
    """The output called `wanted`, or the only floating-point output, or else the only one that is normalised."""
    heads = [_head(graph, name) for name, spec in graph.output_specs.items() if spec.dtype.is_floating]
    if not heads:
        raise ModelError("The model has no floating-point output. Export it with its probabilities or logits.")
    fix = f"Choose one with `model_output`: {', '.join(head.name for head in heads)}."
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
