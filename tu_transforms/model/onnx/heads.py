"""Finding the prediction among an ONNX graph's outputs, and the names of its classes."""

from onnx import TensorProto

from tu_transforms.model.head import Head
from tu_transforms.model.onnx.graph import Graph, Node, attributes
from tu_transforms.model.onnx.sites import LAYER_OPS

_FLOATS = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16}
_TRANSPARENT = {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"}
_NORMALISING = {"Softmax", "Sigmoid", "Exp", "If", "Normalizer"}


def heads(graph: Graph) -> list[Head]:
    """Return a head for each output that could be the prediction."""
    found = []
    for name, value in graph.outputs.items():
        node = _behind(graph, name)
        if node is not None and node.op_type == "ZipMap":  # scikit-learn's list of maps from class to probability.
            found.append(_head(graph, name, node.input[0]))
        elif value.type.tensor_type.elem_type in _FLOATS:
            found.append(_head(graph, name, name))
    return found


def class_names(graph: Graph) -> tuple[str, ...]:
    """Return scikit-learn's classes, from the map of probabilities or from the table that the label is looked up in."""
    for node in graph.model.graph.node:
        labels = None
        if node.op_type == "ZipMap":
            labels = next(iter(attributes(node).values()))
        elif node.op_type == "ArrayFeatureExtractor" and node.input[0] in graph.initializers:
            labels = graph.constant(node.input[0]).ravel().tolist()
        if labels:
            return tuple(label.decode(errors="replace") if isinstance(label, bytes) else str(label) for label in labels)
    return ()


def _head(graph: Graph, name: str, tensor: str) -> Head:
    node = _behind(graph, tensor)
    kind = node and node.op_type
    if node is not None and kind in ("Softmax", "Sigmoid"):
        return Head(name, "softmax" if kind == "Softmax" else "sigmoid", tensor, node.input[0])
    if node is not None and kind == "Concat" and len(node.input) == 2:  # scikit-learn's 1 - p beside p.
        first, second = (_behind(graph, part) for part in node.input)
        if first and second and (first.op_type, second.op_type) == ("Sub", "Sigmoid"):
            return Head(name, "softmax", tensor, second.input[0])
    tail = graph.ancestors([tensor], stop=lambda node: node.op_type in {*LAYER_OPS, "Log", "LogSoftmax"})
    return Head(name, "probabilities" if any(n.op_type in _NORMALISING for n in tail) else "logits", tensor, tensor)


def _behind(graph: Graph, tensor: str) -> Node | None:
    while (node := graph.producers.get(tensor)) is not None and node.op_type in _TRANSPARENT:
        tensor = node.input[0]
    return node
