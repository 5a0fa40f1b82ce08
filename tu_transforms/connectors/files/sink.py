"""Events to JSON Lines files."""

import importlib
import json
import os
import sys
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import IO

from tu_transforms.alarms.events import Event
from tu_transforms.connectors.sink import Sink, SinkError
from tu_transforms.errors import SettingsError
from tu_transforms.storage import files
from tu_transforms.storage.versions import json_lines

_BYTES_A_FILE = 4 << 20
_BLOCK = 1 << 16
fcntl = None if sys.platform == "win32" else importlib.import_module("fcntl")


class FileSink(Sink):
    """Appends to one local file. It is opened anew each time, so it may be rotated or shared."""

    def __init__(self, path: str) -> None:
        if not files.is_local(path):
            raise SettingsError(f"{path} cannot be appended to. In a bucket, give a folder, without .jsonl.")
        if os.path.isdir(path):
            raise SettingsError(f"{path} is a folder, but a sink that ends in .jsonl is one file. Rename either.")
        self._path = path

    def send(self, events: Sequence[Event]) -> None:
        try:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            with open(self._path, "a+b") as file:
                if fcntl:  # Another writer must not take a line that is under way for a torn one.
                    fcntl.flock(file, fcntl.LOCK_EX)
                _mend(file)
                file.write(json_lines(events))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise SinkError(f"cannot write {self._path}: {error.strerror}") from None


class FolderSink(Sink):
    """Replaces a file of its own with a longer one, atomically, and starts another when that is large."""

    def __init__(self, path: str) -> None:
        if files.is_local(path) and os.path.isfile(path):
            raise SettingsError(f"{path} is a file. Give the sink a folder, or a file that ends in .jsonl.")
        self._folder = path
        self._writer = uuid.uuid4().hex[:8]
        self._number = 0
        self._name = ""
        self._content = b""

    def send(self, events: Sequence[Event]) -> None:
        # A bucket may keep, and bill, every version of a file that is replaced.
        if not self._name or len(self._content) >= _BYTES_A_FILE or not files.is_local(self._folder):
            self._number += 1
            self._name = f"part-{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{self._writer}-{self._number:06d}.jsonl"
            self._content = b""
        content = self._content + json_lines(events)
        try:
            files.write(files.join(self._folder, self._name), content)
        except Exception as error:  # Each of Beam's file systems has errors of its own.
            raise SinkError(str(error)) from None
        self._content = content


def _mend(file: IO[bytes]) -> None:
    """Cut off an event that a crash tore, which will be sent again. Any other unfinished line is kept and ended."""
    start, tail = file.seek(0, os.SEEK_END), b""
    while start and b"\n" not in tail:
        size = min(start, _BLOCK)
        start = file.seek(start - size)
        tail = file.read(size) + tail
    if not (line := tail.rpartition(b"\n")[2]):
        return
    if _is_torn_event(line):
        file.truncate(start + len(tail) - len(line))
    else:
        file.write(b"\n")


def _is_torn_event(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return b'{"specversion"'.startswith(line[:14])
    return False
