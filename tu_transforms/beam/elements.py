"""What the steps of a streaming job pass on, beside scored batches and summaries."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from tu_transforms.scoring.scored import ScoredBatch


@dataclass(frozen=True)
class _Plain:
    def to_json(self) -> dict[str, Any]:
        """Return the fields."""
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Undo `to_json`."""
        return cls(**stored)


@dataclass(frozen=True)
class Work(_Plain):
    """A range of Kafka offsets, the output file that it belongs to, and the last window that is closed to it."""

    partition: int
    start: int
    stop: int
    file: str
    closed: int | None


@dataclass(frozen=True)
class FileEnd(_Plain):
    """Says how many pieces a file has. It may overtake some of them."""

    file: str
    pieces: int


@dataclass(frozen=True)
class Tick(_Plain):
    """Says that a window is closing. Beam emits nothing for an empty window, so this is how silence shows."""

    index: int


@dataclass(frozen=True)
class FilePiece:
    """Scored batches, with their late records marked, that belong to one output file. It crosses no shuffle."""

    file: str
    batches: list[ScoredBatch]
