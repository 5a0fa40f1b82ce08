"""Which state a monitor starts from: its output's own, that of `--state-in`, or none."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable

from tu_pipelines.monitor.config import MonitorConfig
from tu_transforms import retry
from tu_transforms.alarms.state import MonitorState
from tu_transforms.beam.streaming import stopped
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run, RunState
from tu_transforms.scoring.job import MonitorJob
from tu_transforms.storage import files
from tu_transforms.storage.lock import locked

_COMMIT_SECONDS = 1  # A monitor that is still running is between two steps of a commit only for a moment.


def inherited(config: MonitorConfig, run: Run) -> RunState:
    """Return the state in which a new run starts."""
    if (folder := config.earlier_folder) is None:
        return RunState(run=run, monitor=MonitorState())
    if folder == config.folder:
        raise StorageError("--state-in is never changed, so it cannot be the --output. Give this run a new folder.")
    state = retry.attempts(StorageError, _COMMIT_SECONDS)(_settled_state, folder).in_the_present()
    if state.replay and "window" in state.run.conflicts(run):
        raise StorageError(
            f"A job can be taken over only with its own window length. Give --window {state.run.window}."
        )
    return state.handed_to(run)


def own(config: MonitorConfig, run: Run, *, job_resumes: bool = False) -> RunState | None:
    """Return the state of an earlier try of this run. Anything else in the folder is refused without --overwrite.

    `job_resumes` says that a cluster's job takes over the state of the one that wrote the folder.
    """
    folder = config.folder
    if not folder.is_used() or (config.overwrite and not job_resumes):
        return None
    state = folder.read_state()
    if job_resumes or (state and state.monitor and run.follow and state.run.follow and not run.cluster):
        # On one machine another reference takes over in the same output, at a window's border.
        if state and (changed := [n for n in state.run.conflicts(run) if job_resumes or n != "reference_id"]):
            raise StorageError(
                f"{config.output} was written with another {' and '.join(changed).replace('_', ' ')}. "
                f"Choose a new --output and add --state-in {config.output}. To replace it, add --overwrite."
            )
        return state.in_the_present() if state else RunState(run=run)
    # A finished run is repeated only where a scheduler's retry is to be expected.
    may_repeat = not folder.is_finished() or config.state_in or config.routes
    if state and run.repeats(state.run) and may_repeat and not run.cluster:
        return state
    if state and run.files and dataclasses.replace(state.run, files=run.files) == run and not run.repeats(state.run):
        raise StorageError(
            f"{config.output} is not empty, and the input has changed since it was written. "
            "Choose another --output, or judge the input again with --overwrite."
        )
    raise _not_empty(config, run.cluster)


def claim(config: MonitorConfig) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Lock the output. A folder of other people's files is refused first, so that not even the lock is left there."""
    if not config.overwrite and config.folder.is_used() and not config.folder.has_state():
        raise _not_empty(config, False)
    return locked(config.folder.path)


def clear(config: MonitorConfig, inputs: Iterable[str]) -> None:
    """Delete an earlier run, unless this one needs any of it."""
    if any(config.folder.holds(files.absolute(path)) for path in (config.model, config.reference, *inputs)):
        raise StorageError(f"Replacing {config.output} would delete an input of this run. Choose another --output.")
    config.folder.clear()


def starting(job: MonitorJob, state: RunState) -> MonitorJob:
    return dataclasses.replace(job, start=state.monitor or MonitorState(), replay=state.replay)


def _settled_state(folder: OutputFolder) -> RunState:
    if (state := folder.read_state()) is None:
        raise StorageError(f"{folder.path} holds no state. Give --state-in the --output of an earlier run.")
    if state.run.cluster:
        return stopped.state_of(folder, state)
    if state.monitor is None or folder.is_committing(state):
        raise StorageError(f"The run in {folder.path} did not finish. Run its command again, and then this one.")
    return state


def _not_empty(config: MonitorConfig, on_cluster: bool) -> StorageError:
    going_on = "Go on with --savepoint_path (Flink) or --update (Dataflow), choose" if on_cluster else "Choose"
    return StorageError(f"{config.output} is not empty. {going_on} another --output, or replace it with --overwrite.")
