"""What the flags of `tu monitor` stand for."""

import dataclasses
import os
import posixpath
import re
from functools import cached_property
from typing import Any

import click

from tu_pipelines.monitor import nights
from tu_pipelines.settings import MonitorSettings
from tu_transforms.connectors import addresses
from tu_transforms.connectors.delivery import Route
from tu_transforms.connectors.opening import open_sink
from tu_transforms.connectors.source import parse_start
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.errors import SettingsError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run
from tu_transforms.scoring.job import MonitorJob, ScoringJob
from tu_transforms.settings import CRITICAL, WARNING
from tu_transforms.storage import files
from tu_transforms.timestamps import DAY, SECOND, duration

# Alertmanager drops an alarm that is not repeated for this long. Each bounded run repeats it, and so does a daily one.
_FOLLOWED_LIFETIME, _BOUNDED_LIFETIME = 600 * SECOND, 2 * DAY


def _real(path: str) -> str:
    return os.path.realpath(path) if files.is_local(path) else path


class MonitorConfig(MonitorSettings):
    """The flags, as the job, the addresses and the folders that they name."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.policy = AlarmPolicy.of(self)
        self.folder = OutputFolder(files.absolute(self.output))
        self.sources = [addresses.parse(text, self.kafka_config) for text in dict.fromkeys(self.inputs)]
        if self.min_severity not in (WARNING, CRITICAL):
            raise SettingsError(f"--min-severity is {self.min_severity!r}. Choose {WARNING} or {CRITICAL}.")
        self.routes = [Route("alerts", self._sink(text), self.min_severity) for text in self.alerts]
        self.routes += [Route("scores", self._sink(text)) for text in self.flags]
        self._check_topics()
        self._real_folders: dict[str, str] = {}
        self.idle_seconds = duration(self.idle_timeout, "idle_timeout") / SECOND
        parse_start(self.start)

    @cached_property
    def night(self) -> nights.Night:
        return nights.find(self.state_in, self.folder)

    @property
    def earlier_folder(self) -> OutputFolder | None:
        return self.night.earlier

    @cached_property
    def _written(self) -> tuple[str, ...]:
        written = [route.address for route in self.routes if isinstance(route.address, str)]
        written += [path for folder in (self.folder, self.earlier_folder) if folder for path in folder.paths()]
        return tuple(files.join(_real(path), "") for path in written)

    def is_own(self, path: str) -> bool:
        """Say whether a path is among this run's outputs and file sinks, or the outputs of the run before it."""
        folder, name = posixpath.split(path)
        if folder not in self._real_folders:
            self._real_folders[folder] = _real(folder)
        return files.join(self._real_folders[folder], name, "").startswith(self._written)

    def _sink(self, text: str) -> addresses.Address:
        address, windowing = addresses.parse(text, self.kafka_config), self.policy.windowing
        if not isinstance(address, addresses.WebhookAddress):
            return address
        lifetime = max(
            _FOLLOWED_LIFETIME if self.follow else _BOUNDED_LIFETIME, 0 if windowing.by_count else 3 * windowing.size
        )
        return dataclasses.replace(address, lifetime=lifetime / SECOND)

    def _check_topics(self) -> None:
        read = {str(source) for source in self.sources if isinstance(source, addresses.KafkaAddress)}
        if both := read & {str(route.address) for route in self.routes}:
            raise SettingsError(f"The monitor would read its own events from {min(both)}. Send them to another topic.")

    def job(self) -> MonitorJob:
        """Return the work, without opening any path."""
        return MonitorJob(ScoringJob.of(self, needs_time=not self.policy.windowing.by_count), self.policy)

    def checked_job(self) -> MonitorJob:
        """Return the work, once the sinks, the reference and the model have been found to suit it."""
        for route in self.routes:
            open_sink(route.address).close()
        if not re.fullmatch(r"[\w.~:/@!$&'()*+,;=-]+", self.name, re.ASCII):
            click.echo(
                f"--name {self.name!r} is no URI reference, so strict readers of CloudEvents may refuse its alerts.",
                err=True,
            )
        job = self.job()
        job.scoring.checked()
        job.tester()
        job.scoring.check_columns()
        return job

    def run(self, job: MonitorJob, **others: Any) -> Run:
        """Return what a run's state says about its settings."""
        reference, layout = job.scoring.loaded().reference, job.scoring.layout
        reading = {
            "inputs": reference.manifest["model"]["inputs"],
            "columns": reference.manifest["columns"],
            "features": list(layout.features),
            "aliases": dict(layout.aliases),
            "id_column": layout.id_column,
            "times": [self.time_column, self.timezone, self.time_format],
            "path_pattern": layout.path_pattern,
        }
        reading |= {name: reference.manifest["model"][name] for name in ("classes", "class_names", "task")}
        as_given = ("name", "follow", "detector", "quantile", "false_alarm_rate", "min_effect", "segment_by")
        return Run(
            model=str(job.scoring.model),
            reference=str(job.scoring.reference),
            reference_id=reference.id,
            inputs=[str(source) for source in self.sources],
            state_in=self.earlier_folder.path if self.earlier_folder else None,
            window=str(self.policy.windowing),
            allowed_lateness=self.policy.lateness / SECOND,
            usual_tu_quantiles=reference.tu_quantiles,
            reading=reading | {name: value for name, value in self.stated._asdict().items() if value},
            **{name: getattr(self, name) for name in as_given} | others,
        )
