"""Telling which output folders are one monitor's. To merge two would hide a dead one behind a healthy one."""

import posixpath
from collections.abc import Sequence

from tu_transforms.drift.windowing import Windowing
from tu_transforms.report.folders import Output
from tu_transforms.settings import PRODUCT
from tu_transforms.timestamps import DAY, SECOND


def by_monitor(outputs: Sequence[Output]) -> list[list[Output]]:
    """Divide runs, which are in order of time. The monitor of the last one comes last."""
    monitors: list[list[Output]] = []
    for output in outputs:
        own = next((runs for runs in monitors if any(_are_linked(output, run) for run in runs)), None)
        own = own or next((runs for runs in monitors if _follows(output, runs[-1])), [])
        monitors = [*(runs for runs in monitors if runs is not own), [*own, output]]
    return monitors


def _are_linked(one: Output, other: Output) -> bool:
    """Say whether two runs have one name. Many monitors once had the same, so with that they need another sign."""
    first, second = one.state.run, other.state.run
    if not (first.window and second.window):  # A state is lost.
        return True
    if (first.name, first.window) != (second.name, second.window):
        return False
    if first.name != PRODUCT or other.folder.path == first.state_in or one.folder.path == second.state_in:
        return True
    are_siblings = posixpath.dirname(one.folder.path) == posixpath.dirname(other.folder.path)
    if are_siblings and posixpath.basename(first.state_in or "") == posixpath.basename(other.folder.path):
        return True
    return (first.reference_id, first.inputs) == (second.reference_id, second.inputs)


def _follows(later: Output, earlier: Output) -> bool:
    """Say whether a run without a given name takes up where another of its model ended, and left no alarm firing."""
    first, second = earlier.state.run, later.state.run
    has_one_model = first.reference_id == second.reference_id or bool(first.model and first.model == second.model)
    if not (has_one_model and first.window == second.window and not earlier.state.reminders()):
        return False
    if not (first.name.startswith(PRODUCT) and second.name.startswith(PRODUCT)):
        return False
    before, after = earlier.period(), later.period()
    if not (before and after) or after.start <= before.start:
        return False
    return -Windowing.parse(first.window).size <= (after.start - before.end) * SECOND < DAY
