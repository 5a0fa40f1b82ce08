"""The output folder of a monitor."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tu_transforms.errors import StorageError
from tu_transforms.io import files

STREAMS = {"scores": ".parquet", "windows": ".jsonl", "alerts": ".jsonl", "rejected": ".jsonl"}
STATE_VERSION = 1

_SUCCESS, _STATE, _STAGING = "_SUCCESS", "_state.json", "_staging"


@dataclass(frozen=True)
class OutputFolder:
    """Knows the names in an output folder, and touches no other."""

    path: str

    def file(self, stream: str, number: int) -> str:
        """Return the path of a stream's file."""
        return files.join(self.path, stream, f"part-{number:06d}{STREAMS[stream]}")

    def staged(self, name: str) -> str:
        """Return the path for a file that readers must not see yet."""
        return files.join(self.path, _STAGING, name)

    def is_used(self) -> bool:
        """Say whether there is anything in the folder."""
        if files.exists(self.path):
            raise StorageError(f"{self.path} is a file. Give --output a folder.")
        return bool(files.walk(self.path))

    def holds(self, path: str) -> bool:
        """Say whether `clear` would delete a path."""
        return any(files.join(path, "").startswith(files.join(self.path, name, "")) for name in self._names())

    def clear(self) -> None:
        """Delete an earlier run. The success mark goes first, so that a half-cleared folder does not have it."""
        for name in self._names():
            files.remove(files.join(self.path, name))

    def finish(self, state: dict[str, Any]) -> None:
        """Save the final state, and mark a bounded run as done."""
        files.remove(files.join(self.path, _STAGING))
        self.write_state(state)
        files.write(files.join(self.path, _SUCCESS), b"")

    def write_state(self, state: dict[str, Any]) -> None:
        """Replace the saved state, atomically."""
        files.write(files.join(self.path, _STATE), json.dumps({"format_version": STATE_VERSION, **state}).encode())

    def read_state(self) -> dict[str, Any] | None:
        """Return the saved state, if there is one."""
        path = files.join(self.path, _STATE)
        if not files.exists(path):
            return None
        try:
            state = json.loads(files.read(path))
            newer = state["format_version"] > STATE_VERSION
        except (ValueError, KeyError, TypeError) as error:
            raise StorageError(f"{path} is damaged ({error}). Restore it, or start anew with --overwrite.") from None
        if newer:
            raise StorageError(f"{path} has format version {state['format_version']}. Upgrade tu-drift to read it.")
        return dict(state)

    def rows(self, stream: str) -> Iterator[dict[str, Any]]:
        """Read one of the JSON Lines streams."""
        for entry in files.match(files.join(self.path, stream)):
            yield from map(json.loads, files.read(entry.path).splitlines())

    def _names(self) -> list[str]:
        return [_SUCCESS, _STATE, _STAGING, *STREAMS]


def json_lines(rows: Iterable[dict[str, Any]]) -> bytes:
    """Return rows as strict JSON, one a line."""
    return "".join(json.dumps(row, allow_nan=False, separators=(",", ":")) + "\n" for row in rows).encode()
