"""`tu select`: rank models for unlabelled records by their TU (section 4.1 of Lacombe et al.), in one pass."""

import json
import tempfile
import uuid
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import GoogleCloudOptions

from tu_pipelines import terminal
from tu_pipelines.launch import preflight
from tu_pipelines.launch.launcher import Launcher
from tu_pipelines.process import import_runtime
from tu_pipelines.settings import SelectSettings
from tu_transforms.beam.compare import CompareModels
from tu_transforms.beam.job import ScoringJob
from tu_transforms.detectors.flagger import ANY_QUANTILE
from tu_transforms.errors import InputError, SettingsError
from tu_transforms.storage import files
from tu_transforms.text import printable


def run(settings: SelectSettings, launcher: Launcher) -> None:
    """Score the input with every candidate, and print them, best first."""
    pairs = [_pair(text) for text in settings.candidates]
    if launcher.is_dataflow:
        raise SettingsError("`tu select` prints its result, and so cannot hand its job to Dataflow. Drop --runner.")
    jobs = [
        ScoringJob.of(
            settings, model=model, reference=reference, detector="tu", quantile=ANY_QUANTILE, reads_time=False
        ).checked()
        for model, reference in pairs
    ]
    for job in jobs:
        import_runtime(job.model)
    parts = preflight.find_parts(settings.inputs, settings.stated)
    with tempfile.TemporaryDirectory() as local:
        with launcher.pipeline("Comparing the models") as pipeline:
            shared = pipeline.options.view_as(GoogleCloudOptions).temp_location
            if not (shared or launcher.in_process):
                raise SettingsError("On a cluster, give --temp_location a folder that the workers can write to.")
            path = files.join(shared or local, f"tu-select-{uuid.uuid4().hex}.json")
            _ = pipeline | beam.Create(parts) | CompareModels(jobs, path)
        rows = json.loads(files.read(path))
        files.remove(path)
    if not any(row["count"] for row in rows):
        reason = next((f" {row['example']}" for row in rows if row["example"]), "")
        raise InputError(f"No candidate could score any record of the input.{reason}")
    score = "calibrated" if settings.calibrated else "mean_tu"
    rows.sort(key=lambda row: (row["segment"] or "", row[score] if row["count"] else np.inf, row["candidate"]))
    named = [dict(zip(("model", "reference"), pairs[row.pop("candidate")], strict=True)) | row for row in rows]
    terminal.show({"candidates": named}, _render, settings.as_json)


def _pair(text: str) -> tuple[str, str]:
    """Either path may hold an equals sign, as a partition's folder does, so split where a model is."""
    splits = [(text[:place], text[place + 1 :]) for place in range(1, len(text) - 1) if text[place] == "="]
    if not splits:
        raise SettingsError(f"--candidate is {text!r}. Give a model and its reference, as MODEL=REF.")
    return next((pair for pair in splits[:-1] if files.match(files.absolute(pair[0]))), splits[-1])


def _render(result: dict[str, Any]) -> str:
    lines = [f"{'calibrated':>10} {'mean TU':>10} {'confidence':>10} {'records':>9} {'rejected':>9}  model"]
    for row in result["candidates"]:
        means = [row[name] for name in ("calibrated", "mean_tu", "mean_confidence")]
        figures = " ".join(f"{'-':>10}" if mean is None else f"{mean:10.4g}" for mean in means)
        segment = "" if row["segment"] is None else f" on {row['segment']}"
        lines.append(f"{figures} {row['count']:9,} {row['rejected']:9,}  {row['model']}{segment}")
    lines.append("Lower is better. `calibrated` is 0.5 for familiar records, and 1 for wholly foreign ones.")
    return "\n".join(map(printable, lines))
