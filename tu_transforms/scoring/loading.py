"""One copy of each model and reference per process, however many threads and steps ask for it."""

import dataclasses
import functools
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tu_transforms.errors import ModelError
from tu_transforms.io import files, reference_file
from tu_transforms.io.reference import Reference
from tu_transforms.model.edges import NEED_INITIAL, kept_entries
from tu_transforms.scoring.edge_choice import EdgeChoice

if TYPE_CHECKING:
    from tu_transforms.model.model import Model

_LOCK = threading.RLock()


@dataclass(frozen=True)
class ModelChoice:
    """The arguments of `Model.load`."""

    path: str
    layers: tuple[str, ...] | None = None
    signature: str | None = None
    output: str | None = None
    decision_threshold: float | None = None

    def to_json(self) -> dict[str, object]:
        """Return what a reference stores, in order to load its model the same way."""
        return {name: value for name, value in dataclasses.asdict(self).items() if name != "path"}


def shared_model(choice: ModelChoice) -> "Model":
    """Return a model. One that was replaced on disk is loaded anew."""
    with _LOCK:
        return _model(choice, _stamp(choice.path))


def shared_cut_model(choice: ModelChoice, edges: EdgeChoice) -> "Model":
    """Return a model that is cut to those edges, for building a reference."""
    with _LOCK:
        return _cut_model(shared_model(choice), choice, edges, edges.initial_model and _stamp(edges.initial_model))


def model_for(path: str, reference: Reference) -> "Model":
    """Return a model, loaded as a reference's was."""
    stored = reference.manifest["model_choice"]
    choice = ModelChoice(path, **stored | {"layers": None})
    try:
        return shared_model(choice)  # The reference finds its layers by their place, since their names drift.
    except ModelError:
        if not stored["layers"]:
            raise
    return shared_model(dataclasses.replace(choice, layers=tuple(stored["layers"])))


def shared_reference(path: str) -> Reference:
    """Return the reference at a path. One that was replaced on disk is read anew."""
    with _LOCK:
        return _reference(path, _stamp(reference_file.location(path)))


@functools.lru_cache(maxsize=2)
def _model(choice: ModelChoice, stamp: object) -> "Model":
    from tu_transforms.model.model import Model  # Steps that need only the reference do without TensorFlow.

    return Model.load(
        choice.path,
        choice.layers,
        signature=choice.signature,
        model_output=choice.output,
        decision_threshold=choice.decision_threshold,
    )


@functools.lru_cache(maxsize=1)
def _cut_model(model: "Model", choice: ModelChoice, edges: EdgeChoice, stamp: object) -> "Model":
    initial = None
    if edges.initial_model and edges.criterion in NEED_INITIAL:
        initial = model.load(
            edges.initial_model, signature=choice.signature, model_output=choice.output
        ).available_layers
    return model.with_edges(kept_entries(model.available_layers, initial, edges.criterion, edges.share))


@functools.lru_cache(maxsize=2)
def _reference(path: str, stamp: object) -> Reference:
    return Reference.read(path)


def _stamp(path: str) -> tuple[files.Entry, ...]:
    return tuple(files.match(path))
