"""What stands in for a model where the records hold their vectors: an encoder without layers that changes nothing."""

from collections.abc import Iterator, Sequence

import numpy as np

from tu_transforms.model.head import Head
from tu_transforms.model.runtime import OutputSpec, Runtime, Tap
from tu_transforms.records.spec import InputSpec
from tu_transforms.settings import EMBEDDING


class Vectors(Runtime):
    """Its one input is named as the column, and is also its only tensor."""

    task = EMBEDDING

    def __init__(self, column: str, width: int) -> None:
        self._width = width
        self.inputs = (InputSpec(column, "float32", (width,)),)
        self.outputs = (OutputSpec(column, "float32", (width,)),)
        self.head = Head(column, "logits", column, column)
        self.sites = []

    def probes(self) -> "Vectors":
        return self

    def recipes(self) -> Iterator[int]:
        """A recipe is a seed."""
        yield 0

    def resized(self, recipe: int) -> list[int]:
        return []

    def make(self, recipe: int, count: int) -> list[np.ndarray]:
        return [np.random.default_rng(recipe).random((count, self._width), np.float32)]

    def call(self, arrays: Sequence[np.ndarray], output: str) -> np.ndarray:
        return arrays[0]

    def tap(self, fetches: Sequence[str]) -> Tap:
        return lambda arrays: [arrays[0]] * len(fetches)
