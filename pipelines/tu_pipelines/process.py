"""The settings that only the owner of a process may make. The library makes none of them."""

import atexit
import gc
import logging
import os
import sys

_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


def prepare_process() -> None:
    """Call this before NumPy, TensorFlow and Beam load."""
    for name in _THREAD_SETTINGS:  # Every core scores a batch of its own, so more threads would only fight.
        os.environ.setdefault(name, "1")
    # The libraries bring a million objects, and by default Python would spend seconds looking for cycles in them.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    logging.getLogger().addHandler(_HANDLER)


class _Handler(logging.Handler):
    """Shows this project's warnings. Beam's reach the user as exceptions when they matter."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.startswith("tu_"):
            print(record.getMessage(), file=sys.stderr, flush=True)


_HANDLER = _Handler()
