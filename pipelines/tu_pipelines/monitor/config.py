"""What the flags of `tu monitor` stand for, beyond the settings that it shares with `Monitor`."""

import dataclasses
import posixpath
from functools import cached_property
from typing import Any

from tu_pipelines.settings import MonitorSettings
from tu_transforms.beam.job import MonitorJob, ScoringJob
from tu_transforms.connectors import addresses
from tu_transforms.connectors.source import parse_start
from tu_transforms.errors import SettingsError
from tu_transforms.output.state import Run, RunState
from tu_transforms.records.finding import is_readable
from tu_transforms.reference import Reference
from tu_transforms.runs.config import Night, RunConfig
from tu_transforms.runs.takeover import Replay
from tu_transforms.settings import Stated
from tu_transforms.storage import files


class MonitorConfig(MonitorSettings, RunConfig):
    """The flags, with the sources that they name and the job for Beam."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sources = [addresses.parse(text, self.kafka_config) for text in dict.fromkeys(self.inputs)]
        self.label_sources = [addresses.parse(text, self.kafka_config) for text in dict.fromkeys(self.late_labels)]
        topics = [source for source in self.sources if isinstance(source, addresses.KafkaAddress)]
        if both := [str(topic) for topic in topics for route in self.routes if topic.is_same(route.address)]:
            raise SettingsError(f"The monitor would read its own events from {min(both)}. Send them to another topic.")
        self._real_folders: dict[str, str] = {}
        parse_start(self.start)

    @property
    def label_stated(self) -> Stated:
        """`format` is that of the records. Labels mostly come from another system."""
        return Stated(encoding=self.encoding)

    def is_own(self, path: str) -> bool:
        """Say whether a path is among this run's outputs and file sinks, or the outputs of the run before it."""
        folder, name = posixpath.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = files.real(folder)
        return files.join(self._real_folders[folder], name, "").startswith(self._written)

    def is_left_out(self, pattern: str, path: str) -> bool:
        """Say whether a file that one input finds is the monitor's own, or is read for another that finds it too."""
        others = (other for other in self.sources if isinstance(other, str) and other < pattern)
        return self.is_own(path) or any(
            files.covers(other, path) and is_readable(path, other, self.format) for other in others
        )

    def job(self) -> MonitorJob:
        """Return the work, without opening any path."""
        return MonitorJob(ScoringJob.of(self, needs_time=self.reading.needs_time), self.policy)

    def checked_job(self) -> MonitorJob:
        """Return the work, once the sinks, the reference and the model have been found to suit it."""
        self.prepare()
        job = self.job()
        self.loaded = job.scoring.checked().loaded()  # Held, so that the pipeline does not load the model again.
        job.tester()
        self.loaded.scorer().check_columns(self.reading)
        return job

    def run(self, reference: Reference, **others: Any) -> Run:
        run = super().run(reference, inputs=[str(source) for source in self.sources], **others)
        stated = {name: value for name, value in self.stated._asdict().items() if value}
        return dataclasses.replace(run, reading=run.reading | stated)

    @cached_property
    def _written(self) -> tuple[str, ...]:
        written = [route.address for route in self.routes if isinstance(route.address, str)]
        written += [path for folder in (self.folder, self.night.earlier) if folder for path in folder.paths()]
        return tuple(files.join(files.real(path), "") for path in written)


def starting(job: MonitorJob, state: RunState, night: Night) -> MonitorJob:
    """Return a job that goes on from the state of an earlier run."""
    replay = Replay(**state.replay or {})
    return dataclasses.replace(job, start=state.monitor or job.start, replay=replay, accepted=night.accepted())
