"""The alarms of `tu accuracy`, which judges labels after the monitor has written its output."""

import dataclasses
from collections.abc import Sequence

from tu_transforms.alarms.events import Event
from tu_transforms.alarms.state import MonitorState
from tu_transforms.connectors.outbox import deliver
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.output.writer import OutputFile
from tu_transforms.report import labels
from tu_transforms.report.folders import Output
from tu_transforms.report.labels import Joined
from tu_transforms.runs.config import RunConfig
from tu_transforms.settings import SinkSettings
from tu_transforms.storage.lock import locked


def judge(outputs: Sequence[Output], joined: Joined, sinks: SinkSettings) -> tuple[list[Event], list[Event]]:
    """Return the alerts that labels raise, and one for each alarm that is firing at the end.

    With sinks it goes on from the last run that had some, so that each alert is sent once. Else it stores nothing.
    """
    last = outputs[-1]
    run = last.state.run
    config = RunConfig.of(sinks, reference="", follow=False, name=run.name, window=str(joined.windowing))
    if not sinks.alerts:
        monitor = MonitorState()
        return labels.alerts(last, joined, monitor), RunState(run=run, monitor=monitor).reminders()

    config.prepare()
    folder = last.folder.accuracy
    earlier = last_sent([output.folder.path for output in outputs[:-1]])
    with locked(folder.path):
        state = folder.read_state()
        if state:
            folder.recover(state)
        else:
            before = earlier and earlier.read_state()
            state = RunState(run=run, monitor=before.monitor if before else MonitorState())
        assert state.monitor
        accepted = [name for output in outputs for name in output.folder.accepted()]
        alerts = labels.alerts(last, joined, state.monitor, accepted)
        number = state.next_files.get("alerts", 0)
        moves = []
        if alerts:
            file = OutputFile("alerts")
            file.add(alerts)
            moves.append([file.stage(folder), "alerts", number])
        folder.commit(dataclasses.replace(state, run=run, moves=moves, next_files={"alerts": number + len(moves)}))
        deliver(folder.path, run.name, config.routes, earlier)
    return alerts, state.reminders()


def last_sent(paths: Sequence[str]) -> OutputFolder | None:
    """Return the record of sent alarms in the last of some outputs that has one."""
    return next((found for path in reversed(paths) if (found := OutputFolder(path).accuracy).has_state()), None)
