"""What a reference says about itself, and the hash that names it."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tu_transforms.detectors.features import Arrays
from tu_transforms.drift.seasons import Season
from tu_transforms.fitting import identity
from tu_transforms.fitting.edge_choice import EdgeChoice
from tu_transforms.fitting.passes import FirstPass, Tally
from tu_transforms.fitting.watching import columns as watching
from tu_transforms.model.model import Model
from tu_transforms.records.layout import Layout
from tu_transforms.settings import EMBEDDING


class Job(Protocol):
    """The choices of a build that its manifest records."""

    layers: Sequence[str] | None
    served: tuple[str, ...]
    seasons: Season | None
    edges: EdgeChoice | None
    hold_out: bool
    sample: float


def described(
    job: Job, layout: Layout, model: Model, first: FirstPass, tally: Tally, calibration: Arrays
) -> dict[str, Any]:
    """Return the manifest of a build that has made both its passes."""
    own = identity.describe(model)
    made_from = [
        *(model.fingerprint, model.layer_indices, first.tally.content, tally.content),
        *(job.served, model.decision_threshold),
        *sorted(set(calibration.get("segment", ()))),
        [column.key for column in first.columns],
        *(choice for choice in watching.chosen(first.columns).items() if choice[1]),
        [int((calibration["key"] * calibration[name].astype(np.uint64)).sum()) for name in ("label", "time")],
        *(repr(job.seasons), model.task, own["inner"]),
        *(hashlib.sha256(entries.astype("<i8").tobytes()).hexdigest() for entries in model.kept_entries),
    ]
    if "error" in calibration:
        made_from.append(int((calibration["key"] ^ np.nan_to_num(calibration["target"]).view(np.uint64)).sum()))
    if model.task == EMBEDDING:  # An encoder may have no layer, and then only its outputs tell it from another.
        made_from.append(hashlib.sha256(_rounded(first.probes["logits"])).hexdigest())
    detectors = [name for name in job.served if name != "confidence" or model.classes > 1]
    choice = {"layers": job.layers or None, **model.choice, "decision_threshold": model.decision_threshold}
    manifest: dict[str, Any] = {
        "id": hashlib.sha256(json.dumps(made_from).encode()).hexdigest()[:16],
        "model": own,
        "model_choice": choice,
        "conversion": layout.conversion.to_json(),
        "columns": {name: list(columns) for name, columns in first.tally.binding.items()},
        "detectors": [name for name in detectors if name != "tu" or model.layers],
        "season": job.seasons and job.seasons.length,
        "timezone": layout.clock.zone,
        "watched": [column.name for column in first.columns],
        "held_out": job.hold_out,
        "fit_records": first.tally.to_json(),
        "calibration_records": tally.to_json() | {"distinct_kept": len(np.unique(calibration["key"]))},
    }
    if model.is_stand_in:
        manifest["vector_column"] = model.inputs[0].name
    if first.unwatched:
        manifest["unwatched"] = first.unwatched
    if job.sample < 1:
        manifest["sample"] = job.sample
    if job.edges:
        manifest["edges"] = job.edges.to_json() | {"shapes": [list(x.shape) for x in model.available_layers]}
    return manifest


def _rounded(outputs: np.ndarray) -> bytes:
    return np.rint(100 * outputs / (np.abs(outputs).max() or 1)).astype(np.int8).tobytes()
