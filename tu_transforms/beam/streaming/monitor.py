"""From a streaming source's elements to every output."""

from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam

from tu_transforms.beam import alarms, counting
from tu_transforms.beam.streaming import write
from tu_transforms.beam.streaming.elements import Piece, Tick
from tu_transforms.beam.windows import SummariseWindows
from tu_transforms.detect.summary import WindowSummary
from tu_transforms.io.outputs import OutputFolder
from tu_transforms.live.outbox import Route
from tu_transforms.scoring.job import JudgingJob


class MonitorStream(beam.PTransform):
    """Its steps are the same whatever the flags, so that a running job can be updated to other ones."""

    def __init__(self, job: JudgingJob, folder: OutputFolder, routes: Sequence[Route]) -> None:
        super().__init__()
        self._job, self._folder = job, folder
        self._sinks = {name: [r.address for r in routes if r.stream == name] for name in ("alerts", "scores")}

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        job = self._job
        _ = elements | "WriteRecords" >> write.WriteRecords(self._folder, job)
        _ = (
            elements
            | "Flags" >> beam.FlatMap(write.flags, job.settings.name if self._sinks["scores"] else None)
            | "SendFlags" >> beam.ParDo(write.SendFn(self._sinks["scores"]))
        )
        return (
            elements
            | "Count" >> beam.FlatMap(_for_windows)
            | "Windows" >> SummariseWindows(job)
            | "Judge" >> beam.ParDo(alarms.JudgeStreamFn(job))
            | "WriteWindows" >> beam.FlatMap(write.write_window, self._folder)
            | "SendAlerts" >> beam.ParDo(write.SendFn(self._sinks["alerts"]))
        )


def _for_windows(element: Any) -> Iterator[Any]:
    if isinstance(element, Tick):
        yield WindowSummary(element.index)
    for batch in element.batches if isinstance(element, Piece) else ():
        counting.count(batch.totals())
        yield batch
