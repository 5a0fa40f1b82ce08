"""What a reference holds, for a person or a program."""

import re
import textwrap
from typing import Any

from tu_pipelines import terminal
from tu_pipelines.settings import JsonSettings
from tu_transforms.drift.cells import MAX_COLUMNS
from tu_transforms.drift.explanation import quantity
from tu_transforms.drift.probabilities import MIN_LABELLED
from tu_transforms.fitting.building import MAX_CALIBRATION
from tu_transforms.fitting.watching import columns as watching
from tu_transforms.reference import Reference
from tu_transforms.settings import CLASSIFICATION, EMBEDDING, REGRESSION, PathLike, as_flags
from tu_transforms.text import printable

_FEW = 20
_LISTED = 20
_MANY_WORDS = 4  # By chance, so many are in the order of the alphabet once in 24 times.
_NAMED = 100
_LEVELS = ("0.5", "0.9", "0.99")


def run(path: PathLike, settings: JsonSettings) -> None:
    terminal.show(describe(Reference.read(path)), render, settings.as_json)


def describe(reference: Reference) -> dict[str, Any]:
    by_class = zip(reference.fit_counts.tolist(), reference.calibration_counts.tolist(), strict=True)
    counts = [] if reference.task == EMBEDDING else list(by_class)
    check = "results" if "preprocess" in reference.probes else "source"
    return reference.manifest | {
        **watching.chosen(reference.columns),
        "preprocess_check": check if reference.manifest["conversion"]["preprocess"] else None,
        "tu_quantiles": reference.tu_quantiles,
        "calibration_kept": int(reference.calibration_counts.sum()),
        **({"width": reference.probes["logits"].shape[1]} if reference.task == EMBEDDING else {}),
        "segments": sorted(set(reference.calibration.get("segment", ()))),
        "classes": [{"class": label, "fit": fit, "calibration": kept} for label, (fit, kept) in enumerate(counts)],
    }


def render(facts: dict[str, Any]) -> str:
    fitted, calibrated, classes = facts["fit_records"], facts["calibration_records"], facts["classes"]
    rejected = sum(fitted["rejected"].values()) + sum(calibrated["rejected"].values())
    quantiles = [f"{tu:.4g} at {level}" for level, tu in facts["tu_quantiles"].items() if level in _LEVELS]
    layers = [layer["name"] for layer in facts["model"]["layers"]]
    named = zip(classes[:_LISTED], facts["model"]["class_names"] or [""] * _LISTED, strict=False)
    lines = [
        f"  id           {facts['id']}",
        f"  layers       {', '.join(layers) or 'none, so there is no TU'}",
        f"  task         {facts['model']['task']}" + (f" of {facts['width']:,} numbers" if "width" in facts else ""),
        f"  records      {fitted['used'] + calibrated['used'] + rejected:,} read: {fitted['used']:,} fitted, "
        f"{calibrated['used']:,} for calibration, {rejected:,} rejected",
        *(f"               {as_flags(example)}" for example in fitted["examples"] + calibrated["examples"]),
        *_columns(facts),
        *_listed("left out", facts.get("unwatched", [])),
        *_listed("categorical", facts["categorical"]),
        *_listed("ignored", facts["ignored"]),
        *_accuracy(facts["labels"] or {}),
        *([f"  season       {facts['season']}, in {facts['timezone']}"] if facts["season"] else []),
        *_listed("segments", facts["segments"]),
        *_edges(facts),
        *_listed("TU quantiles", quantiles),
        *([f"  {'class':<12} {'fitted':>9} {'calibration':>12}"] if classes else []),
        *(f"  {row['class']:<12} {row['fit']:>9,} {row['calibration']:>12,}  {name}".rstrip() for row, name in named),
    ]
    if len(classes) > _LISTED:
        lines.append(f"  and {len(classes) - _LISTED:,} more classes, which `tu inspect REF --json` lists")
    return "\n".join(map(printable, lines + [f"Note: {note}" for note in _notes(facts) + _label_notes(facts)]))


def _columns(facts: dict[str, Any]) -> list[str]:
    """Give the columns in the order in which the model gets them, since nothing else shows a wrong one."""
    bound = [name for names in facts["columns"].values() for name in names]
    lines, watched = _listed("columns", bound), facts["watched"]
    for names in facts["columns"].values():
        lines += _listed("CHECK", [remark]) if (remark := _accidental(names)) else []
    return lines + (_listed("watched", watched) if watched and sorted(watched) != sorted(bound) else [])


