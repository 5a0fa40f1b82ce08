"""Signatures that take serialized tf.Example: which features they parse."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tu_transforms.model.tensorflow.graph import FlatGraph, Node, node_name
from tu_transforms.records.spec import InputSpec

_PARSING_OPS = {"ParseExample", "ParseExampleV2"}


@dataclass(frozen=True)
class Feature:
    """A parsed feature. `tensor` holds its values, or the input's if it is parsed inside a loop."""

    spec: InputSpec
    tensor: str


def find_features(graph: FlatGraph, source: str) -> list[Feature]:
    """The features that the graph parses out of the input tensor `source`, by name."""
    features: dict[str, Feature] = {}
    for node in graph.nodes.values():
        if node.op in _PARSING_OPS and source in graph.upstream(node):
            for spec, index in _parsed(node, graph.nodes):
                features.setdefault(spec.name, Feature(spec, f"{node.name}:{index}"))
        for body in graph.bodies([node]):
            nodes = {inner.name: inner for inner in body.node_def}
            for inner in nodes.values():
                if inner.op in _PARSING_OPS and source in graph.upstream(node):
                    for spec, _ in _parsed(inner, nodes):
                        features.setdefault(spec.name, Feature(spec, source))
    return [features[name] for name in sorted(features)]


def _parsed(node: Node, nodes: Mapping[str, Node]) -> Iterator[tuple[InputSpec, int]]:
    """Each feature of a parsing operation, with the number of the output that holds its values."""

    def listed(attribute: str) -> Any:
        return node.attr[attribute].list if attribute in node.attr else tf.compat.v1.AttrValue().list

    sparse, dense, ragged = (listed(name).type for name in ("sparse_types", "Tdense", "ragged_value_types"))
    arguments = [_constant(nodes, name) for name in node.input[2:] if not name.startswith("^")]
    first_default = len(arguments) - len(dense)
    keys = iter([key.decode() for group in arguments[:first_default] if group is not None for key in group.flat])
    for index, dtype in enumerate(sparse, len(sparse)):
        yield InputSpec(next(keys), tf.as_dtype(dtype).name, (None,), required=False), index
    described = zip(dense, listed("dense_shapes").shape, arguments[first_default:], strict=True)
    for index, (dtype, axes, default) in enumerate(described, 3 * len(sparse)):
        shape = tuple(tf.TensorShape(axes).as_list())
        required = None not in shape and default is not None and not default.size
        yield InputSpec(next(keys), tf.as_dtype(dtype).name, shape, required=required), index
    for index, dtype in enumerate(ragged, 3 * len(sparse) + len(dense)):
        yield InputSpec(next(keys), tf.as_dtype(dtype).name, (None,), required=False), index


def _constant(nodes: Mapping[str, Node], tensor: str) -> np.ndarray | None:
    node = nodes.get(node_name(tensor))
    while node is not None and node.op in ("Identity", "Reshape"):
        node = nodes.get(node_name(node.input[0]))
    return tf.make_ndarray(node.attr["value"].tensor) if node is not None and node.op == "Const" else None
