"""Weights that lie in files beside an ONNX model.

Caches keep such files as links, which the ONNX libraries refuse. So links are followed here, once.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnx import TensorProto

from tu_transforms.errors import ModelError


def locate(model: Any, path: Path) -> str:
    """Point the tensors of the model at `path` to the real files, and return the folder that they are named from."""
    entries = [entry for tensor in outside(model.graph) for entry in tensor.external_data if entry.key == "location"]
    real = {name: _real_file(path, name) for name in {entry.value for entry in entries}}
    folder = os.path.commonpath([file.parent for file in real.values()] or [path.parent.absolute()])
    for entry in entries:
        entry.value = real[entry.value].relative_to(folder).as_posix()
    return folder


def _real_file(path: Path, name: str) -> Path:
    is_inside = not Path(name).is_absolute() and ".." not in Path(name).parts
    for folder in (path.parent, path.resolve().parent) if is_inside else ():
        if (folder / name).is_file():
            return (folder / name).resolve()
    raise ModelError(f"The weights of {path.name} are in {name!r}, which is not beside it. Copy both.")


def outside(graph: Any) -> Iterator[Any]:
    """Yield the tensors whose values are in a file, at any depth."""
    given = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(attribute.t for attribute in given)]
    yield from (tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL)
    for attribute in given:
        if attribute.HasField("g"):
            yield from outside(attribute.g)


def take_in(tensor: Any, folder: str) -> None:
    """Store a tensor's values in itself, if they are in a file."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return
    place = {entry.key: entry.value for entry in tensor.external_data}
    with open(Path(folder, place["location"]), "rb") as file:
        file.seek(int(place.get("offset", 0)))
        tensor.raw_data = file.read(int(place.get("length", 0)) or -1)
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]
