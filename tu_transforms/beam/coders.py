"""The bytes of the elements that cross a shuffle, which a runner keeps in its checkpoints and savepoints.

An element is JSON that states its version, and names no module. Version 1 was Beam's pickle of the object, so this
file also knows where those classes were.
"""

import io
import pickle
from typing import Any

from apache_beam.coders import Coder, FastPrimitivesCoder, registry

from tu_transforms.beam.elements import FileEnd, Tick, Work
from tu_transforms.drift.summary import Summary, WindowSummary
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.storage import versions

_VERSION = 2
_PICKLE = b"\x80"
_VERSION_1_CLASSES = {
    ("tu_transforms.live.planner", "Work"): Work,
    ("tu_transforms.beam.streaming.elements", "FileEnd"): FileEnd,
    ("tu_transforms.beam.streaming.elements", "Tick"): Tick,
    ("tu_transforms.detect.summary", "Summary"): Summary,
    ("tu_transforms.detect.summary", "WindowSummary"): WindowSummary,
    ("tu_transforms.scoring.scored", "ScoredBatch"): ScoredBatch,
}
_KINDS = {"work": Work, "file_end": FileEnd, "tick": Tick, "window": WindowSummary, "batch": ScoredBatch}
_NAMES = {kind: name for name, kind in _KINDS.items()}


class Shuffled:
    """The type hint of a PCollection whose elements cross a shuffle. It selects `ElementCoder`."""


class ElementCoder(FastPrimitivesCoder):
    """Keeps the framing of Beam's default coder, which wrote version 1."""

    def __init__(self) -> None:
        super().__init__(_ContentCoder())

    def is_kv_coder(self) -> bool:
        return False


def dumps(element: Any) -> str:
    """Return an element, or None, as JSON."""
    content = element.to_json() if hasattr(element, "to_json") else element and vars(element)
    return versions.dumps({_NAMES.get(type(element), "window"): content}, _VERSION)


def loads(text: str | bytes) -> Any:
    ((name, content),) = versions.loads(text, "An element that the job saved", _VERSION).items()
    kind = _KINDS[name]
    return content and (kind.from_json(content) if hasattr(kind, "from_json") else kind(**content))


class _ContentCoder(Coder):
    def encode(self, element: Any) -> bytes:
        return dumps(element).encode()

    def decode(self, encoded: bytes) -> Any:
        return _completed(_Version1(io.BytesIO(encoded)).load()) if encoded.startswith(_PICKLE) else loads(encoded)


class _Version1(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _VERSION_1_CLASSES.get((module, name)) or super().find_class(module, name)


def _completed(value: Any) -> Any:
    """Return an unpickled element, with the defaults of the fields that were added since."""
    if type(value) in _VERSION_1_CLASSES.values():
        return type(value)(**{name: _completed(item) for name, item in vars(value).items()})
    return {name: _completed(item) for name, item in value.items()} if type(value) is dict else value


registry.register_coder(Shuffled, ElementCoder)
