"""A converted text model, which takes the texts themselves."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tu_transforms.model.onnx.session import Session, as_text
from tu_transforms.model.package import TOKENIZER, WEIGHTS, Package
from tu_transforms.model.runtime import ProbeMaker
from tu_transforms.records.spec import InputSpec

_BATCH_TOKENS = 1024
_CHARACTERS_A_TOKEN = 100  # No more of a text is read, since the tokenizer would go through all of it before it cuts.
_WORK = 2000
_WORDS = ("good", "bad", "time", "water", "old", "new", "day", "and", "the")


class TextSession(Session):
    """Runs texts with equally many tokens together. None is padded, so none costs or changes another's score."""

    def __init__(self, folder: Path, output: str | None, package: Package) -> None:
        super().__init__(folder / WEIGHTS, output)
        self.inputs = (InputSpec("text", "string", (), work=_WORK),)
        self._tokenizer, self._longest = Tokenizer.from_file(str(folder / TOKENIZER)), package.max_tokens or 0

    def probes(self) -> ProbeMaker:
        lengths = {word: self._lengths([word, f"{word} {word}"]).tobytes() for word in _WORDS}
        return _Probes([word for word in _WORDS if lengths[word] == statistics.mode(lengths.values())])

    def batches(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        lengths = self._lengths(arrays[0])
        alike = ((length, np.flatnonzero(lengths == length)) for length in np.unique(lengths))
        cuts = ((rows, min(-(-len(rows) * length // _BATCH_TOKENS), len(rows))) for length, rows in alike)
        return [part for rows, parts in cuts for part in np.array_split(rows, max(parts, 1))]

    def feeds(self, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        encoded = self._encoded(arrays[0])
        ids, types = (np.array([getattr(one, name) for one in encoded], np.int64) for name in ("ids", "type_ids"))
        known = {"input_ids": ids, "token_type_ids": types, "attention_mask": np.ones_like(ids)}
        return {value.name: known[value.name] for value in self.graph.inputs}

    def _lengths(self, texts: Sequence[str] | np.ndarray) -> np.ndarray:
        return np.array([len(one.ids) for one in self._encoded(texts)])

    def _encoded(self, texts: Sequence[str] | np.ndarray) -> list:
        starts = (as_text(text[: _CHARACTERS_A_TOKEN * self._longest]) for text in texts)
        return [self._tokenizer.encode(text.encode(errors="replace").decode()) for text in starts]


class _Probes:
    """Makes texts of equally many tokens. A recipe is a number of words."""

    def __init__(self, words: list[str]) -> None:
        self._words = words

    def recipes(self) -> Iterator[int]:
        yield 5

    def resized(self, recipe: int) -> list[int]:
        return [recipe + 2]

    def make(self, recipe: int, count: int) -> list[np.ndarray]:
        return [np.array([" ".join([self._words[row % len(self._words)]] * recipe) for row in range(count)], object)]
