"""Writing the outputs of a bounded run. Each bundle stages its files, and the last step commits them.

A retried bundle stages other files, and only those that the runner accepted are ever seen. Beam's own file sinks
work alike, but read their paths as patterns and cannot mark the run as done.
"""

import dataclasses
import uuid
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from tu_transforms.alarms.state import MonitorState
from tu_transforms.beam import counting
from tu_transforms.beam.detect_shift import Shifts
from tu_transforms.beam.job import MonitorJob
from tu_transforms.beam.score import Scored
from tu_transforms.output.folder import STREAMS, OutputFolder
from tu_transforms.output.state import RunState
from tu_transforms.output.writer import OutputFile, is_full
from tu_transforms.scoring.scores import schema


def write_outputs(scored: Scored, shifts: Shifts, folder: OutputFolder, job: MonitorJob, base: RunState) -> Any:
    """Fill an output folder, and give its path once it is done. `base` is the state, without the monitor's."""
    streams = {"scores": shifts.scores, "windows": shifts.windows, "alerts": shifts.alerts, "rejected": scored.rejected}
    staged = {
        name: beam.pvalue.AsList(streams[name] | f"Write/Stage {name}" >> beam.ParDo(_StageFn(folder, name)))
        for name in STREAMS
    }
    totals = beam.pvalue.AsSingleton(shifts.counts | "Write/Totals" >> beam.CombineGlobally(counting.added))
    return shifts.state | "Write/Commit" >> beam.Map(_commit, folder, job, base, totals, **staged)


def _commit(final: Any, folder: OutputFolder, job: MonitorJob, base: RunState, totals: Any, **staged: list[str]) -> str:
    monitor, moves = MonitorState.from_json(final), []
    monitor.totals.update(totals)
    for stream, names in staged.items():  # Readers find a file in every stream, even if it is empty.
        names = sorted(names) or [OutputFile(stream, schema(job.scoring.loaded().reference)).stage(folder)]
        moves += [[name, stream, number] for number, name in enumerate(names)]
    state = dataclasses.replace(base, monitor=monitor, moves=moves)
    folder.finish(job.labels.applied(folder, state) if job.labels else state)
    return folder.path


class _StageFn(beam.DoFn):
    """Stages a bundle's tables or rows, under names that sort in their order."""

    def __init__(self, folder: OutputFolder, stream: str) -> None:
        self._folder, self._stream = folder, stream

    def start_bundle(self) -> None:
        self._file, self._bundle, self._number = OutputFile(self._stream), uuid.uuid4().hex, 0

    def process(self, element: Any) -> Iterator[WindowedValue]:
        self._file.add([element] if isinstance(element, dict) else element)
        if is_full(size=self._file.size):
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if self._file.size:
            yield GlobalWindows.windowed_value(self._file.stage(self._folder, f"{self._bundle}-{self._number:06d}"))
            self._file, self._number = OutputFile(self._stream), self._number + 1
