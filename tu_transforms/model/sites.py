"""The places in a model where a kernel meets the records."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tu_transforms.model.geometry import Geometry
from tu_transforms.model.products import Product, by_record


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

    def activations(self, value: np.ndarray, records: int) -> np.ndarray:
        """The value of `input` as (records, positions, m), or as (records, h, w, c) for a convolution."""
        if not isinstance(self.form, Product):
            return self.form.images(value)
        if self.form.data == "...ij" and self.form.summed == "j" and self.outer == 1:  # Nothing to rearrange.
            return value.reshape(records, -1, value.shape[-1])
        return by_record(self.form.inputs(value), records, self.outer)
