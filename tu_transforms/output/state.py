"""The one state that every run leaves in its output, and that every run resumes from."""

import collections
import copy
import dataclasses
from dataclasses import dataclass, field
from typing import Any, Self

from tu_transforms.alarms.alerts import AlertWriter, reminder
from tu_transforms.alarms.belief import is_future
from tu_transforms.alarms.events import Event
from tu_transforms.alarms.state import MonitorState
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.output import migration
from tu_transforms.settings import PRODUCT

_STREAM = ("name", "window")
"""While these stay, window indices and the silence alarm keep their meaning."""
_SCORES = ("reference_id", "detector", "quantile", "segment_by")
"""While these stay too, so do summaries. The other alarms need all but the first."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """What a run was asked to do. It holds no secret. The defaults are for an output that has lost its state."""

    name: str = PRODUCT
    model: str | None = None
    reference: str | None = None
    reference_id: str = ""
    follow: bool = True
    cluster: bool = False
    """Whether it is a streaming job, whose alarms are kept by its runner."""
    inputs: list[str] = field(default_factory=list)
    files: str | None = None
    """For a bounded run, a hash of its input files."""
    state_in: str | None = None
    window: str = ""
    allowed_lateness: float | None = None
    detector: str | None = None
    quantile: float | None = None
    false_alarm_rate: float | None = None
    min_effect: float | None = None
    segment_by: str | None = None
    sample: float = 1.0
    prediction_column: str | None = None
    usual_tu_quantiles: dict[str, float] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list, compare=False)
    """The columns that are not watched, since there are too many."""
    labelled: int | None = field(default=None, compare=False)
    """How many calibration records have labels."""
    reading: dict[str, Any] = field(default_factory=dict)
    """How records were read. With this and the quantiles, a report needs no reference."""

    def conflicts(self, other: "Run") -> list[str]:
        """Return the settings whose change keeps another run from going on with this one's windows and alarms."""
        return [name for name in (*_STREAM, *_SCORES) if getattr(self, name) != getattr(other, name)]


@dataclass(kw_only=True)
class RunState:
    """The content of `_state.json`."""

    run: Run
    monitor: MonitorState | None = None
    """None while a bounded run is under way, and for a streaming job on a cluster."""
    sources: dict[str, Any] = field(default_factory=dict)
    """The positions of each live source."""
    watermark: dict[str, Any] = field(default_factory=dict)
    moves: list[list[Any]] = field(default_factory=list)
    """The staged files of the last commit, each with the stream and the number that it is moved to."""
    next_files: dict[str, int] = field(default_factory=dict)
    """The number of each stream's next file. It is empty until a following run has first committed."""
    judged_at: float | None = None
    """When a following run last judged a window or, failing that, first started."""
    is_stopped: bool = False
    """Whether a following run saved this as it ended."""
    swap: dict[str, Any] | None = None
    """While a following run changes its model: the `reference_id` that judges the windows from `border` on."""
    replay: dict[str, Any] | None = None
    """If the stream was a stopped cluster job's: the `Replay` of the records that it had begun on."""

    def handed_to(self, run: Run) -> "RunState":
        """Return the state in which another run starts from this one. Alarms outlast a change of reference."""
        monitor = copy.deepcopy(self.monitor or MonitorState())
        monitor.totals = collections.Counter()
        changed = self.run.conflicts(run)
        if set(changed) - {"reference_id"}:
            same_stream = not set(changed) & set(_STREAM)
            monitor = monitor.superseded(self._writer(), same_stream=same_stream, cause="superseded")
        watermark = self.watermark if run.follow else {}
        return RunState(run=run, monitor=monitor, sources=self.sources, watermark=watermark, replay=self.replay)

    def in_the_present(self) -> "RunState":
        """Return the state, begun afresh if wrong dates have taken it so far ahead that every record would be late."""
        if self.monitor is None or self.monitor.closed is None:
            return self
        windowing = self._writer().policy.windowing
        if windowing.by_count or not is_future(self.monitor.closed * windowing.size):
            return self
        afresh = self.monitor.superseded(self._writer(), same_stream=False, cause="misdated")
        return dataclasses.replace(self, monitor=afresh, watermark={})

    def _writer(self) -> AlertWriter:
        return AlertWriter(AlarmPolicy(name=self.run.name, window=self.run.window), self.run.reference_id)

    def reminders(self) -> list[Event]:
        """Return the alert of each alarm that is firing."""
        firing = self.monitor.firing() if self.monitor else []
        return [reminder(self.run.name, self.run.reference_id, *alarm) for alarm in firing]

    def to_json(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "monitor"}
        return own | {"run": dataclasses.asdict(self.run)} | (self.monitor.to_json() if self.monitor else {})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        state = cls(**{found.name: stored[found.name] for found in dataclasses.fields(cls) if found.name in stored})
        state.run = Run(**stored["run"])
        state.sources = migration.sources(state.sources, state.run.inputs)
        if "closed" in stored:
            state.monitor = migration.monitor_state(stored, state.run.reference_id)
        return state
