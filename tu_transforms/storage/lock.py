"""One monitor per output folder."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import filelock

from tu_transforms.errors import StorageError
from tu_transforms.storage import files, versions

LOCK = "_lock"
LEASE_SECONDS = 60
_LEASE_VERSION = 1


class FolderInUse(StorageError):
    """Another holds the lock."""


@contextlib.contextmanager
def locked(folder: str) -> Iterator[Callable[[], None]]:
    """Hold a folder, or raise StorageError. Yields a check to make before each commit."""
    if files.exists(folder):
        raise StorageError(f"{folder} is a file. Give `output` a folder.")
    hold = _file_lock if files.is_local(folder) else lease
    with hold(files.join(folder, LOCK)) as check:
        yield check


@contextlib.contextmanager
def _file_lock(path: str) -> Iterator[Callable[[], None]]:
    """The system lets go of this lock however the process ends."""
    try:
        held = filelock.FileLock(path, blocking=False).acquire()
    except filelock.Timeout:
        raise _in_use(path) from None
    except OSError as error:
        raise StorageError(f"Cannot write to {os.path.dirname(path)}: {error.strerror}. Check `output`.") from None
    with held:
        yield lambda: None


@contextlib.contextmanager
def lease(path: str) -> Iterator[Callable[[], None]]:
    """A bucket has no locks, so the holder renews a lease, and stops if it finds another's in its place."""
    token = uuid.uuid4().hex
    done = threading.Event()

    def holder() -> dict[str, float | str]:
        return versions.loads(files.read(path) or "{}", path, _LEASE_VERSION) if files.exists(path) else {}

    def write() -> None:
        files.write(path, versions.dumps({"token": token, "time": time.time()}, _LEASE_VERSION).encode())

    def check() -> None:
        if holder().get("token") != token:
            raise _in_use(path)

    def renew() -> None:
        while not done.wait(LEASE_SECONDS / 4):
            with contextlib.suppress(Exception):  # A commit meets the same fault, and reports it.
                check()
                write()

    if time.time() - float(holder().get("time", 0)) < LEASE_SECONDS:
        raise _in_use(path, f" If it was killed, wait {LEASE_SECONDS} seconds.")
    write()
    time.sleep(LEASE_SECONDS / 60)  # Of two monitors that start together, the one that wrote last keeps the lease.
    check()
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield check
    finally:
        done.set()
        renewing.join()
        if holder().get("token") == token:
            files.remove(path)


def _in_use(path: str, advice: str = "") -> StorageError:
    return FolderInUse(
        f"Another monitor is writing to {os.path.dirname(path)}. Stop it, or choose another `output`.{advice}"
    )
