"""Which runtime opens a model. A runtime is a module with `open_model`, which returns a `Runtime`."""

import contextlib
import importlib
import posixpath
import shutil
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path

from tu_transforms.errors import ModelError
from tu_transforms.model.runtime import first_line
from tu_transforms.storage import files

_TENSORFLOW = "tu_transforms.model.tensorflow.signature"
_FILE_RUNTIMES = {".keras": _TENSORFLOW, ".h5": _TENSORFLOW, ".hdf5": _TENSORFLOW}
"""By the suffix of a model that is one file. Anything else is taken for a SavedModel's folder."""


def runtime_for(path: str) -> types.ModuleType:
    """Import the runtime of a model, and no other."""
    return importlib.import_module(_FILE_RUNTIMES.get(posixpath.splitext(path)[1], _TENSORFLOW))


@contextlib.contextmanager
def local_copy(path: str) -> Iterator[Path]:
    """Yield the folder or file itself if it is local, and otherwise a copy that lasts as long as the context."""
    if files.is_local(path):
        yield Path(path)
        return
    with tempfile.TemporaryDirectory(prefix="tu-model-") as name:
        folder, is_file = Path(name).resolve(), path.endswith(tuple(_FILE_RUNTIMES))
        root = posixpath.dirname(path) if is_file else path.rstrip("/")
        try:
            for source in [path] if is_file else [entry.path for entry in files.walk(root)]:
                if (target := (folder / source.removeprefix(f"{root}/")).resolve()).is_relative_to(folder):
                    with files.open_file(source) as remote, files.create(str(target)) as copy:
                        shutil.copyfileobj(remote, copy, length=1 << 24)
        except Exception as error:  # Each file system has errors of its own.
            raise ModelError(f"Cannot copy {path}: {first_line(error)}. Check the path and its permissions.") from error
        yield folder / posixpath.basename(path) if is_file else folder
