"""Which state a monitor starts from: its output's own, that of `state_in`, or none."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tu_transforms import retry
from tu_transforms.alarms.judge import Judge
from tu_transforms.alarms.state import MonitorState
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run, RunState
from tu_transforms.runs import takeover
from tu_transforms.runs.config import RunConfig
from tu_transforms.runs.pairs import Pair, Swap
from tu_transforms.scoring.repeats import Seen
from tu_transforms.storage import files
from tu_transforms.storage.lock import locked

_COMMIT_SECONDS = 1  # A monitor that is still running is between two steps of a commit only for a moment.
_SEEN_RUNS = 7
_LOG = logging.getLogger(__name__)


class Start(NamedTuple):
    """What a live monitor starts with."""

    pair: Pair
    state: RunState
    is_resumed: bool = False
    """Whether the state is the output's own."""
    swap: Swap | None = None


def start(wanted: Pair) -> Start:
    """Return the start of a live monitor, whose own state comes first, so that a restart needs no other settings.

    The windows that are open stay with the pair that began them, if that can still be loaded.
    """
    config = wanted.config
    state = own(config, wanted.run) if config.output else None
    if state is None or state.monitor is None:
        return Start(wanted, inherited(config, wanted.run))
    if state.run.reference_id == wanted.run.reference_id:
        return Start(wanted, state, is_resumed=True)
    earlier = Pair.last_used(config, state)
    if earlier is None:
        _LOG.warning("The earlier model is gone. Its open windows are judged by their remaining records.")
        return Start(wanted, state, is_resumed=True)
    border = Judge(earlier.tester, state.monitor).next_border()
    if state.swap and state.swap["reference_id"] == wanted.run.reference_id:
        border = state.swap["border"]
    return Start(earlier, state, is_resumed=True, swap=Swap(wanted, border))


def inherited(config: RunConfig, run: Run) -> RunState:
    """Return the state in which a new run starts."""
    folder = config.night.earlier
    if folder is None:
        return RunState(run=run, monitor=MonitorState())
    if folder == config.folder:
        raise StorageError("`state_in` is never changed, so it cannot be the `output`. Give this run a new folder.")
    state = retry.attempts(StorageError, _COMMIT_SECONDS)(_settled_state, folder).in_the_present()
    if state.replay and "window" in state.run.conflicts(run):
        raise StorageError(
            f"A job can be taken over only with its own window length. Give `window={state.run.window}`."
        )
    return state.handed_to(run)


def seen(config: RunConfig, state: RunState, folder: OutputFolder | None) -> Seen:
    """Return the records that the run in a folder, and those before it, put in the windows that still take more."""
    monitor = state.monitor
    windowing = config.policy.windowing
    if monitor is None or windowing.by_count or state.replay or not (monitor.open or monitor.unsealed):
        return Seen()
    first = min(monitor.open) if monitor.sealed is None else monitor.sealed + 1
    folders: list[OutputFolder] = []
    with contextlib.suppress(StorageError):  # Older runs may have been deleted or damaged since.
        while folder and len(folders) < _SEEN_RUNS and (stored := folder.read_state()):
            folders.append(folder)
            folder = OutputFolder(stored.run.state_in) if stored.run.state_in else None
    tables = (table for folder in folders for table in folder.scored_since(first * windowing.size))
    return Seen.of(tables, state.run.reference_id)


def own(config: RunConfig, run: Run, *, job_resumes: bool = False) -> RunState | None:
    """Return the state of an earlier try of this run. Anything else in the folder is refused without `overwrite`.

    `job_resumes` says that a cluster's job takes over the state of the one that wrote the folder.
    """
    folder = config.folder
    if not folder.is_used() or (config.overwrite and not job_resumes):
        return None
    state = folder.read_state()
    if state is None:
        if job_resumes:
            return RunState(run=run)
        raise _not_empty(config, run.cluster)

    follows_again = state.monitor and run.follow and state.run.follow and not run.cluster
    if job_resumes or follows_again:
        # On one machine another reference takes over in the same output, at a window's border.
        changed = [name for name in state.run.conflicts(run) if job_resumes or name != "reference_id"]
        if changed:
            raise StorageError(
                f"{config.output} was written with another {' and '.join(changed).replace('_', ' ')}. "
                f"Choose a new `output` and add `state_in={config.output}`. To replace it, add `overwrite`."
            )
        return state.in_the_present()

    # A finished run is repeated only where a scheduler's retry is to be expected.
    may_repeat = not folder.is_finished() or config.state_in or config.routes
    if state.run == run and may_repeat and not run.cluster:
        return state
    if state.run.files != run.files and dataclasses.replace(state.run, files=run.files) == run:
        raise StorageError(
            f"{config.output} is not empty, and the input has changed since it was written. "
            "Choose another `output`, or judge the input again with `overwrite`."
        )
    if not run.cluster and not state.run.follow and (changed := state.run.conflicts(run)):
        raise StorageError(
            f"{config.output} is not empty, and was written with another {' and '.join(changed).replace('_', ' ')}. "
            "Choose another `output`, or judge the input again with `overwrite`."
        )
    raise _not_empty(config, run.cluster)


def claim(config: RunConfig) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Lock the output. A folder of other people's files is refused first, so that not even the lock is left there."""
    if not config.overwrite and config.folder.is_used() and not config.folder.has_state():
        raise _not_empty(config, False)
    return locked(config.folder.path)


def clear(config: RunConfig, run: Run, inputs: Iterable[str] = ()) -> None:
    """Delete an earlier run, unless this one needs any of it."""
    needed = [path for path in (run.model, run.reference, *inputs) if path]
    if any(config.folder.holds(files.absolute(path)) for path in needed):
        raise StorageError(f"Replacing {config.output} would delete an input of this run. Choose another `output`.")
    config.folder.clear()


def _settled_state(folder: OutputFolder) -> RunState:
    state = folder.read_state()
    if state is None:
        raise StorageError(f"{folder.path} holds no state. Give `state_in` the `output` of an earlier run.")
    if state.run.cluster:
        return takeover.state_of(folder, state)
    if state.monitor is None or folder.is_committing(state):
        raise StorageError(f"The run in {folder.path} did not finish. Run its command again, and then this one.")
    return state


def _not_empty(config: RunConfig, on_cluster: bool) -> StorageError:
    going_on = "Go on with --savepoint_path (Flink) or --update (Dataflow), choose" if on_cluster else "Choose"
    return StorageError(f"{config.output} is not empty. {going_on} another `output`, or replace it with `overwrite`.")
