"""The `silence` alarm of a streaming job in which no window closes.

The step that judges cannot raise it. Beam's watermark stands still, and a worker that waits for its source holds up
every element behind a checkpoint's barrier. So a step that runs by the clock raises it in the output, on the alarms
that were last saved there. The step that judges looks for that alert before it goes on. It finds it at the same place
when it repeats windows after a failure, so the later alerts keep their ids. An alarm that is raised while a
window is being judged is found before the next one.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tu_transforms.alarms.alerts import remembered, reminder
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.judge import Judge
from tu_transforms.alarms.rhythm import LEAST_WAIT
from tu_transforms.alarms.rows import Judged
from tu_transforms.alarms.silence import Stalls
from tu_transforms.alarms.state import MonitorState
from tu_transforms.beam import counting
from tu_transforms.beam.job import MonitorJob
from tu_transforms.output import migration
from tu_transforms.output.folder import OutputFolder
from tu_transforms.storage import files, versions

LOOK_SECONDS = 3
_DOWN_SECONDS = 120  # After so long without a look, the job itself was down.


@dataclass(kw_only=True)
class Watch:
    """What a step remembers between its looks at the saved alarms."""

    looked_at: float = 0
    has_read: bool | None = False
    """Whether records have come for open windows since then. It is None if the step cannot know."""
    stalls: dict[str, Any] = field(default_factory=dict)

    def look(
        self,
        job: MonitorJob,
        folder: OutputFolder,
        now: float,
        *,
        unreachable: Sequence[str] = (),
        idle_after: float | None = None,
        rhythm: float = 0,
    ) -> None:
        """Raise the alarm if no window has been judged for too long. `now` is the wall clock, in seconds."""
        if now - self.looked_at < LOOK_SECONDS:
            return
        saved = folder.read_judged() or job.start.to_json()
        known = self.stalls if now - self.looked_at < _DOWN_SECONDS else None
        stalls = Stalls(job.policy, LEAST_WAIT if idle_after is None else idle_after, known)
        finding = stalls.finding(
            now, unreachable=list(unreachable), has_read=self.has_read, closed=saved["closed"], rhythm=rhythm
        )
        self.looked_at = now
        self.has_read = False
        self.stalls = stalls.to_json()
        if finding:
            _raise(job, folder, saved, finding)


def name_between(last: str, state: MonitorState) -> str:
    """Return the name for alerts that no window brings. It sorts after the `last` one, and before the next window's."""
    return f"{last.partition('Z')[0] or 0}Z{state.totals['alerts']:09d}"


def reminders(job: MonitorJob, state: MonitorState) -> list[Event]:
    """Return the alert of each alarm that is firing."""
    return [reminder(job.policy.name, state.reference_id, *alarm) for alarm in state.firing()]


def adopt(folder: OutputFolder, name: str, state: MonitorState) -> bool:
    """Take the alarm into a state, if a `Watch` has raised it under that name. Say whether one may yet do so."""
    if state.silence.firing:
        return False
    if not files.exists(path := folder.named("alerts", name)):
        return True
    alert = json.loads(files.read(path).splitlines()[0])
    if alert["subject"] == "silence":
        state.silence.firing = remembered(alert)
        state.totals.update(Judged([], [alert]).totals())
    return False


def _raise(job: MonitorJob, folder: OutputFolder, saved: dict[str, Any], finding: str) -> None:
    state = migration.monitor_state(saved, job.scoring.reference_id or "")
    if state.silence.firing:
        return
    name = name_between(saved.get("last_window", ""), state)
    judge = Judge(job.tester(), state)
    judged = judge.stall(finding)
    if judged.alerts:
        files.write(folder.named("alerts", name), versions.json_lines(judged.alerts))
        folder.write_judged(judge.state.to_json(), name, reminders(job, judge.state))
        counting.count(judged.totals())
