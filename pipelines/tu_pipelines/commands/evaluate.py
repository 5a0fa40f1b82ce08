"""`tu evaluate`: how well each detector of a reference tells foreign records from clean ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from tu_pipelines import terminal
from tu_pipelines.launch import preflight
from tu_pipelines.settings import EvaluateSettings
from tu_transforms import Reference
from tu_transforms.detectors.features import Arrays, concatenate
from tu_transforms.detectors.flagger import ANY_QUANTILE, DETECTORS, Detector
from tu_transforms.errors import InputError, SettingsError
from tu_transforms.fitting.extraction import extract
from tu_transforms.records import settling
from tu_transforms.records.batch import decode
from tu_transforms.records.layout import Layout
from tu_transforms.records.parts import Part
from tu_transforms.scorer import Scorer
from tu_transforms.settings import DetectorSettings


class ScoredSet(NamedTuple):
    """The scores of a set's valid records by detector, and how many records were valid and invalid."""

    scores: Arrays
    counts: dict[str, int]


def run(settings: EvaluateSettings) -> None:
    """Score the clean records and each foreign set, and print the figures."""
    named = _named_paths(settings.against)
    foreign_parts = {name: preflight.find_parts(paths, settings.stated) for name, paths in named.items()}
    clean_parts = preflight.find_parts(settings.inputs, settings.stated)
    stored = Reference.read(settings.reference)
    # Only a scorer for the adversarial detector extracts all that every detector needs.
    widest = "adversarial" if "adversarial" in stored.manifest["detectors"] else DetectorSettings.detector
    scorer = Scorer(settings.model, stored, detector=widest, quantile=ANY_QUANTILE, preprocess=settings.preprocess)
    layout = scorer.completed(Layout.of(settings))
    fit, calibration = scorer.reference.fitted, scorer.reference.calibration
    detectors = {name: DETECTORS[name](fit, calibration) for name in scorer.reference.manifest["detectors"]}

    clean = _score("--input", clean_parts, scorer, layout, detectors)
    foreign = {name: _score(name, parts, scorer, layout, detectors) for name, parts in foreign_parts.items()}
    result = {
        "reference_id": scorer.reference.id,
        "clean": clean.counts,
        "against": {name: found.counts for name, found in foreign.items()},
        "detectors": {
            detector: {name: separation(scores, found.scores[detector]) for name, found in foreign.items()}
            for detector, scores in clean.scores.items()
        },
    }
    terminal.show(result, _render, settings.as_json)


def separation(clean: np.ndarray, foreign: np.ndarray) -> dict[str, float]:
    """Return the AUROC, and the share of clean records flagged by the threshold that flags 95% of the foreign."""
    is_foreign = np.repeat([False, True], [len(clean), len(foreign)])
    threshold = np.sort(foreign)[len(foreign) // 20]
    return {
        "auroc": float(roc_auc_score(is_foreign, np.concatenate([clean, foreign]))),
        "fpr_at_95_tpr": float(np.mean(clean >= threshold)),
    }


def _named_paths(against: Sequence[str]) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    for text in against:
        name, _, path = text.partition("=")
        if not name or not path:
            raise SettingsError(f"--against is {text!r}. Give a name and a path, such as noise=noise.parquet.")
        named.setdefault(name, []).append(path)
    return named


def _score(
    name: str, parts: Sequence[Part], scorer: Scorer, layout: Layout, detectors: dict[str, Detector]
) -> ScoredSet:
    """Read a set chunk by chunk, and keep only its scores."""
    model, pieces, read, example = scorer.model, [], 0, ""
    layout = settling.settle_layout(parts, model.inputs, layout, needs_time=False)
    for chunk in settling.chunks_of(parts, model.inputs, layout):
        batch = decode(chunk, model.inputs, layout, reads_time=False)
        faults = dict(batch.faults)
        for _, observed in extract(model, batch.inputs, batch.valid, faults):
            measures = scorer.reference.fitted.measure(observed, detectors)
            pieces.append({key: detector.score(measures) for key, detector in detectors.items()})
        read += len(chunk)
        example = example or next((f" The first fault: {fault.reason}" for fault in faults.values()), "")
    if not pieces:
        raise InputError(f"There is no valid record in {name}.{example}")
    scores = concatenate(pieces)
    count = len(scores[DetectorSettings.detector])
    return ScoredSet(scores, {"count": count, "rejected": read - count})


def _render(result: dict[str, Any]) -> str:
    sets = [("clean", result["clean"]), *result["against"].items()]
    width = max(len("against"), *map(len, result["against"]))
    lines = [f"{name}: {counts['count']:,} records, {counts['rejected']:,} rejected" for name, counts in sets]
    lines += ["", f"{'against':{width}}  {'detector':12}  AUROC  FPR at 95% TPR"]
    for name in result["against"]:
        for detector, figures in result["detectors"].items():
            auroc, rate = figures[name]["auroc"], figures[name]["fpr_at_95_tpr"]
            lines.append(f"{name:{width}}  {detector:12}  {auroc:.3f}  {rate:14.3f}")
    return "\n".join(lines)
