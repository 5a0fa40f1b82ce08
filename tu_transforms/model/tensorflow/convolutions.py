"""Reading a convolution out of the operations that TensorFlow spreads it over."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tu_transforms.model.layers import Geometry, Pair
from tu_transforms.model.tensorflow.graph import FlatGraph, Node, scope

PLANAR_OPS = {"Conv2D", "DepthwiseConv2dNative"}
_RANK_OPS = {"ExpandDims", "Squeeze", "Identity"}


@dataclass(frozen=True)
class GraphConvolution:
    """A convolution's operation, and the tensors that hold the rest of its settings.

    `pad` is the padding that the layer adds in an operation of its own, as a causal one does. `dilation` is the block
    shape, padding and crops of the SpaceToBatchND and BatchToSpaceND around an operation that claims no dilation.
    """

    node: Node
    pad: tuple[str, ...] = ()
    dilation: tuple[str, ...] = ()

    @property
    def settings(self) -> tuple[str, ...]:
        return self.pad + self.dilation

    def images(self, value: np.ndarray) -> np.ndarray:
        value = np.moveaxis(value, 1, -1) if self._channels_first else value
        return value[:, None] if value.ndim == 3 else value

    def kernel(self, value: np.ndarray) -> np.ndarray:
        return value if self.node.op == "Conv2D" else value.reshape(*value.shape[:2], 1, -1)

    def geometry(self, image: tuple[int, ...], kernel: tuple[int, ...], values: Mapping[str, np.ndarray]) -> Geometry:
        attributes = self.node.attr
        strides = _pair(self._spatial(attributes["strides"].list.i))
        dilations = _pair(self._spatial(attributes["dilations"].list.i) if "dilations" in attributes else [])
        padding = np.zeros((2, 2), int)
        if self.pad:
            added = self._spatial(values[self.pad[0]])
            padding[-len(added) :] += added
        if self.dilation:
            block, added, crops = (values[name][self._channels_first :] for name in self.dilation)
            dilations = _pair(block)
            padding[-len(added) :] += added - crops
        if attributes["padding"].s == b"EXPLICIT":
            padding += self._spatial(np.reshape(attributes["explicit_paddings"].list.i, (4, 2)))
        elif attributes["padding"].s == b"SAME":
            for axis in (0, 1):
                length, reach = image[axis] + padding[axis].sum(), (kernel[axis] - 1) * dilations[axis] + 1
                needed = max(reach - 1 - (length - 1) % strides[axis], 0)
                padding[axis] += needed // 2, needed - needed // 2
        return Geometry(strides, (_pair(padding[0]), _pair(padding[1])), dilations, image[2] // kernel[2])

    @property
    def _channels_first(self) -> bool:
        return "data_format" in self.node.attr and self.node.attr["data_format"].s == b"NCHW"

    def _spatial(self, per_axis: Any) -> np.ndarray:
        return np.array(per_axis[2:] if self._channels_first else per_axis[1:-1])


def read_convolution(graph: FlatGraph, node: Node) -> tuple[GraphConvolution, str, str]:
    """A convolution, with the tensors that are its input and its output."""
    source, output = node.input[0], f"{node.name}:0"
    dilation: tuple[str, ...] = ()
    before, closing = _behind(graph, source), _closing(graph, node)
    if closing is not None and before.op == "SpaceToBatchND":
        source, dilation = before.input[0], (before.input[1], before.input[2], closing.input[2])
        # A separable convolution is unfolded only after its second half.
        whole = _behind(graph, closing.input[0]).name == node.name
        output = f"{closing.name}:0" if whole else graph.apply_again(closing, output)
        before = _behind(graph, source)
    elif closing is not None and before.op == "DepthwiseConv2dNative":
        source, output = graph.apply_again(closing, source), f"{closing.name}:0"
    if before.op == "Pad" and scope(before.name) == scope(node.name) != "":
        return GraphConvolution(node, (before.input[1],), dilation), before.input[0], output
    return GraphConvolution(node, (), dilation), source, output


def _behind(graph: FlatGraph, tensor: str) -> Node:
    node = graph.producer(tensor)
    while node.op in _RANK_OPS:
        node = graph.producer(node.input[0])
    return node


def _closing(graph: FlatGraph, node: Node) -> Node | None:
    """The BatchToSpaceND that follows a convolution, or follows the second half of a separable one."""
    for candidate in graph.nodes.values():
        if candidate.op == "BatchToSpaceND":
            last = _behind(graph, candidate.input[0])
            if last.name == node.name or (last.op == "Conv2D" and last.input[0] == f"{node.name}:0"):
                return candidate
    return None


def _pair(values: Any) -> Pair:
    """(height, width), with 1 for those left out."""
    height, width = [1, 1, *values][-2:]
    return int(height), int(width)
