"""The output folder of a monitor."""

import contextlib
import dataclasses
import json
import posixpath
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from tu_transforms.alarms.alerts import first_id
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.state import MonitorState
from tu_transforms.errors import StorageError
from tu_transforms.output import migration
from tu_transforms.output.deliveries import OWN, Cursor, Deliveries, stream_of
from tu_transforms.output.state import RunState
from tu_transforms.scoring import repeats
from tu_transforms.storage import files, versions
from tu_transforms.storage.lock import CLAIMS, LOCK

STREAMS = {"scores": ".parquet", "windows": ".jsonl", "alerts": ".jsonl", "rejected": ".jsonl"}
LABELS = "_labels"
"""The further stream of a live monitor that is given late labels. It is there only then."""
SUFFIXES = STREAMS | {LABELS: ".parquet"}
STATE_VERSION = 3
_DELIVERED_VERSION = 3

_SUCCESS = "_SUCCESS"
_STATE = "_state.json"
_DELIVERED = "_delivered.json"
_JUDGED = "_judged.json"
_STAGING = "_staging"
_PLANS = "_plans"
_OWED = "_owed"
_ACCEPTED = "_accepted"
_ACCURACY = "_accuracy"
_REPORT = "report.html"
_REFERENCE = "_reference.parquet"
_NUMBERED = re.compile(r"(part-)?\d[-.\dTZa-f]*\.(jsonl|parquet)")


def listing(queue: str) -> dict[str, files.Entry]:
    """Return the files of events in a folder, by name."""
    entries = {posixpath.basename(entry.path): entry for entry in files.walk(queue)}
    return {name: entry for name, entry in entries.items() if _NUMBERED.fullmatch(name)}


