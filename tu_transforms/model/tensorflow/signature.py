"""Loading a model and running its serving signature."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tu_transforms.errors import ModelError, RecordError
from tu_transforms.model.runtime import OutputSpec, Runtime, Tap, first_line
from tu_transforms.model.tensorflow.examples import Feature, find_features
from tu_transforms.model.tensorflow.graph import FlatGraph
from tu_transforms.model.tensorflow.keras_files import export_keras, open_keras
from tu_transforms.model.tensorflow.losses import stored_loss, task_of
from tu_transforms.model.tensorflow.probes import Probes
from tu_transforms.model.tensorflow.sites import find_head, find_sites
from tu_transforms.records.spec import InputSpec

_DATA_ERRORS = (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError, tf.errors.UnimplementedError)


tf.config.list_physical_devices()  # The search for a GPU logs, so it belongs with the import, which `tu` silences.
_GRAPH_FILE = "saved_model.pb"
_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
_KERAS_PARTS = ("config.json", "metadata.json", "model.weights.h5")
_IMAGE_OPS = {"DecodeImage", "DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeBmp", "DecodeGif"}
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_WRITING_OPS = {
    "WriteFile",
    "CreateSummaryFileWriter",
    "CreateSummaryDbWriter",
    "DatasetToTFRecord",
    "ExperimentalDatasetToTFRecord",
    "SaveDataset",
    "SaveDatasetV2",
}


def open_model(path: Path, shown_as: str, signature: str | None, output: str | None) -> Runtime:
    """Load a SavedModel or a Keras file from a local path."""
    export = find_export(path, shown_as)
    return _with_task(Signature(export, signature, output), stored_loss(export))


def open_object(model: Any, output: str | None) -> Runtime:
    """Load a Keras model by way of a SavedModel, which needs none of its code and which further training leaves be."""
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "model")
        export_keras(model, export)
        return _with_task(_unpacked(_packed(export), export.name, None, output), getattr(model, "loss", None))


def _with_task(runtime: Runtime, loss: Any) -> Runtime:
    if len(runtime.outputs) == 1:
        runtime.task = task_of(loss, runtime.head.kind, (1, *runtime.outputs[0].shape)[-1])
    return runtime


def _packed(export: Path) -> dict[str, bytes]:
    """Return the files of an export, by their paths from the folder that it is in."""
    paths = [path for path in (export, *export.rglob("*")) if path.is_file()]
    if not paths:
        raise ModelError(f"The model cannot be pickled, since {export} is gone. Keep it until then.")
    return {path.relative_to(export.parent).as_posix(): path.read_bytes() for path in paths}


def _unpacked(packed: dict[str, bytes], export: str, signature: str | None, output: str | None) -> Runtime:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in packed.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        runtime = Signature(Path(folder, export), signature, output)
    runtime.packed = packed
    return runtime


class Signature(Runtime):
    """The serving function of a loaded SavedModel or Keras file. For the latter, `name` is None."""

    packed: dict[str, bytes] | None = None
    """The files of an export that is no longer on disk."""

    def __init__(self, export: Path, name: str | None, output: str | None) -> None:
        self._export = Path(os.path.abspath(export))
        ops: set[str] = set()
        if not (export / _GRAPH_FILE).is_file():
            if name is not None:
                raise ModelError("A Keras file has no signatures. Leave out `signature`.")
            self._function, specs = open_keras(export)
        else:
            ops = lint(export)
            self._loaded = tf.saved_model.load(str(export))  # It owns the variables and tables, so it must stay alive.
            self.name = _choose(list(self._loaded.signatures), name)
            signature = self._loaded.signatures[self.name]
            self._function, specs = signature, signature.structured_input_signature[1]
        specs = {key: _with_batch_axis(spec) for key, spec in sorted(specs.items())}
        if not specs or not all(isinstance(spec, tf.TensorSpec) and spec.shape.rank for spec in specs.values()):
            raise ModelError(
                "The signature does not take batches of records. "
                "Export it with dense inputs of known rank, the batch axis first."
            )
        self.graph = FlatGraph(self._function, specs)
        self._parsed = {
            key: find_features(self.graph, tensor) if specs[key].dtype == tf.string else []
            for key, tensor in zip(specs, self.graph.inputs, strict=True)
        }
        takes_files = bool(ops & _IMAGE_OPS) and "DecodeBase64" not in ops
        self.inputs = tuple(_input_spec(key, spec, self._parsed[key], takes_files) for key, spec in specs.items())
        self.outputs = tuple(OutputSpec(name, *_per_record(spec)) for name, spec in self.graph.output_specs.items())
        self.batch_size = next((spec.shape[0] for spec in specs.values() if spec.shape[0]), None)
        self._dtypes = [spec.dtype for spec in specs.values()]
        self.head = find_head(self.graph, output)
        self.sites = find_sites(self.graph, self.head.tensor)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self.packed or _packed(self._export), self._export.name, self.name, self.head.name)

    def probes(self) -> Probes:
        return Probes(self.graph, self.inputs, self._parsed)

    def call(self, arrays: Sequence[np.ndarray], output: str) -> np.ndarray:
        tensors = dict(zip((spec.name for spec in self.inputs), self._tensors(arrays), strict=True))
        return self._function(**tensors)[output].numpy()

    def tap(self, fetches: Sequence[str]) -> Tap:
        function = self.graph.trace(fetches)

        def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            try:
                return [np.asarray(tensor) for tensor in function(*self._tensors(arrays))]
            except _DATA_ERRORS as error:
                raise RecordError(f"The model failed: {first_line(error)}") from error
            except tf.errors.OpError as error:
                raise ModelError(
                    f"TensorFlow could not run the model: {first_line(error)}. "
                    "Check that the export is complete and that the batch fits in memory."
                ) from error

        return run

    def _tensors(self, arrays: Sequence[np.ndarray]) -> list[Any]:
        return [
            tf.cast(array, dtype) if dtype == tf.bfloat16 else tf.constant(array, dtype)
            for array, dtype in zip(arrays, self._dtypes, strict=True)
        ]


def _choose(names: Sequence[str], wanted: str | None) -> str:
    if not names:
        raise ModelError(
            "The model has no signature. Export it with one named serving_default: "
            "model.export(folder) in Keras, or tf.saved_model.save(module, folder, signatures=function)."
        )
    fix = f"Choose one with `signature`: {', '.join(sorted(names))}."
    if wanted is not None:
        if wanted not in names:
            raise ModelError(f"The model has no signature named {wanted!r}. {fix}")
        return wanted
    if "serving_default" in names:
        return "serving_default"
    if len(names) > 1:
        raise ModelError(f"The model has several signatures, and none is serving_default. {fix}")
    return names[0]


def _with_batch_axis(spec: Any) -> Any:
    """Read strings of unknown rank as one string a record, which is how tf.Example signatures often declare them."""
    unknown = isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string and spec.shape.rank is None
    return tf.TensorSpec([None], tf.string) if unknown else spec


def _input_spec(name: str, spec: Any, features: Sequence[Feature], takes_files: bool) -> InputSpec:
    dtype, shape = _per_record(spec)
    dtype = "float32" if dtype == "bfloat16" else dtype  # NumPy has no such type of its own.
    parsed = tuple(replace(one.spec, is_image_file=takes_files and one.spec.dtype == "string") for one in features)
    return InputSpec(name, dtype, shape, parsed, is_image_file=takes_files and dtype == "string")


def _per_record(spec: Any) -> tuple[str, tuple[int | None, ...]]:
    return spec.dtype.name, tuple(spec.shape.as_list()[1:]) if spec.shape.rank else ()


def find_export(folder: Path, shown_as: str) -> Path:
    """A Keras file, or the folder that holds the graph: this one, or the newest of its numbered versions."""
    if (folder / _GRAPH_FILE).is_file() or (folder.is_file() and folder.suffix in _KERAS_SUFFIXES):
        return folder
    if all((folder / name).is_file() for name in _KERAS_PARTS):
        return folder
    if folder.is_file() and folder.name == _GRAPH_FILE:
        return folder.parent
    if not folder.exists():
        raise ModelError(
            f"There is no model at {shown_as}. Give a Keras or ONNX file, or the folder that holds {_GRAPH_FILE}. "
            "If that is a name on the Hugging Face hub, run `tu convert` on it first."
        )
    versions = [file.parent for file in folder.glob(f"*/{_GRAPH_FILE}") if file.parent.name.isdecimal()]
    if not versions:
        raise ModelError(
            f"{shown_as} is not a SavedModel. Give a Keras or ONNX file, or the folder that holds {_GRAPH_FILE}; "
            "Keras writes one with model.export(folder)."
        )
    return max(versions, key=lambda version: int(version.name))


def lint(export: Path) -> set[str]:
    """Return a graph's operations, unless it writes files or calls Python. This is no sandbox."""
    try:
        saved = SavedModel.FromString((export / _GRAPH_FILE).read_bytes())
    except (OSError, DecodeError) as error:
        raise ModelError(f"Cannot read {_GRAPH_FILE}: {first_line(error)}. Copy or export the model again.") from error
    found, ops = set[str](), set[str]()
    for meta_graph in saved.meta_graphs:
        graph = meta_graph.graph_def
        for nodes in [graph.node, *(function.node_def for function in graph.library.function)]:
            ops |= {node.op for node in nodes}
            found |= {node.op for node in nodes if node.op in _PYTHON_OPS | _WRITING_OPS or _prints_to_file(node)}
    if found:
        raise ModelError(
            f"The model writes files or calls Python ({', '.join(sorted(found))}), so it was not loaded. "
            "Export it without these operations."
        )
    return ops


def _prints_to_file(node: Any) -> bool:
    return node.op == "PrintV2" and node.attr["output_stream"].s.startswith(b"file://")
