"""The transform that judges windows and raises alarms."""

import datetime
from typing import Any, NamedTuple

import apache_beam as beam

from tu_transforms.beam import alarms
from tu_transforms.beam.score import job_of
from tu_transforms.beam.windows import SummariseWindows
from tu_transforms.detect.settings import AlarmSettings
from tu_transforms.detect.windowing import Windowing, duration
from tu_transforms.errors import SettingsError
from tu_transforms.io import files
from tu_transforms.scoring.job import JudgingJob
from tu_transforms.scoring.loading import shared_reference
from tu_transforms.scoring.scored import ScoredBatch


class Shifts(NamedTuple):
    """The result of `DetectShift`: dicts, as in the `windows` and `alerts` outputs of `tu monitor`."""

    windows: beam.PCollection
    alerts: beam.PCollection


class JudgeWindows(beam.PTransform):
    """Gives the `batches` with late records marked, `windows`, `alerts` and, if bounded, the final `state`."""

    def __init__(self, job: JudgingJob) -> None:
        super().__init__()
        self._job = job

    def expand(self, batches: beam.PCollection) -> Any:
        if (closed := self._job.start.closed) is not None:
            batches |= "MarkLate" >> beam.Map(ScoredBatch.late_after, closed, self._job.settings.windowing)
        summaries = batches | SummariseWindows(self._job)
        if batches.is_bounded:
            # A side input, since the step must also run when there is no window at all.
            source = batches.pipeline | "Once" >> beam.Create([None])
            judge = beam.ParDo(
                alarms.JudgeAllFn(self._job),
                beam.pvalue.AsIter(summaries | "Pack" >> beam.Map(lambda keyed: alarms.pack(keyed[1]))),
            )
        else:
            source, judge = summaries, beam.ParDo(alarms.JudgeStreamFn(self._job))
        judged = (
            source
            | "Judge" >> judge
            | "Split" >> beam.FlatMap(alarms.split).with_outputs(alarms.ALERTS, alarms.STATE, main="windows")
        )
        return {"batches": batches} | {name: judged[name] for name in ("windows", alarms.ALERTS, alarms.STATE)}


class DetectShift(beam.PTransform):
    """Judge the result of `Score` window by window, and emit an alert whenever an alarm starts or ends.

    Args:
        reference: the path that `Score` was given.
        window: a length of event time, such as "5m".
        allowed_lateness: how long after its end a window is judged.
        false_alarm_rate: between 0 and 1; the chance that a clean window is called shifted.
        min_effect: 0 or more; the smallest shift that counts, in standard deviations of one record.
        name: the `source` of the alerts.
    """

    def __init__(
        self,
        *,
        reference: files.PathLike,
        window: str | datetime.timedelta = "1m",
        allowed_lateness: str | datetime.timedelta = "0s",
        false_alarm_rate: float = AlarmSettings.false_alarm_rate,
        min_effect: float = AlarmSettings.min_effect,
        name: str = AlarmSettings.name,
    ) -> None:
        super().__init__()
        self._reference_id = shared_reference(files.absolute(reference)).id
        self._settings = AlarmSettings(
            windowing=Windowing.parse(window),
            lateness=duration(allowed_lateness, "allowed_lateness"),
            false_alarm_rate=false_alarm_rate,
            min_effect=min_effect,
            name=name,
        )
        if self._settings.windowing.by_count:
            raise SettingsError(f"A PCollection has no order to count records in. Give a duration, as in '{window}s'.")

    def expand(self, batches: beam.PCollection) -> Any:
        scoring = job_of(batches)
        if shared_reference(scoring.reference).id != self._reference_id:
            raise SettingsError("Score and DetectShift have different references. Give both the same one.")
        job = JudgingJob(scoring, self._settings)
        job.judge()  # Refuses settings that do not suit the reference now.
        judged = batches | JudgeWindows(job)
        return Shifts(judged["windows"], judged[alarms.ALERTS])
