"""What a reference holds, for a person or a program."""

import json
from typing import Any

import click

from tu_pipelines.settings import JsonSettings
from tu_transforms.reference.reference import Reference
from tu_transforms.settings import PathLike, as_flags

_FEW = 20
_LISTED = 20


def run(path: PathLike, settings: JsonSettings) -> None:
    facts = describe(Reference.read(path))
    click.echo(json.dumps(facts, indent=2) if settings.as_json else render(facts))


def describe(reference: Reference) -> dict[str, Any]:
    counts = zip(reference.fit_counts.tolist(), reference.calibration_counts.tolist(), strict=True)
    return reference.manifest | {
        "tu_quantiles": reference.tu_quantiles,
        "classes": [{"class": label, "fit": fit, "calibration": kept} for label, (fit, kept) in enumerate(counts)],
    }


def render(facts: dict[str, Any]) -> str:
    fitted, calibrated, classes = facts["fit_records"], facts["calibration_records"], facts["classes"]
    rejected = sum(fitted["rejected"].values()) + sum(calibrated["rejected"].values())
    quantiles = ", ".join(f"{facts['tu_quantiles'][level]:.4g} at {level}" for level in ("0.5", "0.9", "0.99"))
    lines = [
        f"  id           {facts['id']}",
        f"  layers       {', '.join(layer['name'] for layer in facts['model']['layers'])}",
        f"  records      {fitted['used'] + calibrated['used'] + rejected:,} read: {fitted['used']:,} fitted, "
        f"{calibrated['used']:,} for calibration, {rejected:,} rejected",
        *(f"               {as_flags(example)}" for example in fitted["examples"] + calibrated["examples"]),
        *_edges(facts),
        f"  TU quantiles {quantiles}",
        f"  {'class':<12} {'fitted':>9} {'calibration':>12}",
        *(f"  {row['class']:<12} {row['fit']:>9,} {row['calibration']:>12,}" for row in classes[:_LISTED]),
    ]
    if len(classes) > _LISTED:
        lines.append(f"  and {len(classes) - _LISTED:,} more classes, which `tu inspect REF --json` lists")
    return "\n".join(lines + [f"Note: {note}" for note in _notes(facts)])


def _edges(facts: dict[str, Any]) -> list[str]:
    if not (edges := facts.get("edges")):
        return []
    share, layers = f"{100 * edges['share']:g}%", len(edges["shapes"])
    return [f"  edges        {share} of each of {layers} kernels, by the criterion {edges['criterion']}"]


def _notes(facts: dict[str, Any]) -> list[str]:
    notes, classes = [], facts["classes"]
    if never := [row["class"] for row in classes if not row["fit"]]:
        notes.append(f"no record was predicted as {_classes(never)}; the mean diagram of all records stands in.")
    if len(never) == len(classes) - 1:
        notes.append(
            "EVERY RECORD GOT THE SAME CLASS. If the model expects scaled or encoded values, this reference is "
            "useless: build it again with --preprocess or --image-scale."
        )
    if few := [row["class"] for row in classes if 0 < row["fit"] < _FEW]:
        notes.append(f"fewer than {_FEW} records were predicted as {_classes(few)}, so the mean diagram is rough.")
    if (edges := facts.get("edges")) and edges["criterion"] == "smallest" and not edges["initial_model"]:
        notes.append("without --initial-model, the smallest weights stand in for the under-optimised edges.")
    if "sample" in facts:
        notes.append(f"--sample {facts['sample']:g} was given; the records that it left out are not counted above.")
    if facts["held_out"]:
        notes.append(
            "a fifth of the input was held out for calibration. A model is more at ease with records that it was "
            "trained on, so others, given with --calibration, make for fewer false flags and alarms."
        )
        if 2 * facts["calibration_records"]["distinct_kept"] < sum(row["calibration"] for row in classes):
            notes.append("most records are copies, which all fall on one side of that split. Use --calibration.")
    return notes


def _classes(labels: list[int]) -> str:
    more = f" and {len(labels) - 8} more" if len(labels) > 8 else ""
    return f"class {', '.join(map(str, labels[:8]))}{more}"
