"""Finding the places in an ONNX graph where a kernel meets the records."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tu_transforms.errors import ModelError
from tu_transforms.model.geometry import Geometry, Pair
from tu_transforms.model.layers import UnusableLayer
from tu_transforms.model.onnx.graph import Graph, Node, attributes, enclosed, operands
from tu_transforms.model.products import Product
from tu_transforms.model.sites import Site, uniquely_named

_PRODUCTS = {"Gemm", "MatMul", "Einsum"}
_QUANTISED_PRODUCTS = {"MatMulInteger", "QLinearMatMul", "QGemm", "DynamicQuantizeMatMul", "MatMulNBits"}
_OTHERS = {
    "conv": {"ConvTranspose", "ConvInteger", "QLinearConv", "DeformConv", "FusedConv"},
    "dense": {"LSTM", "GRU", "RNN", "Attention", "FusedMatMul", "FusedGemm", "LinearClassifier", "LinearRegressor"},
    "other": {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "SVMClassifier", "SVMRegressor"},
}
LAYER_OPS = {"Conv"}.union(_PRODUCTS, *_OTHERS.values())
_REARRANGING = {"Identity", "Cast", "Reshape", "Transpose"}


@dataclass(frozen=True)
class OnnxConvolution:
    """A Conv node's attributes. Its tensors have their channels first."""

    given: Mapping[str, Any]
    settings: tuple[str, ...] = ()

    def images(self, value: np.ndarray) -> np.ndarray:
        value = np.moveaxis(value, 1, -1)
        return value[:, None] if value.ndim == 3 else value

    def kernel(self, value: np.ndarray) -> np.ndarray:
        return (value[:, :, None] if value.ndim == 3 else value).transpose(2, 3, 1, 0)

    def geometry(self, image: tuple[int, ...], kernel: tuple[int, ...], values: Mapping[str, np.ndarray]) -> Geometry:
        strides, dilations = (_pair(self.given.get(name, ()), 1) for name in ("strides", "dilations"))
        pads, automatic = self.given.get("pads", ()), self.given.get("auto_pad", b"")
        padding = list(zip(_pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0), strict=True))
        for axis in (0, 1) if automatic.startswith(b"SAME") else ():
            needed = max((kernel[axis] - 1) * dilations[axis] - (image[axis] - 1) % strides[axis], 0)
            before = (needed + (automatic == b"SAME_LOWER")) // 2
            padding[axis] = before, needed - before
        return Geometry(strides, (padding[0], padding[1]), dilations, self.given.get("group", 1))


def find_sites(graph: Graph, output: str) -> list[Site | UnusableLayer]:
    """Return the layers that `output` depends on, in forward order and with unique names."""
    varying, sites = {value.name for value in graph.inputs}, list[Site | UnusableLayer]()
    functions = {function.name: function.node for function in graph.model.functions}
    for node in graph.ancestors([output]):
        if not varying.intersection(operands(node)):
            continue
        varying.update(node.output)
        varies, kind = [name in varying for name in node.input[:2]], node.op_type
        if kind in _QUANTISED_PRODUCTS:
            raise _quantised(node)
        if other := next((name for name, kinds in _OTHERS.items() if kind in kinds), None):
            sites.append(UnusableLayer(_name(graph, node, ""), other, f"it is a {kind} operation"))
        elif kind == "Conv":
            sites.append(_convolution(graph, node, kernel_varies=varies[1]))
        elif kind in _PRODUCTS and sorted(varies) == [False, True]:
            sites.append(_product(graph, node, varies.index(True)))
        for inner in (inner for inner in (*enclosed(node), *functions.get(kind, ())) if inner.op_type in LAYER_OPS):
            reason = f"it is inside a {kind} operation"
            sites.append(UnusableLayer(inner.name, "conv" if "Conv" in inner.op_type else "dense", reason))
    return uniquely_named(sites)


def _product(graph: Graph, node: Node, side: int) -> Site | UnusableLayer:
    """Describe a product whose operand number `side` holds the records."""
    given, kernel = attributes(node), node.input[1 - side]
    if _is_quantised(graph, kernel):
        raise _quantised(node)
    left, right = "ji" if given.get("transA") else "ij", "kj" if given.get("transB") else "jk"
    equation = given.get("equation", f"...{left},...{right}->...ik".encode()).decode().replace(" ", "")
    name, product = _name(graph, node, kernel), Product.of(equation, side) if "->" in equation else None
    if product is None or given.get("alpha", 1) != 1:
        return UnusableLayer(name, "dense", "its kernel is not a plain matrix")
    return Site(name, "dense", product, node.input[side], kernel, node.output[0], bias=_bias(node))


def _convolution(graph: Graph, node: Node, *, kernel_varies: bool) -> Site | UnusableLayer:
    name, kernel, given = _name(graph, node, node.input[1]), node.input[1], attributes(node)
    axes = len(graph.initializers[kernel].dims) - 2 if kernel in graph.initializers else len(given.get("strides", ()))
    if kernel_varies:
        return UnusableLayer(name, "conv", "its kernel depends on the records")
    if _is_quantised(graph, kernel) or axes > 2:
        return UnusableLayer(name, "conv", "it is a 3D convolution" if axes > 2 else "it is quantised")
    return Site(name, "conv", OnnxConvolution(given), node.input[0], kernel, node.output[0], bias=_bias(node))


def _bias(node: Node) -> tuple[str, float] | None:
    has_bias = node.op_type in ("Gemm", "Conv") and len(node.input) > 2 and node.input[2]
    return (node.input[2], attributes(node).get("beta", 1)) if has_bias else None


def _name(graph: Graph, node: Node, kernel: str) -> str:
    """Return the name that the layer had in its framework, as far as the exporter has kept it."""
    kernel = _source(graph, kernel)[0]
    if kernel.endswith(".weight"):
        return kernel.removesuffix(".weight")
    scopes = next((entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"), "[]")
    if len(names := ast.literal_eval(scopes)) > 1 and names[-2]:
        return str(names[-2])
    return str(node.name.strip("/").rpartition("/")[0])


def _source(graph: Graph, tensor: str) -> tuple[str, Node | None]:
    while (node := graph.producers.get(tensor)) is not None and node.op_type in _REARRANGING:
        tensor = node.input[0]
    return tensor, node


def _is_quantised(graph: Graph, kernel: str) -> bool:
    node = _source(graph, kernel)[1]
    return node is not None and node.op_type == "DequantizeLinear"


def _quantised(node: Node) -> ModelError:
    return ModelError(
        f"Layer {node.name or node.output[0]} is quantised ({node.op_type}): its kernel holds integers, which would "
        "give wrong diagrams. Export the model as it was before quantisation."
    )


def _pair(values: Any, default: int) -> Pair:
    first, second = [default, default, *values][-2:]
    return first, second
