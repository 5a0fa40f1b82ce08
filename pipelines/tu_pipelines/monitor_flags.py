"""The flags of `tu monitor`, and what they stand for."""

from dataclasses import dataclass
from typing import Any

from tu_pipelines.column_flags import ColumnFlags
from tu_transforms.detect.settings import AlarmSettings
from tu_transforms.detect.windowing import SECOND, Windowing, duration
from tu_transforms.io import addresses, files
from tu_transforms.live.outbox import Route
from tu_transforms.scoring.job import JudgingJob, ScoringJob
from tu_transforms.scoring.loading import shared_reference


@dataclass(frozen=True, kw_only=True)
class MonitorFlags(ColumnFlags):
    """The flags as they were typed."""

    model: str
    reference: str
    inputs: tuple[str, ...]
    output: str
    name: str
    window: str
    allowed_lateness: str
    segment_by: str | None
    detector: str
    quantile: float
    false_alarm_rate: float
    min_effect: float
    overwrite: bool
    follow: bool
    state_in: str | None
    start: str
    idle_timeout: str
    kafka_config: str | None
    id_attribute: str | None
    time_attribute: str | None
    alerts: tuple[str, ...]
    flags: tuple[str, ...]
    metrics_port: int | None
    metrics_host: str
    beam_args: tuple[str, ...]

    def job(self) -> JudgingJob:
        """Return the work that the flags describe."""
        settings = AlarmSettings(
            windowing=Windowing.parse(self.window),
            lateness=duration(self.allowed_lateness, "--allowed-lateness"),
            false_alarm_rate=self.false_alarm_rate,
            min_effect=self.min_effect,
            name=self.name,
        )
        scoring = ScoringJob(
            model=files.absolute(self.model),
            reference=files.absolute(self.reference),
            detector=self.detector,
            quantile=self.quantile,
            preprocess=self.preprocess,
            layout=self.layout(self.segment_by),
            needs_time=not settings.windowing.by_count,
        )
        return JudgingJob(scoring, settings)

    def sources(self) -> list[addresses.Address]:
        """Return the inputs as addresses."""
        return [addresses.parse(text, self.kafka_config) for text in dict.fromkeys(self.inputs)]

    def routes(self) -> list[Route]:
        """Return where alerts and flags are sent."""
        sinks = [("alerts", text) for text in self.alerts] + [("scores", text) for text in self.flags]
        return [Route(stream, addresses.parse(text, self.kafka_config)) for stream, text in sinks]

    @property
    def idle_seconds(self) -> float:
        """How long a partition has to be quiet to count as idle."""
        return duration(self.idle_timeout, "--idle-timeout") / SECOND


def describe_run(flags: MonitorFlags, job: JudgingJob) -> dict[str, Any]:
    """Return the settings that a run's state is saved with. They hold no secret."""
    settings, scoring = job.settings, job.scoring
    reference, layout = shared_reference(scoring.reference), scoring.layout
    return {
        "name": settings.name,
        "model": scoring.model,
        "reference": scoring.reference,
        "reference_id": reference.id,
        "follow": flags.follow,
        "inputs": [str(source) for source in flags.sources()],
        "state_in": files.absolute(flags.state_in) if flags.state_in else None,
        "allowed_lateness": settings.lateness / SECOND,
        "window": str(settings.windowing),
        "detector": scoring.detector,
        "quantile": scoring.quantile,
        "false_alarm_rate": settings.false_alarm_rate,
        "min_effect": settings.min_effect,
        "segment_by": layout.segment_column,
        # With these, a report needs no reference.
        "usual_tu_quantiles": reference.tu_quantiles,
        "reading": {
            "inputs": reference.manifest["model"]["inputs"],
            "columns": reference.manifest["columns"],
            "features": list(layout.features),
            "aliases": dict(layout.aliases),
            "id_column": layout.id_column,
            "times": [flags.time_column, flags.timezone, flags.time_format],
            "path_pattern": layout.path_pattern,
        },
    }
