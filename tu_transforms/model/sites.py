"""The places in a model where a kernel meets the records."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from tu_transforms.model.layers import Geometry, UnusableLayer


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


class Convolution(Protocol):
    """How a runtime lays out one convolution."""

    @property
    def settings(self) -> tuple[str, ...]:
        """The tensors whose values `geometry` needs."""

    def images(self, value: np.ndarray) -> np.ndarray:
        """Return an input or an output as (records, h, w, c)."""

    def kernel(self, value: np.ndarray) -> np.ndarray:
        """Return the kernel as (kh, kw, inputs of a group, outputs)."""

    def geometry(self, image: tuple[int, ...], kernel: tuple[int, ...], values: Mapping[str, np.ndarray]) -> Geometry:
        """Return the settings for an input of shape `image`, given the values of the tensors `settings`."""


@dataclass(frozen=True)
class Site:
    """An operation that applies a kernel. `input`, `kernel` and `output` name tensors.

    `outer` says how the rows of a product's input belong to records, as in `by_record`.
    """

    name: str
    kind: str
    form: Product | Convolution
    input: str
    kernel: str
    output: str
    outer: int = 1
    bias: tuple[str, float] | None = None
    """The tensor that the operation itself adds to its output, and its factor."""
    factor: float = 1
    """What the operation multiplies its product by."""
    is_averaged: bool = False
    """Whether a convolution is read as a dense layer, whose input is the mean over positions."""

    @property
    def constants(self) -> list[str]:
        return [self.kernel, *(self.bias or ())[:1]]

    def added(self, values: Mapping[str, np.ndarray]) -> np.ndarray | float:
        return values[self.bias[0]].astype(np.float32) * self.bias[1] if self.bias else 0

    def activations(self, value: np.ndarray, records: int) -> np.ndarray:
        """The value of `input` as (records, positions, m), or as (records, h, w, c) for a convolution."""
        if not isinstance(self.form, Product):
            images = self.form.images(value)
            return images.mean(axis=(1, 2))[:, None] if self.is_averaged else images
        if self.form.data == "...ij" and self.form.summed == "j" and self.outer == 1:  # Nothing to rearrange.
            return value.reshape(records, -1, value.shape[-1])
        return by_record(self.form.inputs(value), records, self.outer)


def uniquely_named(sites: Sequence[Site | UnusableLayer]) -> list[Site | UnusableLayer]:
    """Name the nameless by their position, and number the repeats of a name."""
    given, names = {site.name for site in sites}, list[str]()
    for position, site in enumerate(sites):
        name = stem = site.name or f"{site.kind}_{position}"
        repeat = 0
        while name in names or (name != site.name and name in given):
            repeat += 1
            name = f"{stem}_{repeat}"
        names.append(name)
    return [replace(site, name=name) for site, name in zip(sites, names, strict=True)]
