"""How a kernel slides over an image. A sequence is an image of height 1."""

from dataclasses import dataclass

import numpy as np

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
