"""The output folders that a report or `tu accuracy` is about."""

from collections.abc import Sequence
from typing import NamedTuple

from tu_pipelines.report import reading
from tu_pipelines.report.alarms import span
from tu_transforms.drift.windowing import Windowing
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run, RunState
from tu_transforms.storage import files
from tu_transforms.timestamps import SECOND


class Output(NamedTuple):
    folder: OutputFolder
    state: RunState


def outputs(paths: Sequence[str]) -> list[Output]:
    """Open folders, and return them in the order of their last windows. Count windows keep the order given."""
    found = []
    for path in dict.fromkeys(night for given in paths for night in _nights(files.absolute(given))):
        folder = OutputFolder(files.absolute(path))
        if not (state := folder.read_state()) and not files.match(files.join(folder.path, "windows")):
            raise StorageError(f"{path} holds no monitor's output. Give the --output folder of `tu monitor`.")
        found.append(Output(folder, state or RunState(run=Run())))
    if len(streams := {(run.name, run.window) for _, state in found if (run := state.run).window}) > 1:
        listed = " and ".join(f"{name!r} with --window {window}" for name, window in sorted(streams)[:2])
        raise StorageError(f"These folders are of different streams: {listed}. Give those of one at a time.")
    return sorted(found, key=_reached) if len(found) > 1 else found


def _nights(path: str) -> list[str]:
    """Return an output folder itself, or else those in it."""
    return [path] if OutputFolder(path).has_state() else files.folders_with(path, OutputFolder.STATE) or [path]


def _reached(output: Output) -> float:
    monitor, window = output.state.monitor, output.state.run.window
    if window.isdigit():
        return 0
    if monitor and monitor.closed is not None:  # A run without a window still has its place.
        return Windowing.parse(window).end(monitor.closed) / SECOND - monitor.totals["backfill"] * 1e12
    return max((span(row)[1] for row in reading.rows(output.folder, "windows") if row["start"]), default=0)
