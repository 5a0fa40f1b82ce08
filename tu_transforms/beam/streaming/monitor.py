"""From a streaming source's elements to every output."""

from collections.abc import Sequence

import apache_beam as beam

from tu_transforms.beam.detect_shift import judge_stream
from tu_transforms.beam.streaming import write
from tu_transforms.connectors.delivery import Route
from tu_transforms.output.folder import OutputFolder
from tu_transforms.scoring.job import MonitorJob


class MonitorStream(beam.PTransform):
    """Its steps are the same whatever the flags, so that a running job can be updated to other ones."""

    def __init__(self, job: MonitorJob, folder: OutputFolder, routes: Sequence[Route]) -> None:
        super().__init__()
        self._job, self._folder = job, folder
        self._sinks = {name: [r.address for r in routes if r.stream == name] for name in ("alerts", "scores")}

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        job = self._job
        _ = elements | "WriteRecords" >> write.WriteRecords(self._folder, job)
        _ = (
            elements
            | "Flags" >> beam.FlatMap(write.flags, job.policy.name if self._sinks["scores"] else None)
            | "SendFlags" >> beam.ParDo(write.SendFn(self._sinks["scores"]))
        )
        return (
            judge_stream(elements, job, "Windows")
            | "WriteWindows" >> beam.Map(write.write_window, self._folder)
            | "SendAlerts" >> beam.ParDo(write.SendFn(self._sinks["alerts"]))
        )
