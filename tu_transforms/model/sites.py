"""The places in a model where a kernel meets the records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tu_transforms.model.geometry import Geometry
from tu_transforms.model.layers import UnusableLayer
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
    bias: tuple[str, float] | None = None
    """The tensor that the operation itself adds to its output, and its factor."""

    @property
    def constants(self) -> list[str]:
        return [self.kernel, *(self.bias or ())[:1]]

    def added(self, values: Mapping[str, np.ndarray]) -> np.ndarray | float:
        return values[self.bias[0]].astype(np.float32) * self.bias[1] if self.bias else 0

    def activations(self, value: np.ndarray, records: int) -> np.ndarray:
        """The value of `input` as (records, positions, m), or as (records, h, w, c) for a convolution."""
        if not isinstance(self.form, Product):
            return self.form.images(value)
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
