"""Reading any matrix product as `output = input @ kernel`."""

import math
import re
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Product:
    """The axes of a product in Einstein notation. The kernel's `summed` axes are its inputs, `kept` its outputs."""

    data: str
    weights: str
    result: str
    summed: str
    kept: str

    @classmethod
    def of(cls, equation: str, side: int) -> Self | None:
        """The product whose operand number `side` holds the records, or None if the other is no matrix."""
        left, right, result = re.split(",|->", equation)
        data, weights = (right, left) if side else (left, right)
        axes = weights.replace("...", "")
        summed = "".join(axis for axis in axes if axis in data and axis not in result)
        kept = "".join(axis for axis in axes if axis not in data and axis in result)
        reduced = set(data) - set(result) - set(summed)
        if not summed or not kept or len(summed + kept) != len(axes) or reduced:
            return None
        return cls(data, weights, result, summed, kept)

    def matrix(self, kernel: np.ndarray) -> np.ndarray | None:
        """The kernel as (inputs, outputs), or None if it is a stack of several."""
        stack = np.einsum(f"{self.weights}->...{self.summed}{self.kept}", kernel)
        matrices = stack.reshape(-1, math.prod(stack.shape[-len(self.kept) :]))
        inputs = math.prod(stack.shape[-len(self.summed + self.kept) : -len(self.kept)])
        return matrices if len(matrices) == inputs else None

    def inputs(self, value: np.ndarray) -> np.ndarray:
        """The data operand, with the layer's inputs on the last axis."""
        return _merge(np.einsum(f"{self.data}->{self._positions}{self.summed}", value), len(self.summed))

    def outputs(self, value: np.ndarray) -> np.ndarray:
        """The result, laid out like `inputs`."""
        return _merge(np.einsum(f"{self.result}->{self._positions}{self.kept}", value), len(self.kept))

    @property
    def _positions(self) -> str:
        return "".join(axis for axis in self.data if axis not in self.summed)


def by_record(rows: np.ndarray, records: int, outer: int) -> np.ndarray:
    """Regroup (..., m) as (records, positions, m), where the rows run through the batch `outer` times.

    `outer` is 1 for a batch-major tensor, and the number of steps for a time-major one.
    """
    width = rows.shape[-1]
    return rows.reshape(outer, records, -1, width).swapaxes(0, 1).reshape(records, -1, width)


def _merge(array: np.ndarray, axes: int) -> np.ndarray:
    return array.reshape(*array.shape[:-axes], math.prod(array.shape[-axes:]))
