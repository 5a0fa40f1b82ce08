"""Making the join of records and labels again, from the outputs of a run and of those before it."""

import contextlib
from collections.abc import Sequence

from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.errors import StorageError
from tu_transforms.labels.join import Join
from tu_transforms.output.folder import OutputFolder
from tu_transforms.report.folders import Output
from tu_transforms.report.labels import fill

MOST_RECORDS = 10_000_000
"""A monitor joins labels to about so many of its last records."""


def refill(join: Join, last: Output, policy: AlarmPolicy) -> None:
    """Add the last records of a run and of those that it goes on from, and the labels that live ones were given."""
    outputs = [last]
    with contextlib.suppress(StorageError):  # Older runs may have been deleted or damaged since.
        while _valid(outputs) < MOST_RECORDS and (path := outputs[0].state.run.state_in):
            state = OutputFolder(path).read_state()
            is_circle = any(output.folder.path == path for output in outputs)
            if state is None or state.run.window != last.state.run.window or is_circle:
                break
            outputs.insert(0, Output(OutputFolder(path), state))
    fill(join, outputs, policy.windowing, _valid(outputs) - MOST_RECORDS)
    for output in outputs:
        for table in output.labels(2 * MOST_RECORDS):
            join.add_labels(table)


def _valid(outputs: Sequence[Output]) -> int:
    totals = [output.state.monitor.totals for output in outputs if output.state.monitor]
    return sum(total["scored"] + total["unscored"] for total in totals)
