"""What the steps of a job pass on, and the bytes of the elements that cross a shuffle.

A runner keeps those in its checkpoints and savepoints. They are JSON that states its version, and only the release
that wrote them reads them.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from apache_beam.coders import Coder, registry

from tu_transforms.drift.summary import WindowSummary
from tu_transforms.runs.plans import Work
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.storage import versions

_VERSION = 3


@dataclass(frozen=True)
class Ranges:
    """Work that one worker does at once. It is of one plan, topic and file, and has no partition twice."""

    work: list[Work]

    @classmethod
    def of(cls, work: Sequence[Work], most: int) -> Iterator["Ranges"]:
        """Join a plan's small ranges, up to so many records. Each costs a fetch, a call of the model and a summary."""
        for _, alike in itertools.groupby(work, lambda one: (one.topic, one.file)):
            joined: dict[int, Work] = {}
            size = 0
            for one in alike:
                if joined and (size + one.stop - one.start > most or one.partition in joined):
                    yield cls(list(joined.values()))
                    joined = {}
                    size = 0
                joined[one.partition] = one
                size += one.stop - one.start
            yield cls(list(joined.values()))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Ranges":
        return cls([Work(**work) for work in stored["work"]])


@dataclass(frozen=True)
class FileEnd:
    """Says how many pieces a file has. It may overtake some of them."""

    file: str
    pieces: int


@dataclass(frozen=True)
class Tick:
    """Says that a window is closing. Beam emits nothing for an empty window, so this is how silence shows."""

    index: int


@dataclass(frozen=True)
class FilePiece:
    """Scored batches, with their late records marked, that belong to one output file. It crosses no shuffle."""

    file: str
    batches: list[ScoredBatch]
    counted: list[ScoredBatch] | None = None
    """The batches for the windows, if those are others, as when a stopped job's records are read again."""
    pieces: int = 1
    """How many of the file's pieces it stands for."""

    @property
    def for_windows(self) -> list[ScoredBatch]:
        return self.batches if self.counted is None else self.counted


_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Ranges, FileEnd, Tick, WindowSummary, ScoredBatch)}


class Shuffled:
    """The type hint of a PCollection whose elements cross a shuffle. It selects `ElementCoder`."""


class ElementCoder(Coder):
    def encode(self, element: Any) -> bytes:
        content = element.to_json() if hasattr(element, "to_json") else vars(element)
        return versions.dumps({type(element).__name__: content}, _VERSION).encode()

    def decode(self, encoded: bytes) -> Any:
        ((name, content),) = versions.loads(encoded, "An element that the job saved", _VERSION).items()
        kind = _KINDS[name]
        return kind.from_json(content) if hasattr(kind, "from_json") else kind(**content)


registry.register_coder(Shuffled, ElementCoder)
