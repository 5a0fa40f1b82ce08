"""An ONNX graph, and sessions that compute any of its tensors."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tu_transforms.errors import ModelError
from tu_transforms.model.onnx import weights
from tu_transforms.model.onnx.unfolding import unfolded
from tu_transforms.model.runtime import SHAPE_SUFFIX

POOLED_SUFFIX = ":pooled"
_COPY_SUFFIX = ":copy"
_FATAL_ONLY = 4

Node = Any

onnxruntime.disable_telemetry_events()  # The program around this library may have loaded it with telemetry on.


class Graph:
    """The graph of an ONNX model. Weights that lie in files of `folder` stay there, until it is pickled."""

    def __init__(self, model: Any, folder: str = "") -> None:
        self.model = model
        self._folder = folder
        graph = model.graph
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in self.initializers]
        self.outputs = {value.name: value for value in graph.output}
        self.producers = {name: node for node in graph.node for name in node.output}

    @classmethod
    def read(cls, path: Path) -> Self:
        model = unfolded(onnx.load(path, "protobuf", load_external_data=False))
        return cls(model, weights.locate(model, path))

    def __reduce__(self) -> tuple[Any, ...]:
        whole = copy.deepcopy(self.model)
        try:
            for tensor in weights.outside(whole.graph):
                weights.take_in(tensor, self._folder)
        except OSError as error:
            raise ModelError(f"The model cannot be pickled, since its weights in {self._folder} are gone.") from error
        return Graph, (whole,)

    def ancestors(self, tensors: Iterable[str], stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
        """Return the nodes that some tensors depend on, in forward order, back to those that `stop` the search."""
        needed, found = set(tensors), []
        for node in reversed(self.model.graph.node):
            if needed.intersection(node.output) and not stop(node):
                needed.update(operands(node))
                found.append(node)
        return found[::-1]

    def constant(self, name: str) -> np.ndarray:
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self.initializers[name])
        weights.take_in(tensor, self._folder)
        return numpy_helper.to_array(tensor)

    def session(self, fetches: Sequence[str] | None = None) -> Any:
        """Return a session whose outputs are those tensors, in order; by default the model's own."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # Errors reach the caller as exceptions.
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0").partition(",")[0] or 0)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", self._folder)
        model = self.model if fetches is None else self._cut(fetches)
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def _cut(self, fetches: Sequence[str]) -> Any:
        added, names = [], []
        for index, fetch in enumerate(fetches):
            is_own = fetch in self.producers and fetch not in names
            names.append(fetch if is_own else f"{fetch}{_COPY_SUFFIX}{index}")
            added += [] if is_own else _computing(fetch, names[-1])
        nodes = [*self.ancestors([*names, *(name for node in added for name in node.input)]), *added]
        used = {name for node in nodes for name in operands(node)}
        inputs = [value for value in self.model.graph.input if value.name in used or value in self.inputs]
        stored = [tensor for name, tensor in self.initializers.items() if name in used]
        outputs = [helper.make_empty_tensor_value_info(name) for name in names]
        graph = helper.make_graph(nodes, "tapped", inputs, outputs, stored)
        versions = {"ir_version": self.model.ir_version, "opset_imports": self.model.opset_import}
        return helper.make_model(graph, functions=self.model.functions, **versions)


def _computing(fetch: str, output: str) -> list[Node]:
    """Return the nodes that give a tensor, its shape, or its channel means and maxima, as the fetch's suffix asks."""
    if not fetch.endswith(POOLED_SUFFIX):
        tensor = fetch.removesuffix(SHAPE_SUFFIX)
        return [helper.make_node("Identity" if tensor == fetch else "Shape", [tensor], [output])]
    single, means, maxima, both = (f"{output}:{part}" for part in ("single", "means", "maxima", "both"))
    return [
        helper.make_node("Cast", [fetch.removesuffix(POOLED_SUFFIX)], [single], to=onnx.TensorProto.FLOAT),
        helper.make_node("GlobalAveragePool", [single], [means]),
        helper.make_node("GlobalMaxPool", [single], [maxima]),
        helper.make_node("Concat", [means, maxima], [both], axis=1),
        helper.make_node("Flatten", [both], [output]),
    ]


def attributes(node: Node) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def enclosed(node: Node) -> Iterator[Node]:
    """Yield the nodes inside a loop or a branch, at any depth."""
    for attribute in node.attribute:
        for inner in (inner for body in (attribute.g, *attribute.graphs) for inner in body.node):
            yield inner
            yield from enclosed(inner)


def operands(node: Node) -> list[str]:
    """Return the tensors that a node reads. A loop or a branch may read any from outside it."""
    return [name for one in (node, *enclosed(node)) for name in one.input if name]
