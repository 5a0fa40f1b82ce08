"""A trained classifier, with the inputs of its layers exposed."""

import copy
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from tu_transforms.errors import ModelError, TuDriftError
from tu_transforms.model.decision import checked_threshold, decide
from tu_transforms.model.files import find_export, lint, local_copy
from tu_transforms.model.head import find_head
from tu_transforms.model.inputs import Records, conform
from tu_transforms.model.layers import choose, fingerprint
from tu_transforms.model.runtime import first_line
from tu_transforms.model.signature import Signature
from tu_transforms.model.sites import find_sites
from tu_transforms.model.survey import survey

if TYPE_CHECKING:
    from tu_transforms.topology.dense import DenseGraph


@dataclass(frozen=True, eq=False)
class Forward:
    """What one forward pass gives for n records. All floats are float32."""

    probabilities: np.ndarray  # (n, classes)
    predicted_class: np.ndarray  # (n,), int32
    confidence: np.ndarray  # (n,), the probability of the predicted class
    logits: np.ndarray  # (n, classes); a single unit z gives (0, z)
    activations: dict[str, np.ndarray]  # the input (n, m) of each chosen layer
    embedding: np.ndarray  # (n, e), the input of the last dense layer, chosen or not


class Model:
    """A classifier whose layers can be monitored. Get one from `Model.load`; threads may share it.

    Attributes:
        inputs, outputs: the name, type and shape per record of each.
        classes: the number of classes, 2 for a single unit.
        layers: the chosen layers, in forward order.
        available_layers, unusable_layers: all that can be chosen, and those that cannot, with the reason.
        head: the output that is read as the prediction, with its `name` and `kind`.
        fingerprint: the SHA-256 of the kernels of `available_layers`.
    """

    def __init__(
        self,
        signature: Signature,
        layers: Sequence[str] | None = None,
        *,
        output: str | None = None,
        decision_threshold: float | None = None,
    ) -> None:
        self.signature = signature.name
        self.inputs, self.outputs = signature.inputs, signature.outputs
        self.head = find_head(signature.graph, output)
        sites = {site.name: site for site in find_sites(signature.graph, self.head.tensor)}
        found = survey(signature, self.head, list(sites.values()))
        self.classes = found.classes
        self.decision_threshold = checked_threshold(decision_threshold, self.classes)
        self.available_layers, self.unusable_layers = found.layers, found.unusable
        self.fingerprint = fingerprint(found.layers)
        self._batch_size = found.batch_size
        self._signature, self._all_sites = signature, sites
        self._choose(layers)

    def _choose(self, layers: Sequence[str] | None) -> None:
        self.layers = choose(layers, self.available_layers, self.unusable_layers)
        self._tapped = [*self.layers, self.available_layers[-1]]
        self._sites = [self._all_sites[layer.name] for layer in self._tapped]
        self._tap = self._signature.tap([self.head.tensor, self.head.scores, *(site.input for site in self._sites)])
        self._graphs: dict[str, DenseGraph] = {}
        self._graphs_lock = threading.Lock()

    def with_layers(self, layers: Sequence[str] | None) -> Self:
        """The same loaded model with other layers chosen."""
        other = copy.copy(self)
        other._choose(layers)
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
        output: str | None = None,
        decision_threshold: float | None = None,
    ) -> Self:
        """Open and check a SavedModel. It is a program, so load only those that you trust.

        `path` is a local folder or one that Beam's file systems open. `layers` names the layers to monitor, by
        default every dense layer that sees one vector a record. Any failure is a `ModelError`.
        """
        path = os.fspath(path)
        try:
            with local_copy(path) as folder:
                export = find_export(folder, path)
                lint(export)
                return cls(Signature(export, signature), layers, output=output, decision_threshold=decision_threshold)
        except TuDriftError:
            raise
        except Exception as error:  # TensorFlow reports a damaged or foreign export with any type of exception.
            raise ModelError(
                f"Cannot load the model at {path}: {first_line(error)}. "
                "Check that the folder is complete, or export the model again with this version of TensorFlow."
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
            taps = [np.empty((0, layer.shape[0]), np.float32) for layer in self._tapped]
        predicted_class, logits = decide(probabilities, logits, self.decision_threshold)
        return Forward(
            probabilities=probabilities,
            predicted_class=predicted_class,
            confidence=probabilities[np.arange(len(logits)), predicted_class],
            logits=logits,
            activations={layer.name: tap for layer, tap in zip(self.layers, taps[:-1], strict=True)},
            embedding=taps[-1],
        )

    def diagrams(self, x: Records) -> dict[str, np.ndarray]:
        """The diagrams (records, layer.size) of each chosen layer, by name."""
        return self.diagrams_of(self.forward(x).activations)

    def diagrams_of(self, activations: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The same, from the `activations` of a forward pass or from some of their rows."""
        return {name: graph.diagrams(activations[name]) for name, graph in self._activation_graphs().items()}

    def _activation_graphs(self) -> dict[str, "DenseGraph"]:
        with self._graphs_lock:
            if not self._graphs:
                from tu_transforms.topology.dense import DenseGraph  # Inspecting a model need not wait for Numba.

                self._graphs = {layer.name: DenseGraph(layer.weights) for layer in self.layers}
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
        taps = [site.orient(tap) for site, tap in zip(self._sites, taps, strict=True)]
        return [np.ascontiguousarray(value).reshape(count, -1) for value in (output, scores, *taps)]
