"""Running an ONNX model."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from tu_transforms.errors import ModelError, RecordError
from tu_transforms.model.head import chosen_head
from tu_transforms.model.onnx.graph import POOLED_SUFFIX, Graph, attributes
from tu_transforms.model.onnx.sites import class_names, find_heads, find_sites
from tu_transforms.model.runtime import (
    OPEN_AXIS_LENGTHS,
    OutputSpec,
    ProbeMaker,
    Runtime,
    Tap,
    as_text,
    first_line,
    probe_numbers,
)
from tu_transforms.model.sites import Site
from tu_transforms.records.spec import InputSpec
from tu_transforms.settings import REGRESSION

_VOCABULARIES = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s")

Recipe = tuple[int, int | None]
"""The length of open axes, and the value of all numbers, or None for random ones."""


class Session(Runtime):
    """A loaded ONNX model."""

    def __init__(self, graph: Graph, output: str | None) -> None:
        self.graph = graph
        described = [(value.name, *_described(value)) for value in self.graph.inputs]
        if odd := [name for name, dtype, shape in described if not shape or dtype == "other"]:
            raise ModelError(
                f"The model's input {odd[0]} is no batch of records. "
                "Export it with tensors of known rank as inputs, the batch axis first."
            )
        self.inputs = self._graph_inputs = tuple(InputSpec(name, dtype, shape[1:]) for name, dtype, shape in described)
        self.batch_size = next((shape[0] for _, _, shape in described if shape[0]), None)
        outputs = ((name, *_described(value)) for name, value in self.graph.outputs.items())
        self.outputs = tuple(OutputSpec(name, dtype, shape[1:]) for name, dtype, shape in outputs)
        self.head = chosen_head(find_heads(self.graph, output), output)
        self.sites = find_sites(self.graph, self.head.tensor)
        self.class_names = class_names(self.graph)
        if graph.model.producer_name == "skl2onnx" and list(graph.outputs) == ["variable"]:
            self.task = REGRESSION  # Its classifiers have a label beside their probabilities.

    def probes(self) -> ProbeMaker:
        return Probes(self.graph, self.inputs)

    def to_pool(self, site: Site) -> str:
        """The runtime keeps images in a layout of its own, and pools them faster than it hands them out."""
        return site.input + POOLED_SUFFIX if site.kind == "conv" else site.input

    def call(self, arrays: Sequence[np.ndarray], output: str) -> np.ndarray:
        session = self.graph.session(None if output in self.graph.outputs else [output])
        (found,) = session.run([output], self.feeds(arrays))
        if isinstance(found, list):
            by_name = [{str(label): chance for label, chance in row.items()} for row in found]
            return np.array([[row[name] for name in self.class_names] for row in by_name], np.float32)
        return np.asarray(found)

    def tap(self, fetches: Sequence[str]) -> Tap:
        stored = {name: self.graph.constant(name) for name in fetches if name in self.graph.initializers}
        session = self.graph.session([name for name in fetches if name not in stored])

        def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            try:
                computed = iter(session.run(None, self.feeds(arrays)))
            except MemoryError:
                raise
            except Exception as error:  # The runtime's errors have no public class.
                raise RecordError(f"The model failed: {first_line(error).rpartition('Status Message: ')[2]}") from error
            return [stored[name] if name in stored else next(computed) for name in fetches]

        return run

    def feeds(self, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Return the graph's inputs. ONNX Runtime would take the bytes of a text for `b'...'`."""
        return {
            spec.name: np.frompyfunc(as_text, 1, 1)(array) if spec.dtype == "string" else array
            for spec, array in zip(self._graph_inputs, arrays, strict=True)
        }


class Probes:
    """A maker of numbers, and of the categories that the graph's encoders know."""

    def __init__(self, graph: Graph, inputs: Sequence[InputSpec]) -> None:
        self._inputs = inputs
        self._known: dict[str, list[str | int]] = {}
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
        length, constant = recipe
        random = np.random.default_rng(0)
        arrays = []
        for spec in self._inputs:
            shape = (count, *(axis or length for axis in spec.shape))
            draws = random.random(shape) if constant is None else np.full(shape, constant)
            if spec.dtype == "string" or ("int" in spec.dtype and spec.name in self._known):
                dtype = object if spec.dtype == "string" else spec.dtype
                words = np.array(self._known.get(spec.name, ["0", "1"]), dtype)
                arrays.append(words[(draws * (len(words) - 1)).round().astype(int)])
            else:
                arrays.append(probe_numbers(np.ones(shape, int) if "mask" in spec.name else draws, spec.dtype))
        return arrays


def _described(value: Any) -> tuple[str, tuple[int | None, ...]]:
    """Return a tensor's type and its whole shape. Lists, maps and types that NumPy lacks are "other"."""
    tensor = value.type.tensor_type
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    if tensor.elem_type in (TensorProto.STRING, TensorProto.UNDEFINED):
        return "string" if tensor.elem_type else "other", shape
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return dtype.name if dtype.kind in "biuf" and dtype.isbuiltin == 1 else "other", shape
