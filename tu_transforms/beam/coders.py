"""The bytes of the elements that cross a shuffle, which a runner keeps in its checkpoints and savepoints.

An element is JSON that states its version. Only the release that wrote it reads it.
"""

from typing import Any

from apache_beam.coders import Coder, registry

from tu_transforms.beam.elements import FileEnd, Tick
from tu_transforms.drift.summary import WindowSummary
from tu_transforms.runs.plans import Work
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.storage import versions

_VERSION = 3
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