def _accidental(names: list[str]) -> str | None:
    """Remark on columns in the order of the alphabet, as a writer that sorts its keys leaves them."""
    by_number = sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    are_words = len({re.sub(r"\d+", "", name) for name in names if len(name) > 1}) >= _MANY_WORDS
    if names != sorted(names) or (names == by_number and not are_words):
        return None
    return (
        "These columns are sorted as text, which may be an accident. If the model takes another order, give --features."
    )


def _listed(title: str, names: list[str]) -> list[str]:
    more = [f"and {len(names) - _NAMED:,} more, which `tu inspect REF --json` lists"] if len(names) > _NAMED else []
    wrapper = textwrap.TextWrapper(120, f"  {title:<13}", " " * 15, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(", ".join(names[:_NAMED] + more))


def _accuracy(labels: dict[str, Any]) -> list[str]:
    if not labels.get("labelled"):
        return []
    records = f"on {labels['labelled']:,} labelled calibration records"
    if "mae" in labels:
        return [f"  error        {quantity(labels['mae'])}, the mean absolute error {records}"]
    positives = f"; precision {labels['precision']:.2f}, recall {labels['recall']:.2f}" if "recall" in labels else ""
    return [f"  accuracy     {labels['accuracy']:.1%} {records}{positives}"]


def _label_notes(facts: dict[str, Any]) -> list[str]:
    if "outdated" in facts:
        return [facts["outdated"]]
    if facts["model"]["task"] == REGRESSION:
        return _error_notes(facts["labels"])
    if facts["model"]["task"] != CLASSIFICATION:
        return []
    if not (labels := facts["labels"]):
        return ["the calibration records have no column `label`, so accuracy is not estimated. See --label-column."]
    if not labels["labelled"]:
        last = facts["model"]["classes"] - 1
        return [f"{labels['unknown']:,} labels are no class from 0 to {last}, so accuracy is not estimated."]
    if labels["labelled"] < MIN_LABELLED:
        return [f"it takes {MIN_LABELLED} labelled calibration records to estimate accuracy."]
    return []


def _error_notes(labels: dict[str, Any] | None) -> list[str]:
    if not labels:
        return ["the reference has no true values, so the error is not estimated. See --label-column."]
    if not labels["labelled"]:
        return [f"{labels['unknown']:,} labels are not one number for each output, so the error is not estimated."]
    if labels["labelled"] < MIN_LABELLED:
        return [f"it takes {MIN_LABELLED} labelled calibration records to estimate the error."]
    return []


def _edges(facts: dict[str, Any]) -> list[str]:
    if not (edges := facts.get("edges")):
        return []
    share, layers = f"{100 * edges['share']:g}%", len(edges["shapes"])
    return [f"  edges        {share} of each of {layers} kernels, by the criterion {edges['criterion']}"]


def _notes(facts: dict[str, Any]) -> list[str]:
    notes, classes = [], facts["classes"]
    if never := [row["class"] for row in classes if not row["fit"]]:
        notes.append(f"no record was predicted as {_classes(never)}; the mean diagram of all records stands in.")
    if few := [row["class"] for row in classes if 0 < row["fit"] < _FEW]:
        notes.append(f"fewer than {_FEW} records were predicted as {_classes(few)}, so the mean diagram is rough.")
    if (edges := facts.get("edges")) and edges["criterion"] == "smallest" and not edges["initial_model"]:
        notes.append("without --initial-model, the smallest weights stand in for the under-optimised edges.")
    if "unwatched" in facts:
        notes.append(f"the {MAX_COLUMNS} columns that matter most are watched by name. The other tests see them all.")
    if facts["preprocess_check"] == "source":
        notes.append("--preprocess was tried on no made-up record, so only its source is checked, and not its files.")
    if "sample" in facts:
        notes.append(f"--sample {facts['sample']:g} was given; the records that it left out are not counted above.")
    kept = facts["calibration_kept"]
    if kept < min(facts["calibration_records"]["used"], MAX_CALIBRATION):
        notes.append(f"the calibration records have many copies, as after a join. Only {kept:,} distinct ones count.")
    if facts["held_out"]:
        advice = (
            " A model is more at ease with records that it was trained on, so others, given with --calibration, "
            "make for fewer false flags and alarms."
        )
        notes.append("a fifth of the input was held out for calibration." + advice * ("vector_column" not in facts))
        if 2 * facts["calibration_records"]["distinct_kept"] < kept:
            notes.append("most records are copies, which all fall on one side of that split. Use --calibration.")
    return notes


def _classes(labels: list[int]) -> str:
    more = f" and {len(labels) - 8} more" if len(labels) > 8 else ""
    return f"class {', '.join(map(str, labels[:8]))}{more}"
