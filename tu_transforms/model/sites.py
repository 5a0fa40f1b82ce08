"""Finding the places in a graph where a kernel meets the records."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tu_transforms.errors import ModelError
from tu_transforms.model.convolutions import PLANAR_OPS, Convolution, read_convolution
from tu_transforms.model.graph import FlatGraph, Node, node_name, operands
from tu_transforms.model.layers import UnusableLayer
from tu_transforms.model.names import scope, unique_names
from tu_transforms.model.products import PRODUCT_OPS, Product, by_record
from tu_transforms.model.runtime import tf

_OTHER_CONVOLUTIONS = {
    "Conv": "it uses the generic Conv operation",
    "Conv3D": "it is a 3D convolution",
    "Conv2DBackpropInput": "it is a transposed convolution",
    "Conv3DBackpropInputV2": "it is a transposed convolution",
}
LAYER_OPS = PRODUCT_OPS | PLANAR_OPS | set(_OTHER_CONVOLUTIONS)
_REARRANGING_OPS = {"Identity", "Cast", "Reshape", "Transpose", "StopGradient", "ExpandDims"}


@dataclass(frozen=True)
class Site:
    """An operation that applies a kernel. `input`, `kernel` and `output` name tensors.

    `outer` says how the rows of a product's input belong to records, as in `by_record`.
    """

    name: str
    kind: str
    form: Product | Convolution
    input: str
    kernel: str
    output: str
    outer: int = 1

    def activations(self, value: np.ndarray, records: int) -> np.ndarray:
        """The value of `input` as (records, positions, m), or as (records, h, w, c) for a convolution."""
        if isinstance(self.form, Convolution):
            return self.form.images(value)
        if self.form.data == "...ij" and self.form.summed == "j" and self.outer == 1:  # Nothing to rearrange.
            return value.reshape(records, -1, value.shape[-1])
        return by_record(self.form.inputs(value), records, self.outer)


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
        elif node.op in PRODUCT_OPS and sorted(varies) == [False, True]:
            sites.append(_product_site(graph, node, side=varies.index(True)))
        else:
            sites.extend(_enclosed_sites(graph, node))
    names = unique_names([site.name for site in sites], [site.kind for site in sites])
    return [replace(site, name=name) for site, name in zip(sites, names, strict=True)]


def _product_site(graph: FlatGraph, node: Node, side: int) -> Site | UnusableLayer:
    """Describe a product whose operand number `side` holds the records."""
    name, kernel = scope(node.name), node.input[1 - side]
    if _holds_integers(graph, kernel):
        raise ModelError(
            f"Layer {name or node.op} is quantised: its kernel holds integers, which would give wrong diagrams. "
            "Export the model as it was before quantisation."
        )
    product = Product.of(node, side)
    if product is None:
        return UnusableLayer(name, "dense", "its kernel is not a plain matrix")
    return Site(name, "dense", product, node.input[side], kernel, f"{node.name}:0")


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
                kind = "dense" if inner.op in PRODUCT_OPS else "conv"
                yield UnusableLayer(scope(inner.name), kind, "it is inside a loop or a branch")
