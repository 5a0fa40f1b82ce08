"""What a monitor makes of its output folder, and of the one that `--state-in` names."""

import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from tu_pipelines.monitor_flags import MonitorFlags
from tu_transforms.detect.handover import SCORE_SETTINGS, STREAM_SETTINGS
from tu_transforms.errors import StorageError
from tu_transforms.io import files
from tu_transforms.io.lock import locked
from tu_transforms.io.outputs import OutputFolder


def earlier_folder(flags: MonitorFlags) -> OutputFolder | None:
    """Return the folder of `--state-in`."""
    return OutputFolder(files.absolute(flags.state_in)) if flags.state_in else None


def earlier_state(flags: MonitorFlags) -> dict[str, Any]:
    """Return the state that `--state-in` names, or an empty one."""
    if (folder := earlier_folder(flags)) is None:
        return {}
    if folder.path == files.absolute(flags.output):
        raise StorageError("--state-in is never changed, so it cannot be the --output. Give this run a new folder.")
    for _ in range(3):  # A monitor that is still running is between two steps of a commit only for a moment.
        if (state := folder.read_state()) is None:
            raise StorageError(f"{flags.state_in} holds no state. Give --state-in the --output of an earlier run.")
        if state["run"].get("cluster"):
            raise StorageError(f"The state of {flags.state_in} is with its runner. Use a savepoint, or --update.")
        if "watch" in state and not any(files.exists(folder.staged(move[0])) for move in state.get("moves", ())):
            return state
        time.sleep(0.3)
    raise StorageError(f"The run in {flags.state_in} did not finish. Run its command again, and then this one.")


def own_state(flags: MonitorFlags, folder: OutputFolder, run: dict[str, Any]) -> dict[str, Any] | None:
    """Return the state of an earlier try of this run. Anything else in the folder is refused without --overwrite."""
    if not folder.is_used() or flags.overwrite:
        return None
    state = folder.read_state()
    if state and flags.follow and state["run"]["follow"] and "watch" in state:
        require_same_settings(flags, state["run"], run)
        return state
    # A finished run is repeated only where a scheduler's retry is to be expected.
    if state and state["run"] == run and (not folder.is_finished() or flags.state_in or flags.alerts or flags.flags):
        return state
    raise _not_empty(flags)


def claim(flags: MonitorFlags, folder: OutputFolder) -> AbstractContextManager[Callable[[], None]]:
    """Lock the output. A folder of other people's files is refused first, so that not even the lock is left there."""
    if not flags.overwrite and folder.is_used() and folder.read_state() is None:
        raise _not_empty(flags)
    return locked(folder.path)


def _not_empty(flags: MonitorFlags) -> StorageError:
    return StorageError(f"{flags.output} is not empty. Choose another --output, or replace it with --overwrite.")


def require_same_settings(flags: MonitorFlags, old: dict[str, Any], new: dict[str, Any]) -> None:
    """Refuse to go on from a checkpoint whose summaries and alarms mean something else."""
    if changed := [name for name in (*STREAM_SETTINGS, *SCORE_SETTINGS) if old[name] != new[name]]:
        advice = "" if old.get("cluster") else f" and add --state-in {flags.output}"
        raise StorageError(
            f"{flags.output} was written with another {' and '.join(changed).replace('_', ' ')}. "
            f"Choose a new --output{advice}. To replace it, add --overwrite."
        )


def clear(flags: MonitorFlags, folder: OutputFolder, inputs: Iterable[str]) -> None:
    """Delete an earlier run, unless this one needs any of it."""
    if any(folder.holds(files.absolute(path)) for path in (flags.model, flags.reference, *inputs)):
        raise StorageError(f"Replacing {flags.output} would delete an input of this run. Choose another --output.")
    folder.clear()
