"""Finding the places in a graph where a kernel meets the records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tu_transforms.errors import ModelError
from tu_transforms.model.graph import FlatGraph, Node, node_name, operands
from tu_transforms.model.runtime import tf

_PRODUCT_OPS = {"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum"}
_CONVOLUTION_OPS = {"Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "Conv3DBackpropInputV2"}
LAYER_OPS = _PRODUCT_OPS | _CONVOLUTION_OPS
_REARRANGING_OPS = {"Identity", "Cast", "Reshape", "Transpose", "StopGradient"}
_PLUMBING_SCOPE = re.compile(r"((Stateful)?PartitionedCall|Tensordot|einsum|MatMul|matmul|convolution)(_\d+)?")


@dataclass(frozen=True)
class Site:
    """An operation that applies a kernel. `obstacle` says why it cannot be monitored, if the graph alone shows that.

    `input`, `kernel` and `output` name tensors. A transposed one has its last two axes the other way round from
    `output = input @ kernel`.
    """

    name: str
    kind: str
    obstacle: str | None = None
    input: str = ""
    kernel: str = ""
    output: str = ""
    input_transposed: bool = False
    kernel_transposed: bool = False
    output_transposed: bool = False

    def orient(self, value: np.ndarray) -> np.ndarray:
        """The value of `input`, with the features on the last axis."""
        return value.swapaxes(-1, -2) if self.input_transposed else value


def find_sites(graph: FlatGraph, output: str) -> list[Site]:
    """The sites that `output` depends on, in forward order and with unique names."""
    varying = {node_name(tensor) for tensor in graph.inputs}
    sites: list[Site] = []
    for node in graph.ancestors(output):
        varies = [node_name(tensor) in varying for tensor in operands(node)]
        if not any(varies):
            continue
        varying.add(node.name)
        if node.op in _CONVOLUTION_OPS:
            sites.append(Site(_scope(node.name), "conv", "convolutions are not supported"))
        elif node.op in _PRODUCT_OPS and sorted(varies) == [False, True]:
            sites.append(_product_site(graph, node, side=varies.index(True)))
        else:
            sites.extend(_enclosed_sites(graph, node))
    return _named(sites)


def _product_site(graph: FlatGraph, node: Node, side: int) -> Site:
    """Describe a product whose operand number `side` holds the records."""
    name, kernel = _scope(node.name), node.input[1 - side]
    if _holds_integers(graph, kernel):
        raise ModelError(
            f"Layer {name or node.op} is quantised: its kernel holds integers, which would give wrong diagrams. "
            "Export the model as it was before quantisation."
        )
    left, right, result = re.split(",|->", _equation(node).replace("...", ""))
    data, weights = (right, left) if side else (left, right)
    summed = [axis for axis in weights if axis in data and axis not in result]
    kept = [axis for axis in weights if axis not in data and axis in result]
    if len(weights) != 2 or len(summed) != 1 or len(kept) != 1:
        return Site(name, "dense", "its kernel is not a plain matrix")
    return Site(
        name,
        "dense",
        input=node.input[side],
        kernel=kernel,
        output=f"{node.name}:0",
        input_transposed=data[-1] != summed[0],
        kernel_transposed=weights[0] != summed[0],
        output_transposed=result[-1] != kept[0],
    )


def _equation(node: Node) -> str:
    """Any product in Einstein notation."""
    if node.op == "Einsum":
        return node.attr["equation"].s.decode()
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    left, right = (flag in node.attr and node.attr[flag].b for flag in flags)
    return f"{'ji' if left else 'ij'},{'kj' if right else 'jk'}->ik"


def _holds_integers(graph: FlatGraph, kernel: str) -> bool:
    node = graph.producer(kernel)
    while node.op in _REARRANGING_OPS:
        if node.op == "Cast" and not tf.as_dtype(node.attr["SrcT"].type).is_floating:
            return True
        node = graph.producer(node.input[0])
    return "dtype" in node.attr and not tf.as_dtype(node.attr["dtype"].type).is_floating


def _enclosed_sites(graph: FlatGraph, node: Node) -> Iterator[Site]:
    for body in graph.bodies([node]):
        for inner in body.node_def:
            if inner.op in LAYER_OPS:
                kind = "dense" if inner.op in _PRODUCT_OPS else "conv"
                yield Site(_scope(inner.name), kind, "it is inside a loop or a branch")


def _scope(path: str) -> str:
    """The innermost scope that the model's author named, or "" if there is none."""
    scopes = [scope for scope in path.split("/")[:-1] if not _PLUMBING_SCOPE.fullmatch(scope)]
    return scopes[-1] if scopes else ""


def _named(sites: list[Site]) -> list[Site]:
    """Name the nameless by their position, and number the repeats of a name."""
    own_names = {site.name for site in sites}
    named: dict[str, Site] = {}
    for position, site in enumerate(sites):
        name = stem = site.name or f"{site.kind}_{position}"
        repeat = 0
        while name in named or (name != site.name and name in own_names):
            repeat += 1
            name = f"{stem}_{repeat}"
        named[name] = replace(site, name=name)
    return list(named.values())
