"""What the flags of `tu monitor` stand for."""

from typing import Any

from tu_pipelines.settings import MonitorSettings
from tu_transforms.connectors import addresses
from tu_transforms.connectors.delivery import Route
from tu_transforms.connectors.opening import open_sink
from tu_transforms.connectors.source import parse_start
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.output.folder import OutputFolder
from tu_transforms.output.state import Run
from tu_transforms.scoring.job import MonitorJob, ScoringJob
from tu_transforms.storage import files
from tu_transforms.timestamps import SECOND, duration


class MonitorConfig(MonitorSettings):
    """The flags, as the job, the addresses and the folders that they name."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.policy = AlarmPolicy.of(self)
        self.folder = OutputFolder(files.absolute(self.output))
        self.earlier_folder = OutputFolder(files.absolute(self.state_in)) if self.state_in else None
        self.sources = [addresses.parse(text, self.kafka_config) for text in dict.fromkeys(self.inputs)]
        sinks = [("alerts", text) for text in self.alerts] + [("scores", text) for text in self.flags]
        self.routes = [Route(stream, addresses.parse(text, self.kafka_config)) for stream, text in sinks]
        self.idle_seconds = duration(self.idle_timeout, "idle_timeout") / SECOND
        parse_start(self.start)

    def job(self) -> MonitorJob:
        """Return the work, without opening any path."""
        return MonitorJob(ScoringJob.of(self, needs_time=not self.policy.windowing.by_count), self.policy)

    def checked_job(self) -> MonitorJob:
        """Return the work, once the sinks, the reference and the model have been found to suit it."""
        for route in self.routes:
            open_sink(route.address).close()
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
            reading=reading | ({"encoding": self.encoding} if self.encoding else {}),
            **{name: getattr(self, name) for name in as_given} | others,
        )
