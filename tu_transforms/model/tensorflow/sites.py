"""Finding the prediction in a graph, and the places where a kernel meets the records."""

from collections.abc import Iterator

import tensorflow as tf

from tu_transforms.errors import ModelError
from tu_transforms.model.head import Head, chosen_head
from tu_transforms.model.layers import UnusableLayer
from tu_transforms.model.sites import Product, Site, uniquely_named
from tu_transforms.model.tensorflow.convolutions import PLANAR_OPS, read_convolution
from tu_transforms.model.tensorflow.graph import FlatGraph, Node, node_name, operands, scope

_PRODUCT_OPS = {"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"}
_OTHER_CONVOLUTIONS = {
    "Conv": "it uses the generic Conv operation",
    "Conv3D": "it is a 3D convolution",
    "Conv2DBackpropInput": "it is a transposed convolution",
    "Conv3DBackpropInputV2": "it is a transposed convolution",
}
LAYER_OPS = _PRODUCT_OPS | PLANAR_OPS | set(_OTHER_CONVOLUTIONS)
_REARRANGING_OPS = {"Identity", "Cast", "Reshape", "Transpose", "StopGradient", "ExpandDims"}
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


def find_sites(graph: FlatGraph, output: str) -> list[Site | UnusableLayer]:
    """The layers that `output` depends on, in forward order and with unique names."""
    varying = {node_name(tensor) for tensor in graph.inputs}
    sites: list[Site | UnusableLayer] = []
    for node in graph.ancestors(output):
        varies = [node_name(tensor) in varying for tensor in operands(node)]
        if not any(varies):
            continue
        varying.add(node.name)
        if node.op in _OTHER_CONVOLUTIONS:
            sites.append(UnusableLayer(scope(node.name), "conv", _OTHER_CONVOLUTIONS[node.op]))
        elif node.op in PLANAR_OPS:
            sites.append(_convolution_site(graph, node, kernel_varies=varies[1]))
        elif node.op in _PRODUCT_OPS and sorted(varies) == [False, True]:
            sites.append(_product_site(graph, node, side=varies.index(True)))
        else:
            sites.extend(_enclosed_sites(graph, node))
    return uniquely_named(sites)


def _product_site(graph: FlatGraph, node: Node, side: int) -> Site | UnusableLayer:
    """Describe a product whose operand number `side` holds the records."""
    name, kernel = scope(node.name), node.input[1 - side]
    if _holds_integers(graph, kernel):
        raise ModelError(
            f"Layer {name or node.op} is quantised: its kernel holds integers, which would give wrong diagrams. "
            "Export the model as it was before quantisation."
        )
    product = Product.of(_equation(node), side)
    if product is None:
        return UnusableLayer(name, "dense", "its kernel is not a plain matrix")
    return Site(name, "dense", product, node.input[side], kernel, f"{node.name}:0")


def _equation(node: Node) -> str:
    if node.op == "Einsum":
        return str(node.attr["equation"].s.decode())
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    left, right = (flag in node.attr and node.attr[flag].b for flag in flags)
    return f"...{'ji' if left else 'ij'},...{'kj' if right else 'jk'}->...ik"


def _convolution_site(graph: FlatGraph, node: Node, *, kernel_varies: bool) -> Site | UnusableLayer:
    name, kernel = scope(node.name), node.input[1]
    if kernel_varies:
        return UnusableLayer(name, "conv", "its kernel depends on the records")
    if _holds_integers(graph, kernel):
        return UnusableLayer(name, "conv", "it is quantised")
    convolution, source, output = read_convolution(graph, node)
    return Site(name, "conv", convolution, source, kernel, output)


def _holds_integers(graph: FlatGraph, kernel: str) -> bool:
    node = graph.producer(kernel)
    while node.op in _REARRANGING_OPS:
        if node.op == "Cast" and not tf.as_dtype(node.attr["SrcT"].type).is_floating:
            return True
        node = graph.producer(node.input[0])
    return "dtype" in node.attr and not tf.as_dtype(node.attr["dtype"].type).is_floating


def _enclosed_sites(graph: FlatGraph, node: Node) -> Iterator[UnusableLayer]:
    for body in graph.bodies([node]):
        for inner in body.node_def:
            if inner.op in LAYER_OPS:
                kind = "dense" if inner.op in _PRODUCT_OPS else "conv"
                yield UnusableLayer(scope(inner.name), kind, "it is inside a loop or a branch")


def find_head(graph: FlatGraph, wanted: str | None = None) -> Head:
    heads = [_head(graph, name) for name, spec in graph.output_specs.items() if spec.dtype.is_floating]
    return chosen_head(heads, wanted)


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
