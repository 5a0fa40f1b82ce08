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
CLAIMS = "_claims"
LEASE_SECONDS = 60
_LEASE_VERSION = 1
_LOOKS = 10
_KILLED = " If it was killed, wait {} seconds."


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
    """The system lets go of this lock however the process ends. If its file is deleted, the check takes a new one."""
    inode = -1
    with contextlib.ExitStack() as held:

        def take() -> int:
            held.close()
            try:
                held.enter_context(filelock.FileLock(path, blocking=False))
                return os.stat(path).st_ino
            except filelock.Timeout:
                raise _in_use(path) from None
            except OSError as error:
                folder = os.path.dirname(path)
                raise StorageError(f"Cannot write to {folder}: {error.strerror}. Check `output`.") from None

        def check() -> None:
            nonlocal inode
            if not os.path.exists(path) or os.stat(path).st_ino != inode:
                inode = -1
                inode = take()

        inode = take()
        yield check


@contextlib.contextmanager
def lease(path: str) -> Iterator[Callable[[], None]]:
    """A bucket has no locks, so the holder renews a claim, and stops if it has lost that."""
    if files.exists(path):  # Version 1 was this one file.
        renewed_at = versions.loads(files.read(path) or "{}", path, _LEASE_VERSION).get("time", 0)
        if time.time() - renewed_at < LEASE_SECONDS:
            raise _in_use(path, _KILLED.format(LEASE_SECONDS))
    claim = _Claim(path)
    done = threading.Event()

    def keep() -> None:
        while not done.wait(LEASE_SECONDS / 4):
            with contextlib.suppress(Exception):  # A commit meets the same fault, and reports it.
                claim.renew()

    with contextlib.ExitStack() as held:
        held.callback(files.remove, claim.path)
        claim.win()
        keeping = threading.Thread(target=keep, daemon=True)
        keeping.start()
        held.callback(keeping.join)
        held.callback(done.set)
        yield claim.check


class _Claim:
    """A file of one monitor's own, which needs no conditional write.

    Each monitor writes its claim, and only then lists the others. A listing on S3 or GCS shows every finished write,
    so of any two at least one sees the other, and only one that sees none goes on. Ages are by the bucket's clock.
    """

    def __init__(self, lock: str) -> None:
        self._lock = lock
        self._folder = files.join(os.path.dirname(lock), CLAIMS)
        self.path = files.join(self._folder, uuid.uuid4().hex)
        self._written_at = 0.0

    def win(self) -> None:
        """Of monitors that start together, the one with the lowest name waits for the others to withdraw."""
        self._written_at = time.time()
        files.write(self.path, b"")
        for _ in range(_LOOKS):
            rivals = self._rivals()
            if not rivals:
                return
            if min(rivals) < self.path:
                break
            time.sleep(LEASE_SECONDS / 300)
        raise _in_use(self._lock, _KILLED.format(LEASE_SECONDS))

    def check(self) -> None:
        if self._may_have_lapsed():
            self.renew()
        elif not files.exists(self.path):
            raise _in_use(self._lock)

    def renew(self) -> None:
        """Whoever has taken over has deleted this claim or, if it was written again just then, has a live one."""
        if not files.exists(self.path):
            raise _in_use(self._lock)
        began = time.time()
        files.write(self.path, b"")
        if self._may_have_lapsed() and self._rivals():
            files.remove(self.path)
            raise _in_use(self._lock)
        self._written_at = began

    def _may_have_lapsed(self) -> bool:
        return time.time() - self._written_at > LEASE_SECONDS / 2

    def _rivals(self) -> list[str]:
        """Return the other claims that are alive, and delete those that have run out."""
        claims = {entry.path: entry.modified for entry in files.match(self._folder)}
        if self.path not in claims:
            raise _in_use(self._lock)
        now = claims.pop(self.path)
        for path in [path for path in claims if now - claims[path] >= LEASE_SECONDS]:
            files.remove(path)
            del claims[path]
        return list(claims)


def _in_use(path: str, advice: str = "") -> StorageError:
    return FolderInUse(
        f"Another monitor is writing to {os.path.dirname(path)}. Stop it, or choose another `output`.{advice}"
    )
