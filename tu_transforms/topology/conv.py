"""Exact diagrams of a convolution's unrolled activation graphs. docs/architecture.md explains the method."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tu_transforms.errors import InputError
from tu_transforms.topology.checks import as_integers, as_magnitudes, as_records
from tu_transforms.topology.conv_rounds import span_convolution
from tu_transforms.topology.conv_tables import Axis, build_conv_tables, new_conv_scratch

_MAX_VERTICES = 2**31 - 1


class ConvGraph:
    """The activation graphs of one convolution, as if it were unrolled into a dense layer. Padding adds no vertices.

    It never changes once built, so threads may share it.

    Args:
        kernel: Of shape (kh, kw, input channels // groups, output channels).
        input_shape: (height, width, channels). A 1D convolution has height 1.
        strides: Along the height and the width, each at least 1.
        padding: ((top, bottom), (left, right)) cells of zeros, each at least 0.
        dilations: Along the height and the width, each at least 1.
        groups: How many runs of input channels feed their own run of output channels. Depthwise has one a channel.

    Attributes:
        input_shape: (height, width, channels) of the input.
        output_shape: (height, width, channels) of the output.
        size: The length of a diagram, inputs + outputs - 1.

    >>> graph = ConvGraph(np.reshape([1, -2], (1, 2, 1, 1)), (1, 3, 1))
    >>> graph.diagrams(np.reshape([1, 3, 4], (1, 1, 3, 1))).tolist()
    [[8.0, 6.0, 3.0, 1.0]]
    """

    def __init__(
        self,
        kernel: ArrayLike,
        input_shape: Sequence[int],
        *,
        strides: Sequence[int] = (1, 1),
        padding: Sequence[Sequence[int]] = ((0, 0), (0, 0)),
        dilations: Sequence[int] = (1, 1),
        groups: int = 1,
    ) -> None:
        height, width, channels = as_integers(input_shape, "input_shape", shape=(3,), least=1)
        strides = as_integers(strides, "strides", shape=(2,), least=1)
        padding = as_integers(padding, "padding", shape=(2, 2), least=0)
        dilations = as_integers(dilations, "dilations", shape=(2,), least=1)
        groups = as_integers(groups, "groups", shape=(), least=1)
        magnitudes = _magnitudes(kernel, channels, groups)
        rows = _axis("height", height, magnitudes.shape[0], strides[0], dilations[0], padding[0])
        columns = _axis("width", width, magnitudes.shape[1], strides[1], dilations[1], padding[1])
        self.input_shape = (height, width, channels)
        self.output_shape = (rows.outputs, columns.outputs, magnitudes.shape[3])
        self.size = math.prod(self.input_shape) + math.prod(self.output_shape) - 1
        if self.size >= _MAX_VERTICES:
            raise InputError(f"The convolution has over {_MAX_VERTICES:,} inputs and outputs. Choose a smaller layer.")
        self._tables = build_conv_tables(magnitudes, rows, columns, groups)

    def diagrams(self, x: ArrayLike) -> np.ndarray:
        """As `DenseGraph.diagrams`, for inputs of shape (records, height, width, channels)."""
        x = as_records(x, self.input_shape)
        # The kernel writes each weight's bits negated, so that NumPy's ascending integer sort puts the largest first.
        trees = np.empty((len(x), self.size), np.int32)
        scratch = new_conv_scratch(self._tables)
        for record, tree in zip(x, trees, strict=True):
            span_convolution(self._tables, scratch, record.reshape(-1), tree)
            tree.sort()
            np.negative(tree, out=tree)
        return trees.view(np.float32)


def _magnitudes(kernel: ArrayLike, channels: int, groups: int) -> np.ndarray:
    magnitudes = as_magnitudes(kernel, ("height", "width", "input channels // groups", "output channels"))
    if magnitudes.shape[2] * groups != channels or magnitudes.shape[3] % groups:
        raise InputError(
            f"A kernel of shape {magnitudes.shape} does not fit {channels} input channels with groups={groups}. "
            "Pass one whose third axis is input channels / groups, and whose last is a multiple of groups."
        )
    return magnitudes


def _axis(name: str, inputs: int, taps: int, stride: int, dilation: int, padding: Sequence[int]) -> Axis:
    padded, reach = inputs + sum(padding), (taps - 1) * dilation + 1
    if reach > padded:
        raise InputError(
            f"The kernel spans {reach} cells of a padded {name} of {padded}. Pass a larger input or more padding."
        )
    stride = min(stride, padded)  # A longer one gives the same single output, and only adds empty phases.
    return Axis(inputs, (padded - reach) // stride + 1, taps, stride, dilation, padding[0])
