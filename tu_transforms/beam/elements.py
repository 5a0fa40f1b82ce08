"""What the steps of a job pass on, and the bytes of the elements that cross a shuffle.

A runner keeps those in its checkpoints and savepoints. They are JSON that states its version, and only the release
that wrote them reads them.
"""

from dataclasses import dataclass
from typing import Any

from apache_beam.coders import Coder, registry

from tu_transforms.drift.summary import WindowSummary
from tu_transforms.runs.plans import Work
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.storage import versions

_VERSION = 3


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


_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Work, FileEnd, Tick, WindowSummary, ScoredBatch)}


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
