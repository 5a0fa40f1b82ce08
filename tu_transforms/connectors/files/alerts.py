"""The lines of a file or folder that may still be growing."""

import logging
import posixpath
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from tu_transforms.errors import InputError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.storage import files

_LOG = logging.getLogger(__name__)
_SECONDS_LOCAL, _SECONDS_REMOTE = 0.2, 5.0


def messages(path: str, follow: bool) -> Generator[bytes, None, None]:
    """Yield each line once, or again if its file was rewritten."""
    if not files.exists(path) and not _is_folder(path):
        if not follow:
            raise InputError(f"There is nothing at {path}. Give a monitor's `output`, or one of its `alerts` sinks.")
        _LOG.warning("Waiting for %s to appear.", path)
    cursors: dict[str, _Cursor] = {}
    while True:
        entries = _listing(path)
        cursors = {entry.path: cursors.get(entry.path) or _Cursor() for entry in entries}
        for entry in entries:
            try:
                yield from cursors[entry.path].advance(entry)
            except FileNotFoundError:  # Deleted since the listing.
                continue
            except OSError as error:
                raise InputError(f"Cannot read {entry.path}: {error.strerror or error}.") from None
        if not follow:
            return
        time.sleep(_SECONDS_LOCAL if files.is_local(path) else _SECONDS_REMOTE)


def _is_folder(path: str) -> bool:
    return posixpath.isdir(path) if files.is_local(path) else bool(files.walk(path))


def _listing(path: str) -> list[files.Entry]:
    if files.exists(path):
        return files.match(path)
    found = files.match(files.join(path, "alerts"))
    if not found and not OutputFolder(path).has_state():  # Not a monitor's output, then.
        nights = files.folders_with(path, OutputFolder.STATE)
        found = [entry for night in nights for entry in files.match(files.join(night, "alerts"))]
        found += [entry for entry in files.match(path) if posixpath.dirname(entry.path) == path]
    return [entry for entry in found if entry.path.endswith(".jsonl")]


@dataclass
class _Cursor:
    """A place in a file. The line before it tells a longer version of the file from another file of its name."""

    seen: files.Entry | None = None
    offset: int = 0
    mark: bytes = b""

    def advance(self, entry: files.Entry) -> Iterator[bytes]:
        if entry == self.seen:
            return
        with files.open_file(entry.path) as file:
            if self.offset:
                file.seek(min(self.offset - len(self.mark), entry.size))
                if file.read(len(self.mark)) != self.mark:
                    self.offset, self.mark = 0, b""
                    file.seek(0)
            for line in file:
                yield line
                if not line.endswith(b"\n"):  # Perhaps still being written, so it will be read again.
                    break
                self.offset, self.mark = self.offset + len(line), line
        self.seen = entry
