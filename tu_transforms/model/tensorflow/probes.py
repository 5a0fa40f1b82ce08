"""Made-up records that a model accepts: numbers, words of its vocabularies, encoded images and tf.Examples."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from tu_transforms.model.runtime import OPEN_AXIS_LENGTHS, probe_numbers
from tu_transforms.model.tensorflow.examples import Feature
from tu_transforms.model.tensorflow.graph import FlatGraph
from tu_transforms.records.examples import serialize
from tu_transforms.records.spec import InputSpec

_IMAGE_OPS = {"DecodeImage", "DecodeJpeg", "DecodePng", "DecodeAndCropJpeg"}


@dataclass(frozen=True)
class Recipe:
    """How to make up records. `length` is that of open axes and of the sides of encoded images."""

    length: int
    constant: int | None = None
    known_words: bool = False
    words: int = 1
    channels: int = 3


class Probes:
    """A maker of records for one signature."""

    def __init__(self, graph: FlatGraph, inputs: Sequence[InputSpec], features: Mapping[str, list[Feature]]) -> None:
        self._graph, self._inputs, self._features = graph, inputs, features
        self._images = _feeding(graph, _IMAGE_OPS)
        self._base64 = _feeding(graph, {"DecodeBase64"})
        self._vocabularies = _vocabularies(graph)

    def recipes(self) -> Iterator[Recipe]:
        for length in OPEN_AXIS_LENGTHS:
            for channels in (3, 1) if self._images else (3,):
                for constant in (None, 1, 0):
                    for known_words in (True, False) if self._vocabularies else (False,):
                        yield Recipe(length, constant, known_words, channels=channels)

    def resized(self, recipe: Recipe) -> list[Recipe]:
        if not any(spec.dtype == "string" or None in spec.shape for spec in self._inputs):
            return []
        lengths = (recipe.length + 64, recipe.length + 1, recipe.length // 2 + 1)
        return [replace(recipe, length=length, words=words) for length, words in zip(lengths, (9, 2, 1), strict=True)]

    def make(self, recipe: Recipe, count: int) -> list[np.ndarray]:
        generator = np.random.default_rng(0)
        arrays = []
        for spec, tensor in zip(self._inputs, self._graph.inputs, strict=True):
            if not spec.features:
                arrays.append(self._values(spec, tensor, recipe, count, generator))
                continue
            columns = {
                feature.spec.name: self._values(feature.spec, feature.tensor, recipe, count, generator)
                for feature in self._features[spec.name]
            }
            rows = [serialize({name: column[[row]] for name, column in columns.items()}) for row in range(count)]
            arrays.append(np.array(rows, object).reshape(count, *(1 for _ in spec.shape)))
        return arrays

    def _values(
        self, spec: InputSpec, tensor: str, recipe: Recipe, count: int, generator: np.random.Generator
    ) -> np.ndarray:
        shape = (count, *(recipe.length if axis is None else axis for axis in spec.shape))
        draws = generator.random(shape) if recipe.constant is None else np.full(shape, recipe.constant)
        vocabulary = self._vocabularies.get((tensor, spec.dtype == "string")) if recipe.known_words else None
        if spec.dtype == "string" and tensor in self._images:
            texts = [_jpeg(recipe, generator) for _ in draws.flat]
            texts = [base64.urlsafe_b64encode(text) for text in texts] if tensor in self._base64 else texts
        elif spec.dtype == "string":
            words = _pick(np.array([b"0", b"1"], object) if vocabulary is None else vocabulary, draws)
            texts = [b" ".join([word] * recipe.words) for word in words.flat]
        elif vocabulary is not None and "int" in spec.dtype:
            return _pick(vocabulary, draws).astype(spec.dtype)
        else:
            return probe_numbers(draws, spec.dtype)
        return np.array(texts, object).reshape(shape)


def _pick(choices: np.ndarray, draws: np.ndarray) -> np.ndarray:
    return choices[(draws * (len(choices) - 1)).round().astype(int)]


def _jpeg(recipe: Recipe, generator: np.random.Generator) -> bytes:
    """A small image. Each of TensorFlow's decoders reads JPEG, whatever its name."""
    pixels = generator.integers(256, size=(recipe.length, recipe.length, recipe.channels), dtype=np.uint8)
    return tf.io.encode_jpeg(pixels).numpy()


def _feeding(graph: FlatGraph, ops: set[str]) -> set[str]:
    """The tensors that lead to one of `ops`, which may be inside a loop."""
    tensors: set[str] = set()
    for node in graph.nodes.values():
        if node.op in ops or any(inner.op in ops for body in graph.bodies([node]) for inner in body.node_def):
            tensors |= graph.upstream(node)
    return tensors


def _vocabularies(graph: FlatGraph) -> dict[tuple[str, bool], np.ndarray]:
    """The keys of lookup tables, by each tensor that leads to the table and by whether they are text."""
    found: dict[tuple[str, bool], np.ndarray] = {}
    for node in graph.nodes.values():
        if node.op != "LookupTableFindV2" or (table := graph.captured(node.input[0])) is None:
            continue
        types = {"Tkeys": node.attr["Tin"].type, "Tvalues": node.attr["Tout"].type}
        keys = np.sort(tf.raw_ops.LookupTableExportV2(table_handle=table, **types).keys.numpy())
        for tensor in graph.upstream(node) if keys.size else ():
            found.setdefault((tensor, keys.dtype == object), keys)
    return found
