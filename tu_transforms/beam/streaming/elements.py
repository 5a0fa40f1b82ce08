"""What a streaming source gives the rest of the pipeline."""

from dataclasses import dataclass

from tu_transforms.scoring.scored import ScoredBatch


@dataclass(frozen=True)
class Piece:
    """Scored batches, with their late records marked, that belong to one output file."""

    file: str
    batches: list[ScoredBatch]


@dataclass(frozen=True)
class FileEnd:
    """Says how many pieces a file has. It may overtake some of them."""

    file: str
    pieces: int


@dataclass(frozen=True)
class Tick:
    """Says that a window is closing. Beam emits nothing for an empty window, so this is how silence shows."""

    index: int
