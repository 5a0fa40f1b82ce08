"""Which runtime opens a model. A runtime is a module with `open_model`, which returns a `Runtime`."""

import atexit
import glob
import importlib
import posixpath
import shutil
import tempfile
import types
from pathlib import Path

from tu_transforms.errors import ModelError
from tu_transforms.model.package import WEIGHTS
from tu_transforms.model.runtime import first_line
from tu_transforms.storage import files

_TENSORFLOW, _ONNX = "tu_transforms.model.tensorflow.signature", "tu_transforms.model.onnx.opening"
_FILE_RUNTIMES = {".keras": _TENSORFLOW, ".h5": _TENSORFLOW, ".hdf5": _TENSORFLOW, ".onnx": _ONNX}
"""By the suffix of a model that is one file."""
_EXPORTS = {
    (".pt", ".pth", ".ckpt", ".bin"): "torch.onnx.export",
    (".pkl", ".pickle", ".joblib"): "skl2onnx.to_onnx",
}


def runtime_for(path: str) -> types.ModuleType:
    """Import the runtime of a model, and no other. A folder of no other kind is taken for a SavedModel."""
    suffix = posixpath.splitext(path)[1].lower()
    name = _FILE_RUNTIMES.get(suffix) or (_ONNX if files.exists(files.join(path, WEIGHTS)) else _TENSORFLOW)
    if name == _TENSORFLOW and not files.exists(files.join(path, "saved_model.pb")):
        _refuse_others(path, suffix)
    try:
        return importlib.import_module(name)
    except ImportError as error:
        if name != _ONNX:
            raise
        raise ModelError(
            f"An ONNX model needs the `onnx` extra ({error}). "
            "Where tu-drift is installed, run: pip install 'tu-drift[onnx]'"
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
