"""The transform that judges windows and raises alarms."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam

from tu_transforms.alarms.rows import Judged
from tu_transforms.beam import counting, judging
from tu_transforms.beam.elements import FilePiece, Tick
from tu_transforms.beam.gate import GateFn, sharded
from tu_transforms.beam.job import JobTransform, MonitorJob, ScoringJob
from tu_transforms.beam.score import score_tables
from tu_transforms.beam.windows import Due, SummariseWindows
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.drift.summary import WindowSummary
from tu_transforms.errors import SettingsError
from tu_transforms.reference import Reference
from tu_transforms.runs import names
from tu_transforms.scoring.scored import ScoredBatch
from tu_transforms.settings import AlarmSettings, ReferencePath

_SHARDS = 8


class _Results(NamedTuple):
    windows: beam.PCollection
    alerts: beam.PCollection


class Shifts(_Results):
    """The result of `DetectShift`.

    `windows` and `alerts` hold dicts, as in the outputs of `tu monitor`. `scores` holds the tables of `Score`, with
    their late records marked. Those three are public.
    """

    scores: beam.PCollection
    state: beam.PCollection
    """For a bounded input, the monitor's last state as JSON."""
    counts: beam.PCollection
    """For a bounded input, the totals of each batch."""


class DetectShift(JobTransform, AlarmSettings, ReferencePath):
    """Judge the result of `Score` window by window, and emit an alert whenever an alarm starts or ends."""

    def __post_init__(self) -> None:
        self._take(None)
        self._reference_id = Reference.read(self.reference).id
        name = names.of_token(self._reference_id) if self.name is None else self.name
        self._policy = AlarmPolicy.of(self, name=name)
        if self._policy.windowing.by_count:
            raise SettingsError(
                f"A PCollection has no order to count records in. Give a duration, as in '{self.window}s'."
            )

    def expand(self, batches: beam.PCollection) -> Any:
        results = batches | "JudgeWindows" >> _JudgeWindows(job=self.job or self._job_for(batches))
        shifts = Shifts(results.pop("windows"), results.pop("alerts"))
        vars(shifts).update(results)
        return shifts

    def _job_for(self, batches: beam.PCollection) -> MonitorJob:
        scoring = getattr(batches, "scoring_job", None)
        if not isinstance(scoring, ScoringJob):
            raise SettingsError(
                "DetectShift takes the whole result of Score: `records | Score(...) | DetectShift(...)`."
            )
        if scoring.reference_id != self._reference_id:
            raise SettingsError("Score and DetectShift have different references. Give both the same one.")
        job = MonitorJob(scoring, self._policy)
        job.tester()  # Refuses settings that do not suit the reference now.
        return job


@beam.ptransform_fn
def _JudgeWindows(batches: beam.PCollection, *, job: MonitorJob) -> Any:
    results = {}
    if batches.is_bounded:
        batches = batches | "MarkRepeated" >> beam.Map(ScoredBatch.without, job.seen)
        marked = batches | "MarkLate" >> beam.Map(ScoredBatch.late_after, job.start.sealed, job.policy.windowing)
        results["counts"] = marked | "Count" >> beam.Map(_counted)
        if job.scratch:
            packed = batches | "Store" >> beam.FlatMap(judging.store_windows, job)
        else:
            packed = batches | SummariseWindows(job=job) | "Pack" >> beam.Map(lambda due: judging.pack(due[1]))
        # A side input, since the step must also run when there is no window at all.
        once = batches.pipeline | "Once" >> beam.Create([None])
        judged = once | "Judge" >> beam.ParDo(judging.JudgeAllFn(job), beam.pvalue.AsIter(packed))
    else:
        marked = sharded(batches, job.policy, _SHARDS) | "Gate" >> beam.ParDo(GateFn(job))
        judged = judge_stream(marked, job)
    split = judged | "Split" >> beam.FlatMap(_split).with_outputs("alerts", "state", main="windows")
    results["scores"] = marked | "Scores" >> beam.FlatMap(score_tables)
    return results | {name: split[name] for name in ("windows", "alerts", "state")}


def judge_stream(elements: beam.PCollection, job: MonitorJob) -> beam.PCollection:
    """The steps from marked batches and Ticks to a `Closing` for each window. The alarms' state has one key."""
    return (
        elements
        | "Count" >> beam.FlatMap(_for_windows)
        | SummariseWindows(job=job)
        | "Key" >> beam.Map(lambda due: ("stream", due)).with_output_types(tuple[str, Due])
        | "Judge" >> beam.ParDo(judging.JudgeStreamFn(job))
    )


def _counted(batch: Any) -> dict[str, int]:
    counting.count(totals := batch.totals())
    return dict(totals)


def _for_windows(element: Any) -> Iterator[Any]:
    if isinstance(element, Tick):
        yield WindowSummary(element.index)
    elif isinstance(element, WindowSummary):
        yield element
    elif isinstance(element, FilePiece | ScoredBatch):
        batches = [element] if isinstance(element, ScoredBatch) else element.for_windows
        for batch in batches:
            _counted(batch)
        yield batches


def _split(result: Any) -> Iterator[Any]:
    judged = result.judged if isinstance(result, judging.Closing) else result
    if isinstance(judged, Judged):
        yield from judged.rows
        yield from (beam.pvalue.TaggedOutput("alerts", alert) for alert in judged.alerts)
    else:
        yield beam.pvalue.TaggedOutput("state", result)
