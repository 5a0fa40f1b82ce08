"""Which runtime opens a model, by its path or by its class. No other runtime is imported."""

import atexit
import glob
import importlib
import os
import posixpath
import shutil
import tempfile
import types
from pathlib import Path
from typing import Any

from tu_transforms.errors import ModelError
from tu_transforms.model.package import WEIGHTS
from tu_transforms.model.runtime import Runtime, first_line
from tu_transforms.storage import files

_TENSORFLOW, _ONNX = "tu_transforms.model.tensorflow.signature", "tu_transforms.model.onnx.opening"
_PYTORCH, _SCIKIT = "tu_transforms.model.onnx.pytorch", "tu_transforms.model.scikit"
_EXTRAS = {_ONNX: ("An ONNX model", "onnx"), _PYTORCH: ("A PyTorch module", "torch")}
_FILE_RUNTIMES = {".keras": _TENSORFLOW, ".h5": _TENSORFLOW, ".hdf5": _TENSORFLOW, ".onnx": _ONNX}
"""By the suffix of a model that is one file."""
_EXPORTS = {
    (".pt", ".pth", ".ckpt", ".bin"): "torch.onnx.export",
    (".pkl", ".pickle", ".joblib"): "skl2onnx.to_onnx",
}


def is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def is_module(model: Any) -> bool:
    """Say whether a model is a PyTorch module, which does not declare its inputs."""
    return "torch" in _libraries(model) and callable(model)


def _libraries(model: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(model).__mro__}


def open_runtime(model: Any, signature: str | None, output: str | None, example: Any) -> Runtime:
    """Open a path, or a model in memory."""
    if is_path(model):
        path = os.fspath(model)
        return runtime_for(path).open_model(local_copy(path), path, signature, output)
    if signature is not None:
        raise ModelError("A model in memory has no signatures. Leave out `signature`.")
    if _libraries(model) & {"keras", "tf_keras"}:
        return _imported(_TENSORFLOW).open_object(model, output)
    if is_module(model):
        return _imported(_PYTORCH).open_module(model, example, output)
    if "sklearn" not in _libraries(model):
        raise ModelError(
            f"A {type(model).__name__} is no model that can be monitored. "
            "Give a path, a Keras model, a PyTorch module, or an MLP of scikit-learn, alone or in a pipeline."
        )
    if output is not None:
        raise ModelError("A model of scikit-learn has one output. Leave out `model_output`.")
    return _imported(_SCIKIT).Perceptron(model)


def runtime_for(path: str) -> types.ModuleType:
    """Import the runtime of a model, and no other. A folder of no other kind is taken for a SavedModel."""
    suffix = posixpath.splitext(path)[1].lower()
    name = _FILE_RUNTIMES.get(suffix) or (_ONNX if files.exists(files.join(path, WEIGHTS)) else _TENSORFLOW)
    if name == _TENSORFLOW and not files.exists(files.join(path, "saved_model.pb")):
        _refuse_others(path, suffix)
    return _imported(name)


def _imported(name: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        if name not in _EXTRAS:
            raise
        what, extra = _EXTRAS[name]
        raise ModelError(
            f"{what} needs the `{extra}` extra ({error}). "
            f"Where tu-drift is installed, run: pip install 'tu-drift[{extra}]'"
        ) from None


def _refuse_others(path: str, suffix: str) -> None:
    for suffixes, function in _EXPORTS.items():
        if suffix in suffixes:
            raise ModelError(
                f"{path} is a pickle, which is never opened, since that can run any code. "
                f"Export the model to ONNX with {function}, and give the .onnx file."
            )
    if suffix == ".safetensors" or files.exists(files.join(path, "model.safetensors")):
        raise ModelError(f"{path} holds weights for PyTorch. Run `tu convert` on the folder, and give what it writes.")


def local_copy(path: str) -> Path:
    """Return the folder or file itself if it is local, and otherwise a copy that lasts as long as the process.

    An ONNX file comes with those beside it whose names start alike, since they hold its weights.
    """
    if files.is_local(path):
        return Path(path)
    folder, is_file = Path(tempfile.mkdtemp(prefix="tu-model-")).resolve(), path.endswith(tuple(_FILE_RUNTIMES))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    root = posixpath.dirname(path) if is_file else path.rstrip("/")
    try:
        entries = files.match(f"{glob.escape(path.removesuffix('.onnx'))}[._]*") if path.endswith(".onnx") else []
        for source in {*[path] * is_file, *(entry.path for entry in (entries if is_file else files.walk(root)))}:
            if (target := (folder / source.removeprefix(f"{root}/")).resolve()).is_relative_to(folder):
                with files.open_file(source) as remote, files.create(str(target)) as copy:
                    shutil.copyfileobj(remote, copy, length=1 << 24)
    except Exception as error:  # Each file system has errors of its own.
        raise ModelError(f"Cannot copy {path}: {first_line(error)}. Check the path and its permissions.") from error
    return folder / posixpath.basename(path) if is_file else folder
