"""Made-up records that an ONNX model accepts."""

from collections.abc import Iterator, Sequence

import numpy as np

from tu_transforms.model.onnx.graph import Graph, attributes
from tu_transforms.model.runtime import OPEN_AXIS_LENGTHS, probe_numbers
from tu_transforms.records.spec import InputSpec

Recipe = tuple[int, int | None]
"""The length of open axes, and the value of all numbers, or None for random ones."""

_VOCABULARIES = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s")


class Probes:
    """A maker of numbers, and of the categories that the graph's encoders know."""

    def __init__(self, graph: Graph, inputs: Sequence[InputSpec]) -> None:
        self._inputs, self._known = inputs, dict[str, list[str | int]]()
        for node in graph.model.graph.node:
            if node.domain == "ai.onnx.ml" and (names := attributes(node).keys() & _VOCABULARIES):
                words = [word.decode() if isinstance(word, bytes) else word for word in attributes(node)[min(names)]]
                for earlier in (node, *graph.ancestors(node.input)):
                    self._known |= dict.fromkeys(earlier.input, words)

    def recipes(self) -> Iterator[Recipe]:
        return ((length, constant) for length in OPEN_AXIS_LENGTHS for constant in (None, 1, 0))

    def resized(self, recipe: Recipe) -> list[Recipe]:
        length, constant = recipe
        is_open = any(None in spec.shape for spec in self._inputs)
        return [(other, constant) for other in (length + 64, length + 1, length // 2 + 1) if is_open]

    def make(self, recipe: Recipe, count: int) -> list[np.ndarray]:
        (length, constant), random, arrays = recipe, np.random.default_rng(0), []
        for spec in self._inputs:
            shape = (count, *(axis or length for axis in spec.shape))
            draws = random.random(shape) if constant is None else np.full(shape, constant)
            if spec.dtype == "string" or ("int" in spec.dtype and spec.name in self._known):
                words = np.array(
                    self._known.get(spec.name, ["0", "1"]), object if spec.dtype == "string" else spec.dtype
                )
                arrays.append(words[(draws * (len(words) - 1)).round().astype(int)])
            else:
                arrays.append(probe_numbers(np.ones(shape, int) if "mask" in spec.name else draws, spec.dtype))
        return arrays
