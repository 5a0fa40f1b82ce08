"""Opening an ONNX file, or a folder that `tu convert` wrote."""

import dataclasses
from pathlib import Path

from tu_transforms.errors import ModelError
from tu_transforms.model.onnx.session import Session
from tu_transforms.model.onnx.text import TextSession
from tu_transforms.model.package import WEIGHTS, Package
from tu_transforms.model.runtime import Runtime


def open_model(path: Path, shown_as: str, signature: str | None, output: str | None) -> Runtime:
    """Load a model from a local path."""
    if signature is not None:
        raise ModelError("An ONNX model has no signatures. Leave out `signature`.")
    if not path.exists():
        raise ModelError(f"There is no model at {shown_as}. Check the path.")
    if (package := Package.read(path) if path.is_dir() else None) is None:
        return Session(path / WEIGHTS if path.is_dir() else path, output)
    session = TextSession(path, output, package) if package.max_tokens else Session(path / WEIGHTS, output)
    session.inputs = tuple(dataclasses.replace(spec, crop=package.crop) for spec in session.inputs)
    session.class_names, session.task = package.class_names, package.task
    return session
