"""Finding a SavedModel in a folder, and looking it over before it is loaded."""

from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tu_transforms.errors import ModelError
from tu_transforms.model.runtime import first_line

_GRAPH_FILE = "saved_model.pb"
_KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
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


def find_export(folder: Path, shown_as: str) -> Path:
    """A Keras file, or the folder that holds the graph: this one, or the newest of its numbered versions."""
    if (folder / _GRAPH_FILE).is_file() or (folder.is_file() and folder.suffix in _KERAS_SUFFIXES):
        return folder
    if folder.is_file() and folder.name == _GRAPH_FILE:
        return folder.parent
    if not folder.exists():
        raise ModelError(f"There is no model at {shown_as}. Give a Keras file or the folder that holds {_GRAPH_FILE}.")
    versions = [file.parent for file in folder.glob(f"*/{_GRAPH_FILE}") if file.parent.name.isdecimal()]
    if not versions:
        raise ModelError(
            f"{shown_as} is not a SavedModel. Give a .keras or .h5 file, or the folder that holds {_GRAPH_FILE}; "
            "Keras writes one with model.export(folder)."
        )
    return max(versions, key=lambda version: int(version.name))


def lint(export: Path) -> None:
    """Refuse a graph that writes files or calls Python. This catches accidents, and is no sandbox."""
    try:
        saved = SavedModel.FromString((export / _GRAPH_FILE).read_bytes())
    except (OSError, DecodeError) as error:
        raise ModelError(f"Cannot read {_GRAPH_FILE}: {first_line(error)}. Copy or export the model again.") from error
    found = set()
    for meta_graph in saved.meta_graphs:
        graph = meta_graph.graph_def
        for nodes in [graph.node, *(function.node_def for function in graph.library.function)]:
            found |= {node.op for node in nodes if node.op in _PYTHON_OPS | _WRITING_OPS or _prints_to_file(node)}
    if found:
        raise ModelError(
            f"The model writes files or calls Python ({', '.join(sorted(found))}), so it was not loaded. "
            "Export it without these operations."
        )


def _prints_to_file(node: Any) -> bool:
    return node.op == "PrintV2" and node.attr["output_stream"].s.startswith(b"file://")
