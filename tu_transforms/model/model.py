"""A trained classifier, with the inputs of its layers exposed."""

import copy
import math
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tu_transforms.errors import ModelError, RecordError, TuDriftError
from tu_transforms.model.formats import local_copy, runtime_for
from tu_transforms.model.head import checked_threshold, decide
from tu_transforms.model.inputs import Records, conform
from tu_transforms.model.layers import ActivationGraph, CutGraph, Layer, choose, fingerprint
from tu_transforms.model.runtime import Runtime, first_line
from tu_transforms.model.self_check import check_convolutions, check_layers


@dataclass(frozen=True, eq=False)
class Forward:
    """What one forward pass gives for n records. All floats are float32."""

    probabilities: np.ndarray  # (n, classes)
    predicted_class: np.ndarray  # (n,), int32
    confidence: np.ndarray  # (n,), the probability of the predicted class
    logits: np.ndarray  # (n, classes); a single unit z gives (0, z)
    activations: dict[str, np.ndarray]  # the input (n, *layer.input_shape) of each chosen layer, or of all if cut
    embedding: np.ndarray  # (n, e), the input of the last default layer, or else the last layer's mean input


class Model:
    """A classifier whose layers can be monitored. Get one from `Model.load`; threads may share it.

    `load`, `diagrams` and `layers`, each with its `name`, `kind` and `shape`, are public. The rest may change.

    Attributes:
        inputs, outputs: the name, type and shape per record of each.
        classes: the number of classes, 2 for a single unit.
        layers, chosen_layers: the chosen layers, in forward order. If there are none, only `layers` raises.
        available_layers, unusable_layers: all that can be chosen, and those that cannot, with the reason.
        head: the output that is read as the prediction, with its `name` and `kind`.
        fingerprint: the SHA-256 of the kernels of the default layers, or of all if there are none.
        signature, decision_threshold: those in use, or None.
        kept_entries: after `with_edges`, the flat indices that each available layer's kernel is cut to.
    """

    def __init__(
        self, runtime: Runtime, layers: Sequence[str] | None = None, decision_threshold: float | None = None
    ) -> None:
        self.signature = runtime.name
        self.inputs, self.outputs, self.head = runtime.inputs, runtime.outputs, runtime.head
        found = check_layers(runtime)
        self.classes = found.classes
        self.decision_threshold = checked_threshold(decision_threshold, self.classes)
        self.available_layers, self.unusable_layers = found.layers, found.unusable
        basis = [layer for layer in found.layers if layer.default] or found.layers
        self.fingerprint = fingerprint(basis)
        self._embedded = basis[-1]
        self._batch_size = found.batch_size
        self._runtime, self._sites = runtime, found.sites
        self.kept_entries: tuple[np.ndarray, ...] = ()
        self._cut_graphs: dict[str, CutGraph] = {}
        self._choose(layers)

    def _choose(self, layers: Sequence[str] | None) -> None:
        self.chosen_layers = choose(layers, self.available_layers, self.unusable_layers)
        self._exposed = self.available_layers if self.kept_entries else self.chosen_layers
        self._tapped = list(dict.fromkeys([*self._exposed, self._embedded]))
        if convolutions := [(self._sites[layer.name], layer) for layer in self._tapped if layer.geometry]:
            check_convolutions(self._runtime, self.head, convolutions)
        inputs = [self._sites[layer.name].input for layer in self._tapped]
        self._tap = self._runtime.tap([self.head.tensor, self.head.scores, *inputs])
        self._graphs: dict[str, ActivationGraph] = {}
        self._graphs_lock = threading.Lock()

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers to monitor. A model without default layers opens, so that it can be inspected, and asks here."""
        if not self.chosen_layers:
            raise ModelError(
                "The model has no dense layer that sees one vector a record, so none is monitored by default. "
                f"Choose `layers` from: {', '.join(layer.name for layer in self.available_layers)}."
            )
        return self.chosen_layers

    def with_layers(self, layers: Sequence[str] | None) -> Self:
        other = copy.copy(self)
        other._choose(layers)
        return other

    def with_edges(self, kept_entries: Sequence[np.ndarray]) -> Self:
        """The same loaded model, which also gives planar diagrams: of every available layer, cut to those entries."""
        other = copy.copy(self)
        other.kept_entries = tuple(kept_entries)
        layers = zip(self.available_layers, kept_entries, strict=True)
        other._cut_graphs = {layer.name: layer.cut_graph(kept) for layer, kept in layers}
        other._choose([layer.name for layer in self.layers])
        return other

    def with_decision_threshold(self, threshold: float | None) -> Self:
        """The same loaded model, deciding at another threshold."""
        other = copy.copy(self)
        other.decision_threshold = checked_threshold(threshold, self.classes)
        return other

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        layers: Sequence[str] | None = None,
        *,
        signature: str | None = None,
        model_output: str | None = None,
        decision_threshold: float | None = None,
    ) -> Self:
        """Open and check a SavedModel or a Keras file. It is a program, so load only those that you trust.

        `path` is local or one that Beam's file systems open. `layers` names the layers to monitor, by default every
        dense layer that sees one vector a record. `signature` and `model_output` say where the prediction is, if that
        is ambiguous. A model of two classes predicts class 1 from the probability `decision_threshold` on, which lies
        between 0 and 1. Any failure is a `ModelError`.
        """
        path = os.fspath(path)
        try:
            with local_copy(path) as folder:
                runtime = runtime_for(path).open_model(folder, path, signature, model_output)
                return cls(runtime, layers, decision_threshold)
        except TuDriftError:
            raise
        except Exception as error:  # A runtime reports a damaged or foreign export with any type of exception.
            raise ModelError(
                f"Cannot load the model at {path}: {first_line(error)}. "
                "Check that it is complete, or export the model again with this version of TensorFlow."
            ) from error

    def forward(self, x: Records) -> Forward:
        """Run the model on an array of records, or on a dict of arrays by input name.

        Raises `InputError` if the arrays do not fit the inputs, and its subclass `RecordError` if the fault lies
        with some of the records. NaN and infinity pass through.
        """
        arrays = conform(x, self.inputs)
        if len(arrays[0]):
            output, scores, *taps = self._run_in_batches(arrays)
            probabilities, logits = self.head.read(output, scores)
        else:
            probabilities = logits = np.empty((0, self.classes), np.float32)
            taps = [np.empty((0, *layer.input_shape), np.float32) for layer in self._tapped]
        predicted_class, logits = decide(probabilities, logits, self.decision_threshold)
        inputs = dict(zip(self._tapped, taps, strict=True))
        embedding = inputs[self._embedded]
        return Forward(
            probabilities=probabilities,
            predicted_class=predicted_class,
            confidence=probabilities[np.arange(len(logits)), predicted_class],
            logits=logits,
            activations={layer.name: inputs[layer] for layer in self._exposed},
            embedding=embedding if embedding.ndim == 2 else embedding.mean(axis=tuple(range(1, embedding.ndim - 1))),
        )

    def diagrams(self, x: Records) -> dict[str, np.ndarray]:
        """The diagrams (records, layer.size) of each chosen layer, by name."""
        return self.diagrams_of(self.forward(x).activations)

    def diagrams_of(self, activations: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The same, from the `activations` of a forward pass or from some of their rows."""
        return {name: graph.diagrams(activations[name]) for name, graph in self._activation_graphs().items()}

    def planar_diagrams_of(self, activations: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """After `with_edges`, an object a record: the union of its layers' planar diagrams, which share no vertex."""
        if not self._cut_graphs:
            return None
        layers = [
            graph.diagrams(activations[name].reshape(-1, *graph.input_shape))
            for name, graph in self._cut_graphs.items()
        ]
        return np.fromiter(map(np.concatenate, zip(*layers, strict=True)), object)

    def _activation_graphs(self) -> dict[str, ActivationGraph]:
        with self._graphs_lock:
            if not self._graphs:
                self._graphs = {layer.name: layer.activation_graph() for layer in self.layers}
            return self._graphs

    def _run_in_batches(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Run all records at once or, if the graph has a batch size built in, pad and split them to fit."""
        if self._batch_size is None:
            return self._run(arrays)
        count = len(arrays[0])
        batches = np.minimum(np.arange(count + -count % self._batch_size), count - 1).reshape(-1, self._batch_size)
        results = [self._run([array[rows] for array in arrays]) for rows in batches]
        return [np.concatenate(parts)[:count] for parts in zip(*results, strict=True)]

    def _run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        count = len(arrays[0])
        with np.errstate(over="ignore"):
            output, scores, *taps = (value.astype(np.float32, copy=False) for value in self._tap(arrays))
        activations = [self._by_record(layer, tap, count) for layer, tap in zip(self._tapped, taps, strict=True)]
        return [np.ascontiguousarray(value).reshape(count, -1) for value in (output, scores)] + activations

    def _by_record(self, layer: Layer, tap: np.ndarray, count: int) -> np.ndarray:
        if tap.size == count * math.prod(layer.input_shape):
            values = self._sites[layer.name].activations(tap, count)
            if layer.default or values.shape[1:] == layer.input_shape:
                return np.ascontiguousarray(values).reshape(count, *layer.input_shape)
        raise RecordError(f"Layer {layer.name} got an input of another shape than {layer.input_shape} for a record.")
