"""`tu accept`: ask a monitor to take the stream as it is now for normal."""

from collections.abc import Collection

import click

from tu_transforms.alarms import acceptance
from tu_transforms.errors import StorageError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.runs import accuracy
from tu_transforms.storage import files
from tu_transforms.text import printable


def run(path: str, subjects: Collection[str]) -> None:
    """Leave a request for each alarm that is meant, and say when it takes effect."""
    folder = _latest(files.absolute(path))
    state = folder.read_alarms()
    if state is None:
        raise StorageError(f"{path} holds no monitor's output. Give the `output` folder of `tu monitor`.")
    if state.monitor is None:
        raise StorageError(f"The run in {folder.path} has not finished. Wait for it or run it again, and then accept.")
    sent = accuracy.last_sent(files.folders_with(files.absolute(path), OutputFolder.STATE) or [folder.path])
    of_labels = (sent and sent.firing()) or []
    alerts = acceptance.chosen(state.reminders() + of_labels, subjects)
    if not alerts:
        click.echo(f"No alarm is firing in {folder.path}, so there is nothing to accept.")
        return
    for alert in alerts:
        folder.request_acceptance(alert)
    when = _when(folder, state)
    if all(alert in of_labels for alert in alerts):
        when = "in the next run of `tu accuracy --alerts`"
    click.echo(f"These alarms will resolve as accepted {when}:")
    for alert in alerts:
        click.echo(f"  {printable(alert['subject'])}")


def _latest(path: str) -> OutputFolder:
    """Return an output folder itself, or else the last of the nights in it."""
    given = OutputFolder(path)
    if given.has_state():
        return given
    nights = files.folders_with(path, OutputFolder.STATE)
    return OutputFolder(nights[-1]) if nights else given


def _when(folder: OutputFolder, state: RunState) -> str:
    if state.run.cluster:
        return "when the job next judges a window"
    if state.run.follow:
        return "within seconds if the monitor is running, and else when it starts again"
    return f"in the next run that goes on from {folder.path} with --state-in"
