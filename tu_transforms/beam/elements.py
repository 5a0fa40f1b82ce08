"""What the steps of a streaming job pass on, beside scored batches and summaries."""

from dataclasses import dataclass

from tu_transforms.scoring.scored import ScoredBatch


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
