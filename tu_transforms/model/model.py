"""A trained network, with the inputs of its layers exposed."""

import copy
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from tu_transforms.errors import ModelError, RecordError, TuDriftError
from tu_transforms.model import inner
from tu_transforms.model.formats import is_path, open_runtime
from tu_transforms.model.forward import Forward
from tu_transforms.model.head import checked_threshold, decide
from tu_transforms.model.inputs import Records, conform
from tu_transforms.model.layers import ActivationGraph, CutGraph, Layer, choose, fingerprint, kernel_hash
from tu_transforms.model.runtime import Runtime, first_line
from tu_transforms.model.self_check import check_convolutions, check_layers
from tu_transforms.model.vectors import Vectors
from tu_transforms.settings import CLASSIFICATION, EMBEDDING, MULTILABEL, REGRESSION

# Values per pass, as input and in all layers. More would spill from the processor's caches.
_INPUT_VALUES = 1_000_000
_LAYER_VALUES = 6_000_000
_FEW_RECORDS = 4  # A deep network spills with one record already, and a few share the cost of reading its weights.


class Model:
    """A network whose layers can be monitored. Get one from `Model.load`; threads may share it.

    Its pickle holds the whole model, and so works on any machine that has the same libraries.

    `load`, `diagrams` and `layers`, each with its `name`, `kind` and `shape`, are public. The rest may change.

    Attributes:
        inputs, outputs: the name, type and shape per record of each.
        task: classification, multilabel, regression or embedding. Of several labels, the likeliest is the class.
        is_stand_in: whether there is no model, and the records hold their own vectors.
        classes, class_names: the number of classes, which is 2 for a single unit and 1 without classes, and any names.
        inner: the layers whose pooled inputs show the inside of a deep network.
        layers, chosen_layers: the chosen layers, in forward order. Only an embedding does without any.
        available_layers, unusable_layers: all that can be chosen, and those that cannot, with the reason.
        head: the output that is read as the prediction, with its `name` and `kind`.
        fingerprint: the SHA-256 of the kernels that see one vector a record, or of all if there are none.
        signature, decision_threshold: those in use, or None.
        features: the columns of its one input, if the model knows them.
        choice: the `signature` and the `output` that it was loaded with, each None unless it was given.
        kept_entries: after `with_edges`, the flat indices that each available layer's kernel is cut to.
    """

    def __init__(
        self,
        runtime: Runtime,
        layers: Sequence[str] | None = None,
        decision_threshold: float | None = None,
        task: str | None = None,
    ) -> None:
        self.signature = runtime.name
        self.inputs, self.outputs, self.head = runtime.inputs, runtime.outputs, runtime.head
        self.features = runtime.features
        self.choice: dict[str, str | None] = {"signature": None, "output": None}
        self._runtime = runtime
        self._given_task = task or runtime.task
        self.is_stand_in = isinstance(runtime, Vectors)
        is_encoder = self._given_task == EMBEDDING
        found = check_layers(runtime, is_encoder=is_encoder)
        self._sites = found.sites
        self._sample, self._recipe = found.output, found.recipe
        self._take_task(self._given_task or CLASSIFICATION)
        self.decision_threshold = checked_threshold(decision_threshold, self.classes, self.task)
        self._poolable = found.inner
        self.inner = () if is_encoder else inner.spread(found.inner)
        self._mask = next((place for place, spec in enumerate(self.inputs) if "mask" in spec.name.lower()), None)
        self.available_layers, self.unusable_layers = found.layers, found.unusable
        own = [layer for layer in found.layers if not found.sites[layer.name].is_averaged] or found.layers
        basis = [layer for layer in own if layer.sees_vector] or own
        self.fingerprint = fingerprint(basis) if basis else kernel_hash(found.kernels)
        self._embedded = [] if is_encoder else basis[-1:]
        self._batch_size = found.batch_size
        self._most_records = max(_LAYER_VALUES // (sum(layer.size for layer in found.layers) or 1), _FEW_RECORDS)
        self.kept_entries: tuple[np.ndarray, ...] = ()
        self._cut_graphs: dict[str, CutGraph] = {}
        self._choose(layers)

    def _take_task(self, task: str) -> None:
        self.task, self.classes = task, self.head.count_classes(self._sample, task)
        names = self._runtime.class_names
        is_named = len(names) == self.classes > 1 and names != tuple(map(str, range(self.classes)))
        self.class_names = names if is_named else ()

    def _choose(self, layers: Sequence[str] | None) -> None:
        self.chosen_layers = choose(layers, self.available_layers, self.unusable_layers)
        self._exposed = self.available_layers if self.kept_entries else self.chosen_layers
        self._tapped = list(dict.fromkeys([*self._exposed, *self._embedded]))
        if convolutions := [(self._sites[layer.name], layer) for layer in self._tapped if layer.geometry]:
            check_convolutions(self._runtime, self.head, convolutions)
        inputs = [self._sites[layer.name].input for layer in self._tapped]
        inputs += [self._runtime.to_pool(one.site) for one in self.inner]
        self._tap = self._runtime.tap([self.head.tensor, self.head.scores, *inputs])
        self._graphs: dict[str, ActivationGraph] = {}
        self._graphs_lock = threading.Lock()

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers to monitor. A model without default layers opens, so that it can be inspected, and asks here."""
        if not self.chosen_layers and self.task != EMBEDDING:
            raise ModelError(
                "The model's last layer cannot be monitored, and no dense layer sees one vector a record. "
                f"Choose `layers` from: {', '.join(layer.name for layer in self.available_layers)}."
            )
        return self.chosen_layers

    def with_layers(self, layers: Sequence[str] | None) -> Self:
        other = copy.copy(self)
        other._choose(layers)
        return other

    @property
    def is_task_stated(self) -> bool:
        """Whether the user or the model's file has named the task."""
        return self._given_task is not None

    @property
    def output_width(self) -> int:
        """How many numbers the prediction has for each record."""
        return int(self._sample[0].size)

    def with_layers_at(self, indices: Sequence[int]) -> Self:
        if list(indices) == self.layer_indices:
            return self
        return self.with_layers([self.available_layers[index].name for index in indices] or None)

    def with_inner(self, places: Sequence[Sequence[int]]) -> Self | None:
        """The same loaded model with the inner layers of those indices and widths, or None if it has no such."""
        known = {(one.index, one.width): one for one in self._poolable}
        if not all(tuple(place) in known for place in places):
            return None
        if (chosen := tuple(known[index, width] for index, width in places)) == self.inner:
            return self
        other = copy.copy(self)
        other.inner = chosen
        other._choose([layer.name for layer in self.chosen_layers] or None)
        return other

    def with_task(self, task: str) -> "Model":
        if EMBEDDING in (task, self.task):  # An encoder's layers are found by other rules.
            return self._reloaded(None, None, task)
        other = copy.copy(self)
        other._given_task = task
        other._take_task(task)
        return other

    def with_edges(self, kept_entries: Sequence[np.ndarray]) -> Self:
        """The same loaded model, which also gives planar diagrams: of every available layer, cut to those entries."""
        other = copy.copy(self)
        other.kept_entries = tuple(kept_entries)
        layers = zip(self.available_layers, kept_entries, strict=True)
        other._cut_graphs = {layer.name: layer.cut_graph(kept) for layer, kept in layers}
        other._choose([layer.name for layer in self.layers] or None)
        return other

    def with_decision_threshold(self, threshold: float | None) -> Self:
        """The same loaded model, deciding at another threshold."""
        other = copy.copy(self)
        other.decision_threshold = checked_threshold(threshold, self.classes, self.task)
        return other

    @classmethod
    def load(
        cls,
        path: Any,
        layers: Sequence[str] | None = None,
        *,
        signature: str | None = None,
        model_output: str | None = None,
        decision_threshold: float | None = None,
        task: str | None = None,
        example: Any = None,
    ) -> "Model":
        """Open and check a model. It is a program, so load only those that you trust.

        `path` is local or one that Beam's file systems open, in any format of `--model`. It may also be the model
        itself: of Keras, scikit-learn or PyTorch, or a `Model`, whose settings hold unless others are given.
        `layers` names the layers to monitor, by default the head and every dense layer that sees one vector a record.
        `signature` and `model_output` say where the prediction is, if that is ambiguous.
        A model of two classes predicts class 1
        from the probability `decision_threshold` on, which lies between 0 and 1. `task` is "classification",
        "multilabel", "regression" or "embedding". `example` is a batch of a PyTorch module's input, or a dict of its
        inputs. Any failure is a `ModelError`.
        """
        try:
            if isinstance(path, Model):
                path._require_choice(signature, model_output)
                return path._reloaded(layers, decision_threshold, task)
            model = cls(open_runtime(path, signature, model_output, example), layers, decision_threshold, task)
        except TuDriftError:
            raise
        except Exception as error:  # A runtime reports a damaged or foreign export with any type of exception.
            if is_path(path):
                what, fix = f"the model at {path}", "Check that it is complete, or export the model again."
            else:
                what, fix = f"this {type(path).__name__}", "Check that it is trained, or export it and give the path."
            raise ModelError(f"Cannot load {what}: {first_line(error)}. {fix}") from error
        model.choice = {"signature": signature, "output": model_output}
        return model

    def _require_choice(self, signature: str | None, output: str | None) -> None:
        if signature not in (None, self.signature) or output not in (None, self.head.name):
            raise ModelError("The model was loaded with another `signature` or `model_output`. Load it with these.")

    def _reloaded(self, layers: Sequence[str] | None, threshold: float | None, task: str | None) -> "Model":
        if layers is None:
            layers = [layer.name for layer in self.chosen_layers] or None
        if threshold is None:
            threshold = self.decision_threshold
        other = Model(self._runtime, layers, threshold, task or self._given_task)
        other.choice = self.choice
        return other

    @property
    def layer_indices(self) -> list[int]:
        """The places of the chosen layers among the available ones. Names drift between exports, and these do not."""
        return [self.available_layers.index(layer) for layer in self.chosen_layers]

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __getstate__(self) -> dict[str, Any]:
        kept = ("_runtime", "_given_task", "decision_threshold", "choice", "fingerprint", "kept_entries")
        inner_places = [(one.index, one.width) for one in self.inner]
        return {name: getattr(self, name) for name in kept} | {"layers": self.layer_indices, "inner": inner_places}

    def __setstate__(self, state: dict[str, Any]) -> None:
        model = Model(state["_runtime"], None, state["decision_threshold"], state["_given_task"])
        model.choice = state["choice"]
        found = model.with_inner(state["inner"])
        if found is None or found.fingerprint != state["fingerprint"]:
            raise ModelError("The model's files changed between its loading and its pickling. Load it again.")
        found = found.with_layers_at(state["layers"])
        if state["kept_entries"]:
            found = found.with_edges(state["kept_entries"])
        vars(self).update(vars(found))

    def forward(self, x: Records) -> Forward:
        """Run the model on an array of records, or on a dict of arrays by input name.

        Raises `InputError` if the arrays do not fit the inputs, and its subclass `RecordError` if the fault lies
        with some of the records. NaN and infinity pass through.
        """
        arrays = conform(x, self.inputs)
        if len(arrays[0]):
            output, scores, pooled, *taps = self._run_in_batches(arrays)
            probabilities, logits = self.head.read(output, scores, self.task)
        else:
            output = np.empty((0, self.output_width), np.float32)
            pooled = np.empty((0, 0), np.float32)
            probabilities = logits = np.empty((0, self.classes), np.float32)
            taps = [np.empty((0, *layer.input_shape), np.float32) for layer in self._tapped]
        predicted_class, logits = decide(probabilities, logits, self.decision_threshold)
        inputs = dict(zip(self._tapped, taps, strict=True))
        embedding = inputs[self._embedded[0]] if self._embedded else output
        return Forward(
            outputs=output,
            probabilities=probabilities,
            predicted_class=predicted_class,
            confidence=probabilities[np.arange(len(logits)), predicted_class],
            logits=logits,
            activations={layer.name: inputs[layer] for layer in self._exposed},
            embedding=embedding if embedding.ndim == 2 else embedding.mean(axis=tuple(range(1, embedding.ndim - 1))),
            inner=pooled if self.inner else None,
            prediction={REGRESSION: output, MULTILABEL: probabilities}.get(self.task),
        )

    def made_up(self, count: int) -> dict[str, np.ndarray]:
        """Records of the kind that the self-check found the model to take."""
        arrays = self._runtime.probes().make(self._recipe, count)
        return {spec.name: array for spec, array in zip(self.inputs, arrays, strict=True)}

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
                self._graphs.update({layer.name: layer.activation_graph() for layer in self.layers})
            return self._graphs

    def _run_in_batches(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        if not (batches := self._runtime.batches(arrays) or self._batches(arrays)):
            return self._run(arrays)
        results = [self._run([array[rows] for array in arrays]) for rows in batches]
        order = np.concatenate(batches).argsort(kind="stable")[: len(arrays[0])]
        return [np.concatenate(parts)[order] for parts in zip(*results, strict=True)]

    def _batches(self, arrays: list[np.ndarray]) -> list[np.ndarray] | None:
        """Return the rows of each pass, or None if one takes them all. The last row fills up a built-in batch size."""
        count = len(arrays[0])
        if size := self._batch_size:
            return list(np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size))
        passes = math.ceil(max(count / self._most_records, sum(array.size for array in arrays) / _INPUT_VALUES))
        return np.array_split(np.arange(count), min(passes, count)) if passes > 1 else None

    def _run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        count = len(arrays[0])
        with np.errstate(over="ignore"):
            output, scores, *taps = (value.astype(np.float32, copy=False) for value in self._tap(arrays))
        activations = [self._by_record(layer, tap, count) for layer, tap in zip(self._tapped, taps, strict=False)]
        mask, vectors = None if self._mask is None else arrays[self._mask], [np.empty((count, 0), np.float32)]
        with np.errstate(all="ignore"):
            for one, tap in zip(self.inner, taps[len(self._tapped) :], strict=True):
                vectors.append(inner.pooled(one.site, tap, count, mask))
        flat = [np.ascontiguousarray(value).reshape(count, -1) for value in (output, scores)]
        return [*flat, np.hstack(vectors) if self.inner else vectors[0], *activations]

    def _by_record(self, layer: Layer, tap: np.ndarray, count: int) -> np.ndarray:
        site = self._sites[layer.name]
        if site.is_averaged or tap.size == count * math.prod(layer.input_shape):
            values = site.activations(tap, count)
            if layer.sees_vector or values.shape[1:] == layer.input_shape:
                return np.ascontiguousarray(values).reshape(count, *layer.input_shape)
        raise RecordError(f"Layer {layer.name} got an input of another shape than {layer.input_shape} for a record.")
