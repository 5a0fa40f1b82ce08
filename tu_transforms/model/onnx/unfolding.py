"""Bringing out the layers that an exporter has put in functions, or that an optimiser has fused with their neighbours.

ONNX Runtime fuses them again as it loads the graph.
"""

from typing import Any

import numpy as np
from onnx import helper, inliner, numpy_helper

PROJECTED_SUFFIX = ":projected"
"""Added to the output of a fused attention, it names the product of its input and its kernel."""

_VENDOR = "com.microsoft"
_PLAIN = {"FusedGemm": "Gemm", "FusedConv": "Conv"}


def unfolded(model: Any) -> Any:
    """Return a model that computes the same, and in which each layer is an operation of its own."""
    if model.functions:
        model = inliner.inline_local_functions(model)
    if any(node.domain == _VENDOR for node in model.graph.node):
        nodes = [part for node in model.graph.node for part in _parts(node)]
        model.graph.ClearField("node")
        model.graph.node.extend(nodes)
    return model


def is_fused_attention(node: Any) -> bool:
    """The standard operation of that name has no weights."""
    return (node.domain, node.op_type) == (_VENDOR, "Attention")


def _parts(node: Any) -> list[Any]:
    if is_fused_attention(node):
        return [helper.make_node("MatMul", node.input[:2], [node.output[0] + PROJECTED_SUFFIX], node.name), node]
    if node.domain != _VENDOR or node.op_type not in _PLAIN:
        return [node]
    output, given = node.output[0], {one.name: helper.get_attribute_value(one) for one in node.attribute}
    own = {name: value for name, value in given.items() if not name.startswith("activation")}
    parts = [helper.make_node(_PLAIN[node.op_type], node.input[:3], [f"{output}:product"], node.name, **own)]
    if len(node.input) > 3 and node.input[3]:  # A residual connection.
        parts.append(helper.make_node("Add", [parts[-1].output[0], node.input[3]], [f"{output}:sum"]))
    return [*parts, *_activation(given, parts[-1].output[0], output)]


def _activation(given: dict[str, Any], source: str, output: str) -> list[Any]:
    kind, values = given.get("activation", b"").decode() or "Identity", given.get("activation_params", [])
    if kind == "Clip":
        limits = {f"{output}:limit{place}": np.array(value, np.float32) for place, value in enumerate(values)}
        nodes = [
            helper.make_node("Constant", [], [name], value=numpy_helper.from_array(x)) for name, x in limits.items()
        ]
        low, high = limits
        nodes.append(helper.make_node("Max", [source, low], [f"{output}:raised"]))
        return [*nodes, helper.make_node("Min", [f"{output}:raised", high], [output])]
    settings = {name: given[key] for name in ("alpha", "beta", "gamma") if (key := f"activation_{name}") in given}
    settings |= dict(zip(("alpha", "beta"), values, strict=False))
    return [helper.make_node(kind, [source], [output], **settings)]
