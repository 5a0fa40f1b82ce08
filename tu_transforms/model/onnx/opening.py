"""Opening an ONNX file or a folder that `tu convert` wrote, whose text models take the texts themselves."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tu_transforms.errors import ModelError
from tu_transforms.model.onnx.graph import Graph
from tu_transforms.model.onnx.session import Session
from tu_transforms.model.onnx.tokenizing import tokenizing_of
from tu_transforms.model.package import TEXT_COLUMNS, TOKENIZER, WEIGHTS, Package
from tu_transforms.model.runtime import ProbeMaker, Runtime, as_text
from tu_transforms.records.spec import InputSpec

_BATCH_TOKENS = 1024
_CHARACTERS_A_TOKEN = 100  # No more of a text is read, since the tokenizer would go through all of it before it cuts.
_WORK = 2000
_WORDS = ("good", "bad", "time", "water", "old", "new", "day", "and", "the")


def open_model(path: Path, shown_as: str, signature: str | None, output: str | None) -> Runtime:
    """Load a model from a local path."""
    if signature is not None:
        raise ModelError("An ONNX model has no signatures. Leave out `signature`.")
    if not path.exists():
        raise ModelError(f"There is no model at {shown_as}. Check the path.")
    if path.name == WEIGHTS:  # Without its description, a converted model would lose its task and its way of feeding.
        path = path.parent
    graph = Graph.read(path / WEIGHTS if path.is_dir() else path)
    package = Package.read(path)
    if package is None:
        return Session(graph, output)
    session = TextSession(graph, output, path, package) if package.max_tokens else Session(graph, output)
    session.inputs = tuple(dataclasses.replace(spec, crop=package.crop) for spec in session.inputs)
    session.class_names = package.class_names
    session.task = package.task
    return session


class TextSession(Session):
    """Runs texts with equally many tokens together. None is padded, so none costs or changes another's score."""

    def __init__(self, graph: Graph, output: str | None, folder: Path, package: Package) -> None:
        super().__init__(graph, output)
        names, pair = TEXT_COLUMNS[: package.texts or 1], None if package.texts else TEXT_COLUMNS[1]
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        text = InputSpec("", "string", (), work=_WORK, possible_pair=pair, tokenizing=tokenizing_of(self._tokenizer))
        self.inputs = tuple(dataclasses.replace(text, name=name) for name in names)
        self._prompt = package.prompt
        most = _CHARACTERS_A_TOKEN * (package.max_tokens or 0)
        keeps_end = (self._tokenizer.truncation or {}).get("direction") == "left"
        self._read = slice(-most, None) if keeps_end else slice(most)

    def probes(self) -> ProbeMaker:
        lengths = {word: self._lengths([[word, f"{word} {word}"]]).tobytes() for word in _WORDS}
        words = [word for word in _WORDS if lengths[word] == statistics.mode(lengths.values())]
        return _Probes(words, len(self.inputs))

    def batches(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        lengths = self._lengths(arrays)
        alike = ((length, np.flatnonzero(lengths == length)) for length in np.unique(lengths))
        cuts = ((rows, min(-(-len(rows) * length // _BATCH_TOKENS), len(rows))) for length, rows in alike)
        return [part for rows, parts in cuts for part in np.array_split(rows, max(parts, 1))]

    def feeds(self, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        encoded = self._encoded(arrays)
        ids, types = (np.array([getattr(one, name) for one in encoded], np.int64) for name in ("ids", "type_ids"))
        known = {"input_ids": ids, "token_type_ids": types, "attention_mask": np.ones_like(ids)}
        return {value.name: known[value.name] for value in self.graph.inputs}

    def _lengths(self, columns: Sequence[Any]) -> np.ndarray:
        return np.array([len(one.ids) for one in self._encoded(columns)])

    def _encoded(self, columns: Sequence[Any]) -> list:
        """To Transformers, an empty second text is none."""
        records = zip(*(map(self._cut, texts) for texts in columns), strict=True)
        return [self._tokenizer.encode(self._prompt + text, *filter(None, pair)) for text, *pair in records]

    def _cut(self, text: str | bytes) -> str:
        return as_text(text[self._read]).encode(errors="replace").decode()


class _Probes:
    """Makes texts of equally many tokens. A recipe is a number of words."""

    def __init__(self, words: list[str], inputs: int) -> None:
        self._words = words
        self._inputs = inputs

    def recipes(self) -> Iterator[int]:
        yield 5

    def resized(self, recipe: int) -> list[int]:
        return [recipe + 2]

    def make(self, recipe: int, count: int) -> list[np.ndarray]:
        texts = [" ".join([self._words[row % len(self._words)]] * recipe) for row in range(count)]
        return [np.array(texts, object)] * self._inputs
