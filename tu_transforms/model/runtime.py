"""TensorFlow, imported without its start-up chatter. The rest of this folder takes `tf` from here.

Setting TF_CPP_MIN_LOG_LEVEL to 0, 1 or 2 brings the messages back.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

__all__ = ["SavedModel", "first_line", "tf"]

_STDERR = 2
_QUIET = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"


@contextmanager
def _muted_stderr() -> Iterator[None]:
    """Drop what native libraries write before TensorFlow has read its log level."""
    original = os.dup(_STDERR)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), _STDERR)
        yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)


with _muted_stderr() if _QUIET else nullcontext():
    import tensorflow as tf
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    tf.config.list_physical_devices()  # The search for a GPU logs too.

if _QUIET:
    tf.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)


def first_line(error: BaseException) -> str:
    """The cause of a TensorFlow error, without the stack of graph nodes that comes before it."""
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines()]
    lines = [line for line in lines if line and not line.startswith(_TRACE_LINES)]
    return lines[0][:200] if lines else type(error).__name__


_TRACE_LINES = ("Graph execution error", "Detected at node", "File ", "<stack traces", "in user code", "[[")
