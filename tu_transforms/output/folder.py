"""The output folder of a monitor."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tu_transforms.errors import StorageError
from tu_transforms.output.state import RunState
from tu_transforms.storage import files, versions
from tu_transforms.storage.lock import LOCK

STREAMS = {"scores": ".parquet", "windows": ".jsonl", "alerts": ".jsonl", "rejected": ".jsonl"}
STATE_VERSION = 2

_SUCCESS, _STATE, _CURSORS, _STAGING = "_SUCCESS", "_state.json", "_delivered.json", "_staging"
_PLANS, _REPORT = "_plans", "report.html"


@dataclass(frozen=True)
class OutputFolder:
    """Knows the names in an output folder, and touches no other."""

    path: str

    @property
    def report(self) -> str:
        """Where `tu report` writes by default."""
        return files.join(self.path, _REPORT)

    def file(self, stream: str, number: int) -> str:
        return self.named(stream, f"{number:06d}")

    def named(self, stream: str, name: str) -> str:
        """Return the path of a stream's file, where files are written side by side and so cannot be counted."""
        return files.join(self.path, stream, f"part-{name}{STREAMS[stream]}")

    def plan(self, number: int) -> str:
        return files.join(self.path, _PLANS, f"{number:012d}.json")

    def staged(self, name: str) -> str:
        """Return the path for a file that readers must not see yet."""
        return files.join(self.path, _STAGING, name)

    def is_used(self) -> bool:
        """Say whether there is anything in the folder, beyond what a run that died before its first commit leaves."""
        names = (entry.path[len(self.path) + 1 :] for entry in files.walk(self.path))
        return any(name != LOCK and not name.startswith((f"{_STAGING}/", f".{_STATE}.")) for name in names)

    def holds(self, path: str) -> bool:
        """Say whether `clear` would delete a path."""
        return any(files.join(path, "").startswith(files.join(self.path, name, "")) for name in self._names())

    def clear(self) -> None:
        """Delete an earlier run. The success mark goes first, so that a half-cleared folder does not have it."""
        for name in self._names():
            files.remove(files.join(self.path, name))

    def commit(self, state: RunState) -> None:
        """Replace the state, and then move the staged files that it names into place.

        After a crash, `recover` finishes the moves if the state was replaced, and else drops the staged files. So a
        reader sees only whole files, and each record in one of them.
        """
        self.write_state(state)
        self._move(state)

    def recover(self, state: RunState) -> None:
        """Finish the last commit, and delete what was staged for no commit."""
        self._move(state)
        files.remove(files.join(self.path, _STAGING))
        files.remove_drafts(self.path)

    def is_committing(self, state: RunState) -> bool:
        """Say whether files of a state's commit have yet to be moved."""
        return any(files.exists(self.staged(move[0])) for move in state.moves)

    def finish(self, state: RunState) -> None:
        """Commit a bounded run, and mark it as done."""
        self.commit(state)
        self.recover(state)
        files.write(files.join(self.path, _SUCCESS), b"")

    def has_state(self) -> bool:
        """Say whether a monitor has saved a state here, without reading it."""
        return files.exists(files.join(self.path, _STATE))

    def is_finished(self) -> bool:
        return files.exists(files.join(self.path, _SUCCESS))

    def write_state(self, state: RunState) -> None:
        """Replace the saved state, atomically."""
        self._write(_STATE, state.to_json())

    def read_state(self) -> RunState | None:
        return RunState.from_json(stored) if (stored := self._read(_STATE)) else None

    def write_cursors(self, cursors: dict[str, Any]) -> None:
        """Save how far each sink has come: by route and output folder, a file's number and the events sent of it."""
        self._write(_CURSORS, {"cursors": cursors})

    def read_cursors(self) -> dict[str, Any]:
        return dict((self._read(_CURSORS) or {}).get("cursors", {}))

    def _move(self, state: RunState) -> None:
        for staged, stream, number in state.moves:
            if files.exists(self.staged(staged)):
                files.move(self.staged(staged), self.file(stream, number))

    def _write(self, name: str, content: dict[str, Any]) -> None:
        stored = content | {"format_version": STATE_VERSION}
        stored["checksum"] = _checksum(stored)
        files.write(files.join(self.path, name), json.dumps(stored).encode())

    def _read(self, name: str) -> dict[str, Any] | None:
        path = files.join(self.path, name)
        if not files.exists(path):
            return None
        try:
            stored = json.loads(files.read(path))
            versions.require_known(path, stored["format_version"], STATE_VERSION)
            if stored.pop("checksum") != _checksum(stored):
                raise ValueError("its checksum does not match")
        except (ValueError, KeyError, TypeError) as error:
            raise StorageError(f"{path} is damaged ({error}). Restore it, or start anew with `overwrite`.") from None
        return dict(stored)

    def rows(self, stream: str) -> Iterator[dict[str, Any]]:
        """Read one of the JSON Lines streams."""
        for entry in files.match(files.join(self.path, stream)):
            yield from map(json.loads, files.read(entry.path).splitlines())

    def _names(self) -> list[str]:
        return [_SUCCESS, _REPORT, *STREAMS, _CURSORS, _STAGING, _PLANS, _STATE]


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content).encode())
