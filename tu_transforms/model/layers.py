"""The layers of a model, as callers see them."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Protocol

import numpy as np

from tu_transforms.errors import ModelError

Pair = tuple[int, int]


@dataclass(frozen=True)
class Geometry:
    """The settings of a convolution, each as (height, width). `padding` holds (before, after) for both."""

    strides: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))
    dilations: Pair = (1, 1)
    groups: int = 1

    def reach(self, kernel_shape: tuple[int, ...], axis: int) -> int:
        """How many pixels the kernel spans along an axis."""
        return (kernel_shape[axis] - 1) * self.dilations[axis] + 1

    def output_shape(self, input_shape: tuple[int, ...], kernel_shape: tuple[int, ...]) -> tuple[int, int, int]:
        height, width = (
            (input_shape[axis] + sum(self.padding[axis]) - self.reach(kernel_shape, axis)) // self.strides[axis] + 1
            for axis in (0, 1)
        )
        return height, width, kernel_shape[3]

    def convolve(self, x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        """The convolution of x (records, h, w, c) in NumPy, to check TensorFlow's against."""
        height, width, channels = self.output_shape(x.shape[1:], kernel.shape)
        padded = np.pad(x, [(0, 0), *self.padding, (0, 0)])
        total = np.zeros((self.groups, len(x) * height * width, channels // self.groups), np.float32)
        for row, column in np.ndindex(kernel.shape[:2]):
            top, left = row * self.dilations[0], column * self.dilations[1]
            seen = padded[:, top :: self.strides[0], left :: self.strides[1]][:, :height, :width]
            weights = kernel[row, column].reshape(kernel.shape[2], self.groups, -1)
            total += seen.reshape(-1, self.groups, kernel.shape[2]).swapaxes(0, 1) @ weights.swapaxes(0, 1)
        return total.swapaxes(0, 1).reshape(len(x), height, width, channels)


class ActivationGraph(Protocol):
    def diagrams(self, x: np.ndarray) -> np.ndarray: ...


class CutGraph(Protocol):
    input_shape: tuple[int, ...]

    def diagrams(self, x: np.ndarray) -> list[np.ndarray]: ...


@dataclass(frozen=True, eq=False)
class Layer:
    """A layer that can be monitored. `weights` is its kernel: float32, read-only, of shape `shape`.

    A "dense" kernel is (m, n), and `input_shape` is (m,) or (positions, m). A "conv" kernel is
    (kh, kw, inputs of a group, outputs), `input_shape` is (h, w, c), and `geometry` holds its settings.
    `is_head` marks the layer whose outputs become the prediction, if only after they are pooled over positions.
    """

    name: str
    kind: str
    shape: tuple[int, ...]
    weights: np.ndarray = field(repr=False)
    input_shape: tuple[int, ...]
    geometry: Geometry | None = None
    is_head: bool = False

    @property
    def default(self) -> bool:
        """Whether it is monitored unless others are chosen."""
        return self.sees_vector or self.is_head

    @property
    def sees_vector(self) -> bool:
        """Whether it is a dense layer that sees one vector a record."""
        return len(self.input_shape) == 1

    @property
    def positions(self) -> int:
        """How many times the kernel is applied to a record."""
        shape = self.geometry.output_shape(self.input_shape, self.shape) if self.geometry else self.input_shape
        return math.prod(shape[:-1])

    @property
    def edges(self) -> int:
        """The number of products for a record, those with padding included."""
        return self.positions * self.weights.size

    @property
    def size(self) -> int:
        """The length of its diagrams."""
        return math.prod(self.input_shape) + self.positions * self.shape[-1] - 1

    def activation_graph(self) -> ActivationGraph:
        """Build what computes its diagrams. Numba is imported only now."""
        if self.geometry:
            from tu_transforms.topology.conv import ConvGraph

            height, width, channels = self.input_shape
            return ConvGraph(self.weights, (height, width, channels), **asdict(self.geometry))
        if self.sees_vector:
            from tu_transforms.topology.dense import DenseGraph

            return DenseGraph(self.weights)
        from tu_transforms.topology.positions import PositionsGraph

        return PositionsGraph(self.weights, self.positions)

    def cut_graph(self, kept: np.ndarray) -> CutGraph:
        """Build what computes its planar diagrams, from the kernel entries with those flat indices."""
        from tu_transforms.topology.planar import PlanarGraph

        kernel = np.zeros(self.shape, np.float32)
        kernel.flat[kept] = self.weights.flat[kept]
        if self.geometry:
            return PlanarGraph(kernel, self.input_shape, **asdict(self.geometry))
        return PlanarGraph(kernel[None, None], (1, self.positions, self.shape[0]))


@dataclass(frozen=True)
class UnusableLayer:
    """A layer that was found but cannot be monitored."""

    name: str
    kind: str
    reason: str


def choose(
    names: Sequence[str] | None, available: Sequence[Layer], unusable: Sequence[UnusableLayer]
) -> tuple[Layer, ...]:
    """The layers called `names`, in forward order, or the default ones for None."""
    if names is None:
        return tuple(layer for layer in available if layer.default)
    names = [names] if isinstance(names, str) else names
    known = [layer.name for layer in available]
    reasons = {layer.name: layer.reason for layer in unusable}
    fix = f"Choose from: {', '.join(known)}." if known else "The model has no layer to choose, so leave out `layers`."
    if not names:
        raise ModelError(f"No layer was chosen. {fix}")
    for name in names:
        if name in reasons:
            raise ModelError(f"Layer {name} cannot be monitored: {reasons[name]}. {fix}")
        if name not in known:
            raise ModelError(f"The model has no layer named {name!r}. {fix}")
    return tuple(layer for layer in available if layer.name in names)


def fingerprint(layers: Sequence[Layer]) -> str:
    return kernel_hash(layer.weights for layer in layers)


def kernel_hash(kernels: Iterable[np.ndarray]) -> str:
    """The SHA-256 of the kernels and their shapes, in order."""
    digest = hashlib.sha256()
    for kernel in kernels:
        digest.update(np.array(kernel.shape, "<i8").tobytes())
        digest.update(np.ascontiguousarray(kernel, "<f4").data)
    return digest.hexdigest()
