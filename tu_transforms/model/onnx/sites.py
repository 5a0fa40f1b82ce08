"""Finding the layers of an ONNX graph, its prediction, and the names of its classes."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from tu_transforms.errors import ModelError
from tu_transforms.model.head import Head
from tu_transforms.model.layers import Geometry, Pair, UnusableLayer
from tu_transforms.model.onnx.graph import Graph, Node, attributes, enclosed, operands
from tu_transforms.model.onnx.unfolding import PROJECTED_SUFFIX, is_fused_attention
from tu_transforms.model.sites import Product, Site, uniquely_named

_PRODUCTS = {"Gemm", "MatMul", "Einsum", "FusedMatMul", "TransposeMatMul"}
_QUANTISED_PRODUCTS = {"MatMulInteger", "QLinearMatMul", "QGemm", "DynamicQuantizeMatMul", "MatMulNBits"}
_QUANTISED_PRODUCTS |= {"MatMulIntegerToFloat", "MatMulBnb4", "QAttention"}
_OTHERS = {
    "conv": {"ConvTranspose", "ConvInteger", "QLinearConv", "DeformConv"},
    "dense": {"LSTM", "GRU", "RNN", "DynamicQuantizeLSTM", "LinearClassifier", "LinearRegressor"},
    "other": {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "SVMClassifier", "SVMRegressor"},
}
_LAYER_OPS = {"Conv"}.union(_PRODUCTS, *_OTHERS.values())
_STANDARD = {"", "ai.onnx", "ai.onnx.ml"}
_WITH_KERNEL = re.compile(r"Gemm|MatMul|Conv|LSTM|MoE|(Packed|Decoder|DecoderMaskedSelf|Longformer|QOrdered)Attention")
_REARRANGING = {"Identity", "Cast", "Reshape", "Transpose"}
_FLOATS = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16}
_TRANSPARENT = {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"}
_NORMALISING = {"Softmax", "Sigmoid", "Exp", "If", "Normalizer"}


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
    functions = {(function.domain, function.name): function.node for function in graph.model.functions}
    for node in graph.ancestors([output]):
        if not varying.intersection(operands(node)):
            continue
        varying.update(node.output)
        varies, kind = [name in varying for name in node.input[:2]], node.op_type
        if kind in _QUANTISED_PRODUCTS:
            raise _quantised(node)
        if other := next((name for name, kinds in _OTHERS.items() if kind in kinds), None):
            sites.append(UnusableLayer(_name(graph, node, ""), other, f"it is a {kind} operation"))
        elif kind == "Conv" and node.domain in _STANDARD:
            sites.append(_convolution(graph, node, kernel_varies=varies[1]))
        elif kind in _PRODUCTS and sorted(varies) == [False, True]:
            sites.append(_product(graph, node, varies.index(True)))
        elif is_fused_attention(node):
            sites.append(_product(graph, graph.producers[node.output[0] + PROJECTED_SUFFIX], 0))
        elif (node.domain, kind) in functions:
            raise ModelError(
                f"The model calls its function {kind}, which is of another opset than the graph, so layers in it "
                "cannot be read. Export the model with one opset, or without functions."
            )
        elif node.domain not in _STANDARD and kind not in _PRODUCTS and _WITH_KERNEL.search(kind):
            raise ModelError(
                f"The model was optimised for one kind of machine, and its layers ({node.domain}.{kind}) cannot be "
                "read. Give it as it was exported, or optimised no further than ORT_ENABLE_EXTENDED for the CPU."
            )
        for inner in (inner for inner in enclosed(node) if inner.op_type in _LAYER_OPS):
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
    if product is None or given.get("transBatchA") or given.get("transBatchB"):
        return UnusableLayer(name, "dense", "its kernel is not a plain matrix")
    factor = given.get("alpha", 1)
    return Site(name, "dense", product, node.input[side], kernel, node.output[0], bias=_bias(node), factor=factor)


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
    kernel = _source(graph, kernel, _REARRANGING)
    if kernel.endswith(".weight"):
        return kernel.removesuffix(".weight")
    scopes = next((entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"), "[]")
    if len(names := ast.literal_eval(scopes)) > 1 and names[-2]:
        return str(names[-2])
    return str(node.name.strip("/").rpartition("/")[0])


def _behind(graph: Graph, tensor: str, passing: set[str] = _TRANSPARENT) -> Node | None:
    """Return the node that a tensor's values come from."""
    return graph.producers.get(_source(graph, tensor, passing))


def _source(graph: Graph, tensor: str, passing: set[str]) -> str:
    while tensor in graph.producers and graph.producers[tensor].op_type in passing:
        tensor = graph.producers[tensor].input[0]
    return tensor


def _is_quantised(graph: Graph, kernel: str) -> bool:
    node = _behind(graph, kernel, _REARRANGING)
    return node is not None and node.op_type == "DequantizeLinear"


def _quantised(node: Node) -> ModelError:
    return ModelError(
        f"Layer {node.name or node.output[0]} is quantised ({node.op_type}): its kernel holds integers, which would "
        "give wrong diagrams. Export the model as it was before quantisation."
    )


def _pair(values: Any, default: int) -> Pair:
    first, second = [default, default, *values][-2:]
    return first, second


def find_heads(graph: Graph, wanted: str | None) -> list[Head]:
    """Return a head for each output that could be the prediction."""
    found = []
    for name, value in graph.outputs.items():
        node = _behind(graph, name)
        if node is not None and node.op_type == "ZipMap":  # scikit-learn's list of maps from class to probability.
            found.append(_head(graph, name, node.input[0]))
        elif value.type.tensor_type.elem_type in _FLOATS:
            found.append(_head(graph, name, name))
    sources = {_column_of(graph, head.tensor) for head in found}
    if len(found) > 1 and len(sources) == 1 and (source := sources.pop()):  # One output for each class.
        whole = _head(graph, source, source)
        if whole.kind != "logits" and wanted in (None, source):
            return [whole]
    return found


def _column_of(graph: Graph, tensor: str) -> str | None:
    """Return the tensor that another is cut from."""
    node = _behind(graph, tensor)
    return node.input[0] if node is not None and node.op_type in ("Slice", "Split", "Gather") else None


def class_names(graph: Graph) -> tuple[str, ...]:
    """Return scikit-learn's classes, from the map of probabilities or from the table that the label is looked up in.

    Only the outputs tell, since each member of an ensemble has a table of its own.
    """
    last = (node for name in graph.outputs if (node := _behind(graph, name)) is not None)
    for node in sorted(last, key=lambda node: node.op_type != "ZipMap"):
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
    tail = graph.ancestors([tensor], stop=lambda node: node.op_type in {*_LAYER_OPS, "Log", "LogSoftmax"})
    is_normalised = any(one.op_type in _NORMALISING for one in tail) or (node is not None and _gives_chances(node))
    return Head(name, "probabilities" if is_normalised else "logits", tensor, tensor)


def _gives_chances(node: Node) -> bool:
    """Say whether a node is a classifier that gives probabilities, such as the last estimator of a stack."""
    is_transformed = attributes(node).get("post_transform", b"NONE") != b"NONE"
    return node.op_type == "TreeEnsembleClassifier" or (node.op_type == "LinearClassifier" and is_transformed)
