"""Keras models: in memory, and in `.keras` and `.h5` files, which are opened without running code that they hold."""

import contextlib
import importlib
import importlib.util
import io
import json
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tu_transforms.errors import ModelError
from tu_transforms.model.runtime import first_line

_CODE_LAYERS = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"}
_OWN_PACKAGES = {"keras", "tf_keras", "tensorflow", "builtins"}
_EXPORT = "Load it where its code is defined, call model.export(folder), and give that folder."


def open_keras(file: Path) -> tuple[Callable[..., dict[str, Any]], dict[str, Any]]:
    """The model as a function from named inputs to named outputs, and the TensorSpec of each input."""
    model = _load(file)
    if not getattr(model, "inputs", None):
        raise ModelError(f"{file.name} does not say what its inputs are. {_EXPORT}")
    return _serving(model)


def export_keras(model: Any, folder: Path) -> None:
    """Write a SavedModel whose inputs and outputs have the names that they would have in the model's file."""
    is_legacy = any(kind.__module__.startswith("tf_keras.") for kind in type(model).__mro__)
    keras = _library("tf_keras" if is_legacy else "keras")
    if not model.built:
        raise ModelError("The Keras model has no weights yet. Train it first.")
    with contextlib.redirect_stdout(io.StringIO()):  # Keras describes each export.
        if not getattr(model, "inputs", None):  # A subclass knows its inputs only from its calls.
            model.export(str(folder))
            return
        serve, specs = _serving(model)
        archive = keras.export.ExportArchive()
        archive.track(model)
        named = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
        archive.add_endpoint("serve", lambda inputs: serve(**inputs), [named])
        archive.write_out(str(folder))


def _library(name: str) -> Any:
    keras = importlib.import_module(name)
    if keras.backend.backend() != "tensorflow":
        raise ModelError(f"Keras is set to use {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow.")
    return keras


def _serving(model: Any) -> tuple[Callable[..., dict[str, Any]], dict[str, Any]]:
    structure = getattr(model, "input", model.inputs[0])
    tensors = tf.nest.flatten(structure)
    by_key = isinstance(structure, dict) and len(structure) == len(tensors)
    names = sorted(structure) if by_key else [tensor.name.partition(":")[0] for tensor in tensors]

    def serve(**inputs: Any) -> dict[str, Any]:
        outputs = model(tf.nest.pack_sequence_as(structure, [inputs[name] for name in names]), training=False)
        flat = tf.nest.flatten(outputs)
        labels = sorted(outputs) if isinstance(outputs, dict) else getattr(model, "output_names", None) or []
        if len(set(labels)) != len(flat):
            labels = [f"output_{index}" for index in range(len(flat))]
        return dict(zip(labels, flat, strict=True))

    specs = {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in zip(names, tensors, strict=True)}
    return serve, specs


def _load(file: Path) -> Any:
    version, config = _describe(file)
    if custom := sorted(set(_custom_objects(config))):
        raise ModelError(f"{file.name} needs Python code of its own ({', '.join(custom)}), which is not run. {_EXPORT}")
    legacy = version.startswith("2.")
    if legacy and importlib.util.find_spec("tf_keras"):
        keras = _library("tf_keras")
        fix = _EXPORT
    else:
        keras = _library("keras")
        fix = f"It was saved by Keras 2, so install tf-keras. Or: {_EXPORT}" if legacy else _EXPORT
    try:
        return keras.models.load_model(str(file), compile=False, safe_mode=True)
    except Exception as error:  # Keras reports an unknown layer or function with any type of exception.
        cause = first_line(error).split(". ")[0]
        raise ModelError(f"Keras cannot rebuild {file.name}, as with custom objects: {cause}. {fix}") from error


def _describe(file: Path) -> tuple[str, Any]:
    """The version of Keras that wrote the file, and the model's configuration."""
    if file.is_dir() or zipfile.is_zipfile(file):
        parts: Any = file if file.is_dir() else zipfile.Path(file)
        facts, config = (json.loads((parts / name).read_bytes()) for name in ("metadata.json", "config.json"))
        return facts["keras_version"], config
    import h5py

    with h5py.File(file, "r") as stored:
        if "model_config" not in stored.attrs:
            raise ModelError(f"{file.name} holds weights but no model. Save the whole model with model.save(file).")
        version = stored.attrs.get("keras_version", "2.0")
        return version.decode() if isinstance(version, bytes) else version, json.loads(stored.attrs["model_config"])


def _custom_objects(config: Any) -> Iterator[str]:
    """Classes from outside Keras, and layers that hold code. Keras 2 would run the latter from `.h5` in any mode."""
    if isinstance(config, dict):
        package = str(config.get("module") or "keras").partition(".")[0]
        if "class_name" in config and (config["class_name"] in _CODE_LAYERS or package not in _OWN_PACKAGES):
            yield config["class_name"]
        config = [value for key, value in config.items() if key != "compile_config"]
    if isinstance(config, list):
        for value in config:
            yield from _custom_objects(value)
