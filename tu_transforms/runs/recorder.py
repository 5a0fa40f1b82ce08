"""Where a live monitor's results go: into its output folder, together with its state, and from there to the sinks."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from tu_transforms import retry
from tu_transforms.connectors.outbox import Outbox
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.output.writer import Journal, is_full
from tu_transforms.runs.resume import Start
from tu_transforms.storage import files

_SAVE_SECONDS = 5.0
_BUCKET_SAVE_SECONDS = 30.0
_IDLE_SAVE_SECONDS = 30.0
_DRAIN_SECONDS = 10
_ROW_BYTES = 2000
_LOG = logging.getLogger(__name__)


class Recorder:
    """Holds results until they are saved. `add` never waits for a disk or a sink."""

    def __init__(self, folder: OutputFolder, start: Start, check_lock: Callable[[], None]) -> None:
        config = start.pair.config
        self.folder = folder
        self.saved_at: float | None = None
        self._check_lock = check_lock
        self._journal = Journal(folder, start.state, start.pair.scorer.schema)
        name = config.policy.name
        self.outbox = Outbox(folder, name, config.routes, config.night.earlier, from_now=start.is_resumed)
        self._pause = _SAVE_SECONDS if files.is_local(folder.path) else _BUCKET_SAVE_SECONDS
        self._unsaved: list[tuple[str, Any]] = []
        self._unsaved_bytes = 0
        self.has_alerts = False
        self._last_save = -math.inf
        self._save_cost = 0.0
        self._saving = threading.Lock()

    def add(self, stream: str, piece: pa.Table | list[dict[str, Any]]) -> None:
        if len(piece):
            self._unsaved.append((stream, piece))
            self._unsaved_bytes += len(piece) * _ROW_BYTES if isinstance(piece, list) else piece.nbytes
            self.has_alerts |= stream == "alerts"

    def is_due(self, *, is_busy: bool) -> bool:
        """An alert is saved at once, and the end of a burst soon. Other saves take at most a tenth of the time."""
        waited = time.monotonic() - self._last_save
        if self.has_alerts or is_full(size=self._unsaved_bytes):
            return True
        if not self._unsaved:  # A save then shows that the monitor lives, and acknowledges repeated messages.
            return waited >= _IDLE_SAVE_SECONDS
        pause = self._pause if is_busy else self._pause / 5
        return waited >= max(pause, 10 * self._save_cost)

    def save(self, lock: Any, snapshot: Callable[[], RunState]) -> None:
        """Save the results so far and the state that accounts for them, as one. `lock` keeps both from changing."""
        with self._saving:
            started = time.monotonic()
            with lock:
                state = snapshot()
                pieces = self._unsaved
                self._unsaved = []
                self._unsaved_bytes = 0
                self.has_alerts = False
            for stream, piece in pieces:
                self._journal.add(stream, piece)
            self._check_lock()
            retry.attempts((StorageError, OSError), on_failure=retry.OutageLog().failed)(self._journal.commit, state)
            self.outbox.wake()
            self.saved_at = time.time()
            self._last_save = time.monotonic()
            self._save_cost = self._last_save - started

    def close(self) -> None:
        """Give the sinks some seconds for what they are still owed."""
        owed = self.outbox.close(_DRAIN_SECONDS)
        if owed:
            _LOG.warning("%s has not taken all its events. The next start goes on with them.", ", ".join(owed))
