"""The settings that only the owner of a process may make. The library makes none of them."""

import atexit
import gc
import logging
import os
import sys
import warnings

from tu_transforms.settings import PathLike, as_flags

_STDERR = 2
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


def prepare_process() -> None:
    """Call this before NumPy, TensorFlow and Beam load."""
    for name in _THREAD_SETTINGS:  # Every core scores a batch of its own, so more threads would only fight.
        os.environ.setdefault(name, "1")
    # The libraries bring a million objects, and by default Python would spend seconds looking for cycles in them.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    logging.getLogger().addHandler(_HANDLER)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Pillow's warnings are about sizes and metadata, which we check.
    warnings.filterwarnings("ignore", module=r"PIL\.", append=True)
    if os.getcwd() not in sys.path:  # A --preprocess function may import its neighbours at any time.
        sys.path.append(os.getcwd())


def import_runtime(model: PathLike | None) -> None:
    """Import a model's runtime without its start-up messages, unless TF_CPP_MIN_LOG_LEVEL asks for them."""
    from tu_transforms.model.formats import runtime_for

    if not model or os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3":
        return
    original = os.dup(_STDERR)  # Native libraries write there before they have read their log level.
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), _STDERR)
        runtime_for(os.fspath(model))
    finally:
        os.dup2(original, _STDERR)
        os.close(original)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)


class _Handler(logging.Handler):
    """Shows this project's warnings. Beam's reach the user as exceptions when they matter."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith("tu_"):
            print(as_flags(record.getMessage()), file=sys.stderr, flush=True)


_HANDLER = _Handler()
