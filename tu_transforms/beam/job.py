"""What to score and judge with, as plain values that can be sent to a worker, and the bases of the steps that do it."""

import copy
import functools
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self, cast

import apache_beam as beam
from apache_beam.utils.shared import Shared

from tu_transforms.alarms.state import MonitorState
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summariser import Summariser
from tu_transforms.drift.tester import WindowTester
from tu_transforms.errors import StorageError
from tu_transforms.fitting import identity
from tu_transforms.output.folder import OutputFolder
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.layout import Binding
from tu_transforms.reference import Reference
from tu_transforms.runs.night_labels import NightLabels
from tu_transforms.runs.takeover import Replay
from tu_transforms.scorer import Reading, Scorer
from tu_transforms.scoring.repeats import Seen
from tu_transforms.scoring.scored import Neighbours, ScoredBatch
from tu_transforms.settings import ScoreSettings, Settings
from tu_transforms.storage import files


class ScoringJob(ScoreSettings):
    """The settings of `Score`, and this process's one copy of the model and the reference that they name."""

    reads_time: bool = True
    """Whether a time that cannot be read makes a record invalid. `needs_time` is the same for one that is absent."""
    needs_time: bool = False
    binding: Binding = field(default_factory=dict)
    """The columns of each input, once they have been settled for the whole run."""
    reference_id: str | None = None
    shared: Shared = field(default_factory=Shared)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model = files.absolute(self.model) if self.model else None
        self.reference = files.absolute(self.reference)
        self.reading = Reading.of(self, self.binding, reads_time=self.reads_time, needs_time=self.needs_time)

    def checked(self) -> Self:
        """Refuse settings that do not suit the reference, without loading the model, and keep to that reference."""
        loaded = Loaded(self)
        reference = loaded.reference
        self.reference_id = reference.id
        self.shared.acquire(lambda: loaded, tag=self.reference_id)
        identity.require_model(self.model, reference)
        reference.flagger(self.detector, self.quantile)
        reference.conversion(self.preprocess)
        return self

    def loaded(self) -> "Loaded":
        """Return the reference, and the scorer on first use. All threads and steps of a process get the same."""
        return cast(Loaded, self.shared.acquire(lambda: Loaded(self), tag=self.reference_id))

    def score(self, chunks: Iterable[Chunk]) -> Iterator[ScoredBatch]:
        scorer = self.loaded().scorer()
        records = scorer.unpacker(self.reading.layout).all(chunks)
        return map(Neighbours().placed, scorer.batches(records, self.reading))


class Loaded:
    """A job's reference. Steps that need no more than that never load the model's runtime.

    It stays in memory for as long as a step holds it.
    """

    def __init__(self, job: ScoringJob) -> None:
        self.reference = Reference.read(job.reference)
        if job.reference_id not in (None, self.reference.id):
            raise StorageError(
                f"The reference {job.reference} was replaced while a job was using it. Put the old one back, or "
                "start a new job. Give each reference a path of its own."
            )
        self._job = job
        self._lock = threading.Lock()
        self._scorer: Scorer | None = None
        self._tester: WindowTester | None = None

    def tester(self, policy: AlarmPolicy) -> WindowTester:
        """Return the tester, which takes long to learn from the reference's own windows."""
        with self._lock:
            if self._tester is None or vars(self._tester.policy) != vars(policy):
                self._tester = self.reference.tester(copy.copy(policy), self._job.detector, self._job.quantile)
            return self._tester

    def scorer(self) -> Scorer:
        with self._lock:
            if self._scorer is None:
                settings = {name: getattr(self._job, name) for name in ("detector", "quantile", "preprocess")}
                self._scorer = Scorer(self._job.model, self.reference, **settings)
            return self._scorer


@dataclass(frozen=True)
class MonitorJob:
    """How to judge the windows of a scoring job, and the state to start in."""

    scoring: ScoringJob
    policy: AlarmPolicy
    start: MonitorState = field(default_factory=MonitorState)
    scratch: str | None = None
    """A local folder in which a bounded run on one machine keeps its windows, which would else fill its memory."""
    replay: Replay = field(default_factory=Replay)
    """What a job that has stopped had done of the stream."""
    accepted: frozenset[str] = frozenset()
    """The first ids of the alarms in `start` that are to be accepted."""
    output: OutputFolder | None = None
    """Where a streaming job finds the requests to accept more."""
    seen: Seen = field(default_factory=Seen)
    """The records that the runs before `start` have put in the windows that still take more."""
    is_night: bool = False
    """Whether another run will go on from this bounded one."""
    may_backfill: bool = False
    """Whether an input from before `start` may be meant, and is no sign of a stuck export."""
    labels: NightLabels | None = None

    def summariser(self) -> Summariser:
        return self.scoring.loaded().reference.summariser

    def tester(self) -> WindowTester:
        """Return the tester of windows, or raise if the settings do not suit the reference."""
        return self.scoring.loaded().tester(self.policy)


class JobTransform(beam.PTransform):
    """A transform that carries out a job. Its constructor makes the job from the settings, and checks it."""

    job: Any

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if issubclass(cls, Settings) and JobTransform in cls.__bases__:
            lines = (f"\n        {found.name}: {found.metadata['help']}" for found in cls.declared())
            cls.__doc__ = f"{(cls.__doc__ or '').rstrip()}\n\n    Args:{''.join(lines)}\n"

    @classmethod
    def for_job(cls, job: Any, **inputs: beam.PCollection | None) -> Self:
        """Return the transform for a job that the `tu` command has prepared. This is not public."""
        transform = cls.__new__(cls)
        transform._take(job)
        for name, pcollection in inputs.items():
            setattr(transform, name, pcollection)
        return transform

    def _take(self, job: Any) -> None:
        beam.PTransform.__init__(self)
        self.job = job


class MergeFn(beam.CombineFn):
    """Combines into an accumulator that is its own result."""

    def merge(self, one: Any, other: Any) -> Any:
        """Return two accumulators as one. By default an input is an accumulator."""
        return self.add_input(one, other)

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        return functools.reduce(self.merge, accumulators, self.create_accumulator())

    def extract_output(self, accumulator: Any) -> Any:
        return accumulator
