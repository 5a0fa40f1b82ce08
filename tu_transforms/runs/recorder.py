"""Where a live monitor's results go: into its output folder, together with its state, and from there to the sinks."""

import logging
import math
import os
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
from tu_transforms.runs.outage import OutputOutage
from tu_transforms.runs.resume import Start
from tu_transforms.storage import files
from tu_transforms.storage.lock import FolderInUse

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
        self._outage = OutputOutage(config)
        self._saved_records = 0
        self._deleted = 0
        self.until: threading.Event | None = None
        """With this, an output that cannot be written is waited for until it is set, and else for a minute."""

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
            assert state.monitor
            if self._was_deleted():
                _LOG.error(
                    "%s was deleted while the monitor ran. It is made again, for what follows.", self.folder.path
                )
                self._journal.begin_anew()
                self._deleted = self._saved_records
            if self._deleted:
                state.monitor.totals["deleted"] = self._deleted
            for stream, piece in pieces:
                self._journal.add(stream, piece)
            self._commit(state)
            if resolution := self._outage.end():
                self._journal.add("alerts", resolution)
                self._commit(state)
            self._saved_records = state.monitor.totals["read"]
            self.outbox.wake()
            self.saved_at = time.time()
            self._last_save = time.monotonic()
            self._save_cost = self._last_save - started

    def _was_deleted(self) -> bool:
        """A bucket's lease stops the monitor instead, since nothing shows that no other has taken it over."""
        if self.saved_at is None or not files.is_local(self.folder.path):
            return False
        try:
            os.stat(files.join(self.folder.path, OutputFolder.STATE))
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def _commit(self, state: RunState) -> None:
        def attempt() -> None:
            self._check_lock()
            self._journal.commit(state)

        def failed(error: BaseException | None) -> None:
            if isinstance(error, FolderInUse):
                raise error
            self._outage.failed(error, state)

        patience = retry.PATIENCE_SECONDS if self.until is None else math.inf
        retry.attempts((StorageError, OSError), patience, cancel=self.until, on_failure=failed)(attempt)

    def close(self) -> None:
        """Give the sinks some seconds for what they are still owed."""
        owed = self.outbox.close(_DRAIN_SECONDS)
        if owed:
            _LOG.warning("%s has not taken all its events. The next start goes on with them.", ", ".join(owed))
