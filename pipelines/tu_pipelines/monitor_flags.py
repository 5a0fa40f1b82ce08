"""The flags of `tu monitor`, and what they stand for."""

from dataclasses import dataclass
from typing import Any

from tu_transforms.detect.settings import AlarmSettings
from tu_transforms.detect.windowing import Windowing, duration
from tu_transforms.io import files
from tu_transforms.records.layout import Layout
from tu_transforms.scoring.job import JudgingJob, ScoringJob


@dataclass(frozen=True, kw_only=True)
class MonitorFlags:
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
    features: tuple[str, ...]
    id_column: str
    time_column: str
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
            layout=Layout(
                id_column=self.id_column,
                time_column=self.time_column,
                segment_column=self.segment_by,
                features=self.features,
            ),
            needs_time=not settings.windowing.by_count,
        )
        return JudgingJob(scoring, settings)


def describe_run(job: JudgingJob, reference_id: str) -> dict[str, Any]:
    """Return the settings that a run's state is saved with."""
    settings, scoring = job.settings, job.scoring
    return {
        "name": settings.name,
        "model": scoring.model,
        "reference": scoring.reference,
        "reference_id": reference_id,
        "window": str(settings.windowing),
        "detector": scoring.detector,
        "quantile": scoring.quantile,
        "false_alarm_rate": settings.false_alarm_rate,
        "min_effect": settings.min_effect,
        "segment_by": scoring.layout.segment_column,
    }
