"""The name of a monitor that was given none. Receivers tell alarms apart by it, so no two monitors may share one."""

import contextlib
import hashlib
import re
import socket
from collections.abc import Iterable

from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.settings import PRODUCT
from tu_transforms.storage import files

_DATE = re.compile(r"(?<!\d)(19|20)\d\d([-_./]?)[01]\d\2[0-3]\d(T[\d:-]+Z?)?(?!\d)")


def stored(folders: Iterable[OutputFolder | None]) -> str | None:
    """Return the name in the first of some outputs that has a state. A damaged one is reported when it is needed."""
    for folder in filter(None, folders):
        with contextlib.suppress(StorageError):
            if state := folder.read_state():
                return state.run.name
    return None


def of_output(path: str) -> str:
    """Return a name for the monitor that writes to a place. Folders that differ only in a date are its nights."""
    undated = _DATE.sub("", path)
    words = re.findall(r"[a-zA-Z0-9]+(?:[-_.][a-zA-Z0-9]+)*", undated) or ["out"]
    host = socket.gethostname() if files.is_local(path) else ""
    return f"{PRODUCT}-{words[-1][:30]}-{_digest(host + undated)}"


def of_token(token: str) -> str:
    """Return a name for a monitor that has no output."""
    return f"{PRODUCT}-{_digest(token)}"


def _digest(text: str) -> str:
    return hashlib.sha256(files.as_unicode(text).encode()).hexdigest()[:8]
