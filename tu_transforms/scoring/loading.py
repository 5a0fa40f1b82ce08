"""One copy of each model and reference per process, however many threads and steps ask for it."""

import functools
import threading
from typing import TYPE_CHECKING

from tu_transforms.io import files, reference_file
from tu_transforms.io.reference import Reference

if TYPE_CHECKING:
    from tu_transforms.model.model import Model

_LOCK = threading.RLock()


def shared_model(path: str, layers: tuple[str, ...] | None = None) -> "Model":
    """Return the model at a path. One that was replaced on disk is loaded anew."""
    with _LOCK:
        model = _model(path, _stamp(path))
        return _with_layers(model, layers) if layers else model


def shared_reference(path: str) -> Reference:
    """Return the reference at a path. One that was replaced on disk is read anew."""
    with _LOCK:
        return _reference(path, _stamp(reference_file.location(path)))


@functools.lru_cache(maxsize=2)
def _model(path: str, stamp: object) -> "Model":
    from tu_transforms.model.model import Model  # Steps that need only the reference do without TensorFlow.

    return Model.load(path)


@functools.lru_cache(maxsize=2)
def _with_layers(model: "Model", layers: tuple[str, ...]) -> "Model":
    return model.with_layers(layers)


@functools.lru_cache(maxsize=2)
def _reference(path: str, stamp: object) -> Reference:
    return Reference.read(path)


def _stamp(path: str) -> tuple[files.Entry, ...]:
    return tuple(files.match(path))