@dataclass(frozen=True)
class OutputFolder:
    """Knows the names in an output folder, and touches no other."""

    STATE: ClassVar[str] = _STATE
    path: str

    @property
    def report(self) -> str:
        """Where `tu report` writes by default."""
        return files.join(self.path, _REPORT)

    @property
    def reference(self) -> str:
        """Where a streaming job keeps its copy of the reference."""
        return files.join(self.path, _REFERENCE)

    @property
    def accuracy(self) -> "OutputFolder":
        """Where `tu accuracy` keeps the alarms that it has sent."""
        return OutputFolder(files.join(self.path, _ACCURACY))

    def stream(self, stream: str) -> str:
        """Return the folder of a stream's files, of which some may have been deleted."""
        return files.join(self.path, stream)

    def file(self, stream: str, number: int) -> str:
        return self.named(stream, f"{number:06d}")

    def named(self, stream: str, name: str) -> str:
        """Return the path of a stream's file, where files are written side by side and so cannot be counted."""
        return files.join(self.path, stream, f"part-{name}{SUFFIXES[stream]}")

    def last_plan(self) -> int | None:
        names = [posixpath.basename(entry.path) for entry in files.match(files.join(self.path, _PLANS))]
        return int(names[-1].partition(".")[0]) if names else None

    def plan(self, number: int) -> str:
        return files.join(self.path, _PLANS, f"{number:012d}.json")

    def staged(self, name: str) -> str:
        """Return the path for a file that readers must not see yet."""
        return files.join(self.path, _STAGING, name)

    def is_used(self) -> bool:
        """Say whether there is anything in the folder, beyond what a run that died before its first commit leaves."""
        names = (entry.path[len(self.path) + 1 :] for entry in files.walk(self.path))
        leftovers = f"{_STAGING}/", f"{_ACCEPTED}/", f"{CLAIMS}/", f".{_STATE}."
        return any(name != LOCK and not name.startswith(leftovers) for name in names)

    def holds(self, path: str) -> bool:
        """Say whether `clear` would delete a path."""
        return any(files.join(path, "").startswith(files.join(own, "")) for own in self.paths())

    def clear(self) -> None:
        """Delete an earlier run. The success mark goes first, so that a half-cleared folder does not have it."""
        firing: dict[str, Any] = {}
        with contextlib.suppress(StorageError):  # Replacing a run is how one gets rid of a damaged file.
            firing = self.read_deliveries().firing
        if firing:  # Sinks still await the end of the alarms that they were told of.
            files.remove(files.join(self.path, _SUCCESS))
            self.write_deliveries(Deliveries(firing=firing))
        for path in self.paths():
            if not (firing and path.endswith(_DELIVERED)):
                files.remove(path)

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
        """Commit a bounded run, and mark it as done. A retry finds its moves in the state, and some of them made."""
        if (stored := self.read_state()) is None or stored.moves != state.moves:
            staged = {entry.path for entry in files.walk(files.join(self.path, _STAGING))}
            if any(self.staged(move[0]) not in staged for move in state.moves):
                raise StorageError(f"Another run has replaced this one's files in {self.path}. Run only one at a time.")
        self.commit(state)
        self.recover(state)
        files.write(files.join(self.path, _SUCCESS), b"")

    def has_state(self) -> bool:
        """Say whether a monitor has saved a state here, without reading it."""
        return files.exists(files.join(self.path, _STATE))

    def saved_at(self, *, is_job: bool) -> float | None:
        """Return when the state was last saved. A streaming job shows life by its plans and windows too."""
        names = (self.STATE, _PLANS, "windows") if is_job else (self.STATE,)
        entries = (entry for name in names for entry in files.match(files.join(self.path, name)))
        return max((entry.modified for entry in entries), default=None)

    def is_finished(self) -> bool:
        return files.exists(files.join(self.path, _SUCCESS))

    def write_state(self, state: RunState) -> None:
        """Replace the saved state, atomically."""
        self._write(_STATE, state.to_json())

    def read_state(self) -> RunState | None:
        return RunState.from_json(stored) if (stored := self._read(_STATE)) else None

    def write_judged(self, monitor: dict[str, Any], window: str = "", firing: list[Event] | None = None) -> None:
        """Save a streaming job's alarms, unless it is only repeating windows after a failure.

        `window` names the files that were just written, and `firing` has an alert for each alarm that fires after them.
        """
        saved = self.read_judged()
        if saved is None or saved.get("last_window", "") < window:
            self._write(_JUDGED, monitor | {"last_window": window, "reminders": firing})

    def read_judged(self) -> dict[str, Any] | None:
        return self._read(_JUDGED)

    def read_alarms(self) -> RunState | None:
        """Return the saved state with its alarms, which a streaming job keeps apart."""
        state = self.read_state()
        if state is None or not state.run.cluster:
            return state
        monitor = MonitorState()
        if judged := self.read_judged():
            monitor = migration.monitor_state(judged, state.run.reference_id)
        return dataclasses.replace(state, monitor=monitor)

    def request_acceptance(self, alert: Event) -> None:
        """Ask the monitor to accept an alarm. The request is a file with the id of its first alert for a name."""
        files.write(files.join(self.path, _ACCEPTED, first_id(alert)), json.dumps(alert["subject"]).encode())

    def accepted(self) -> frozenset[str]:
        """Return the ids that the requests name. They stay, since one whose alarm has ended does nothing."""
        return frozenset(posixpath.basename(entry.path) for entry in files.walk(files.join(self.path, _ACCEPTED)))

    def firing(self) -> list[Event] | None:
        """Return an alert for each alarm that is firing, or None unless the saved alarms and the files agree."""
        if judged := self.read_judged():
            last = posixpath.basename(self.named("alerts", judged.get("last_window", "")))
            is_ahead = set(Cursor({last: 0}).unsent(listing(self.stream("alerts")))) - {last}
            return None if is_ahead else judged.get("reminders")
        state = self.read_state()
        if not state or not state.monitor or self.is_committing(state):
            return None
        return state.reminders()

    def write_deliveries(self, deliveries: Deliveries) -> None:
        self._write(_DELIVERED, vars(deliveries), _DELIVERED_VERSION)

    def read_deliveries(self) -> Deliveries:
        stored = self._read(_DELIVERED, _DELIVERED_VERSION) or {"format_version": 2, "cursors": {}, "firing": {}}
        if stored["format_version"] < _DELIVERED_VERSION:
            return self._migrated_deliveries(stored)
        sent = Deliveries(firing=stored["firing"], in_use=stored["in_use"], refused=stored.get("refused", {}))
        for route, queues in stored["cursors"].items():
            sent.cursors[route] = {path: Cursor(cursor) for path, cursor in queues.items()}
        return sent

    def _migrated_deliveries(self, stored: dict[str, Any]) -> Deliveries:
        """Read version 1 or 2, whose cursors are a file's number and a count, by output folder."""
        sent = Deliveries(firing=stored.get("firing", {}), in_use=stored.get("in_use"))
        for route, places in stored["cursors"].items():
            stream = stream_of(route)
            queues = sent.cursors[route] = {}
            for path, (number, count) in places.items():
                queue = OWN if path == OWN else files.join(path, stream)
                queues[queue] = Cursor({posixpath.basename(self.file(stream, number)): count})
            if stream == "alerts" and route not in sent.firing:  # Version 1 did not record what a sink knows.
                sent.firing[route] = {alert["subject"]: alert for alert in self.firing() or ()}
        # A cluster's job had no cursors, and kept what it could not send in a folder for each route.
        for entry in files.walk(files.join(self.path, _OWED)):
            queue = posixpath.dirname(entry.path)
            sent.cursors.setdefault(posixpath.basename(queue), {})[queue] = Cursor()
        return sent

    def _move(self, state: RunState) -> None:
        for staged, stream, number in state.moves:
            if files.exists(self.staged(staged)):
                files.move(self.staged(staged), self.file(stream, number))

    def _write(self, name: str, content: dict[str, Any], version: int = STATE_VERSION) -> None:
        stored = content | {"format_version": version}
        stored["checksum"] = _checksum(stored)
        files.write(files.join(self.path, name), json.dumps(stored).encode())

    def _read(self, name: str, version: int = STATE_VERSION) -> dict[str, Any] | None:
        path = files.join(self.path, name)
        if not files.exists(path):
            return None
        try:
            stored = json.loads(files.read(path))
            versions.require_known(path, stored["format_version"], version)
            if stored.pop("checksum") != _checksum(stored):
                raise ValueError("its checksum does not match")
        except (ValueError, KeyError, TypeError) as error:
            raise StorageError(f"{path} is damaged ({error}). Restore it, or start anew with `overwrite`.") from None
        return dict(stored)

    def rows(self, stream: str) -> Iterator[dict[str, Any]]:
        """Read one of the JSON Lines streams."""
        for entry in files.match(self.stream(stream)):
            yield from map(json.loads, files.read(entry.path).splitlines())

    def scored_since(self, time: int) -> Iterator[pa.Table]:
        """Read what tells apart the scored records from that time on. A damaged file is passed over."""
        since = [("timestamp", ">=", pa.scalar(time, pa.timestamp("us", "UTC")))]
        for entry in files.match(self.stream("scores")):
            with contextlib.suppress(pa.ArrowInvalid), files.open_file(entry.path) as file:
                yield pq.read_table(file, columns=repeats.COLUMNS, filters=since)

    def paths(self) -> list[str]:
        """Return the files and folders that a monitor writes."""
        of_jobs = (_PLANS, _REFERENCE, _JUDGED, _OWED)
        names = (_SUCCESS, _REPORT, *SUFFIXES, _ACCURACY, _DELIVERED, _STAGING, _ACCEPTED, *of_jobs, _STATE)
        return [files.join(self.path, name) for name in names]


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content).encode())
