"""Binding a reference to its model: by a hash of the kernels, and by the outputs for a few made-up records.

The hash alone would miss another bias, activation function, input scale or vocabulary.
"""

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tu_transforms.detectors.features import Arrays, concatenate
from tu_transforms.errors import InputError, ModelError
from tu_transforms.fitting.extraction import answered
from tu_transforms.fitting.gaps import Imputed
from tu_transforms.model.formats import is_path
from tu_transforms.model.layers import fingerprint
from tu_transforms.model.model import Model
from tu_transforms.model.vectors import Vectors
from tu_transforms.settings import EMBEDDING
from tu_transforms.storage import files

if TYPE_CHECKING:
    from tu_transforms.reference import Reference

PROBES = 8
_WIDE = 4096
_LEVELS = 16  # Noise of few levels takes little room.
_USUAL = 0.05, 0.95
_MOST_TRIES = 100
_INPUT = "input/"
_KEPT = "edge_kept_"


def describe(model: Model) -> dict[str, Any]:
    """Return what a reference's manifest says about its model."""
    return {
        "fingerprint": model.fingerprint,
        "classes": model.classes,
        "class_names": list(model.class_names),
        "task": model.task,
        "inner": [[one.index, one.width] for one in model.inner],
        "decision_threshold": model.decision_threshold,
        "inputs": [{"name": spec.name, "dtype": spec.dtype, "shape": list(spec.shape)} for spec in model.inputs],
        "layers": [
            {"name": layer.name, "kind": layer.kind, "shape": list(layer.shape), "index": index}
            for layer, index in zip(model.layers, model.layer_indices, strict=True)
        ],
    }


def records_needed(model: Model) -> int:
    """Return how many training records `probes` should see."""
    return PROBES if _is_wide(model) else PROBES * _LEVELS


def _is_wide(model: Model) -> bool:
    return sum(math.prod(length or _WIDE for length in spec.shape) for spec in model.inputs) > _WIDE


def probes(model: Model, real: Arrays, imputed: Imputed) -> Arrays:
    """Return made-up records with the model's outputs for them.

    Some have the model's own words and codes. Others have numbers from the usual range of the `real` inputs, where a
    change of the model shows most.
    """
    plain = model.made_up(PROBES)
    groups = [plain]
    fixed = [spec.name for spec in model.inputs if None not in spec.shape]
    for kinds in ("fiu", "f"):  # Whole numbers may be codes, of which the model refuses one in between.
        numeric = [name for name in fixed if plain[name].dtype.kind in kinds]
        usual = plain | {name: _usual(real[name], plain[name]) for name in numeric}
        for name in imputed.keys() & numeric:
            usual[name].reshape(PROBES, -1)[-1, imputed[name]] = np.nan
        if numeric and answered(model, usual).all():
            groups = [usual] if _is_wide(model) else [usual, plain]
            break
    inputs = concatenate(groups)
    return {_INPUT + name: array for name, array in inputs.items()} | {"logits": _outputs(model, inputs)}


def _usual(real: np.ndarray, plain: np.ndarray) -> np.ndarray:
    """Return numbers that are spread over each value's usual range, or in a wide input over that of all values."""
    values = np.where(np.isnan(real).all(axis=0), plain[0], real).astype(np.float64)
    low, high = np.nanquantile(values, _USUAL, axis=0 if plain[0].size <= _WIDE else None)
    shares = (np.random.default_rng(0).integers(_LEVELS, size=plain.shape) + 0.5) / _LEVELS
    if plain.dtype.kind == "f":
        return (low + shares * np.where(high > low, high - low, 0.5)).astype(plain.dtype)
    return np.rint(low + shares * (high - low)).astype(plain.dtype)


def _outputs(model: Model, inputs: Arrays) -> np.ndarray:
    forward = model.forward(inputs)
    if model.task == EMBEDDING:
        return forward.embedding
    return forward.prediction if model.classes == 1 and forward.prediction is not None else forward.logits


def require_model(model: Any, reference: "Reference") -> None:
    """Refuse a model where the reference is one of vectors, and the lack of one where it is not."""
    column = reference.manifest.get("vector_column")
    if column and model is not None:
        raise ModelError(f"The reference was built from the vectors in {column!r}, without a model. Leave out `model`.")
    if not column and model is None:
        raise ModelError("The reference was built from a model, and none was given. Give that one as `model`.")


def model_for(model: Any, reference: "Reference") -> Model:
    """Load a path, or a model in memory, as a reference's was loaded. `bound` then checks that it is the same."""
    require_model(model, reference)
    if model is None:
        (spec,) = reference.manifest["model"]["inputs"]
        return Model(Vectors(spec["name"], *spec["shape"]))
    if isinstance(model, Model):
        return model
    choice = reference.manifest["model_choice"]
    numeric = [spec for spec in reference.manifest["model"]["inputs"] if spec["dtype"] != "string"]
    return Model.load(
        files.absolute(model) if is_path(model) else model,
        signature=choice["signature"],
        model_output=choice["output"],
        task=reference.task,
        example={spec["name"]: reference.probes[_INPUT + spec["name"]].copy() for spec in numeric},
    )


def bound(model: Model, reference: "Reference") -> Model:
    """Return the model with the reference's layers and decision threshold. Raise ModelError for another model."""
    stored = reference.manifest["model"]
    indices = _layer_indices(model, stored)
    model = model if model.task == reference.task else model.with_task(reference.task)
    threshold = stored["decision_threshold"]
    if model.decision_threshold != threshold:
        if model.decision_threshold is not None:
            built = "without one" if threshold is None else f"with {threshold}"
            raise ModelError(
                f"The decision threshold is {model.decision_threshold}, but the reference was built {built}. "
                "Leave it out, or build another reference."
            )
        model = model.with_decision_threshold(threshold)
    inputs = {name.removeprefix(_INPUT): array for name, array in reference.probes.items() if _INPUT in name}
    if len(inputs) == len(model.inputs) == 1:  # A lone input's automatic name drifts between exports.
        inputs = {model.inputs[0].name: next(iter(inputs.values()))}
    try:
        logits = _outputs(model, inputs)
    except InputError:
        raise _wrong_model("its inputs differ") from None
    if not _agree(logits, reference.probes["logits"]):
        is_encoder = model.task == EMBEDDING
        raise _wrong_model(
            "it gives other embeddings" if is_encoder else "it has the same kernels, but gives other outputs"
        )
    found = model.with_layers_at(indices).with_inner(stored["inner"])
    if found is None:
        raise _wrong_model("its layers differ")
    return found


def _layer_indices(model: Model, stored: dict[str, Any]) -> list[int]:
    """Return where a reference's layers are among the model's.

    A reference of format 2 lacks the fused layers of an ONNX graph, so its own are then found by their kernels.
    """
    layers = dict(enumerate(model.available_layers))
    fitting = [[index for index in layers if list(layers[index].shape) == own["shape"]] for own in stored["layers"]]
    indices = [own["index"] for own in stored["layers"]]
    is_same = model.fingerprint == stored["fingerprint"]
    last = max((index for index in layers if layers[index].sees_vector), default=None)
    if is_same and all(index in places for index, places in zip(indices, fitting, strict=True)):
        return indices
    for found in itertools.islice(itertools.product(*fitting), 0 if stored["inner"] or not indices else _MOST_TRIES):
        if found[-1] == last and fingerprint([layers[index] for index in found]) == stored["fingerprint"]:
            return list(found)
    raise _wrong_model("its layers differ" if is_same else "its weights differ")


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """Half precision is the least exact arithmetic that the same model may meet on another machine."""
    groups = [slice(start, start + PROBES) for start in range(0, len(expected), PROBES)]
    return found.shape == expected.shape and all(
        np.allclose(found[rows], expected[rows], 0, 4e-3 * np.abs(expected[rows]).max() + 1e-6) for rows in groups
    )


def kept_entries(model: Model) -> Arrays:
    """Return the kernel entries that a model is cut to, as a reference stores them."""
    return {f"{_KEPT}{index}": kept for index, kept in enumerate(model.kept_entries)}


def with_edges(model: Model, reference: "Reference") -> Model:
    """Return a bound model, cut to the edges of a reference that serves the adversarial detector."""
    if [list(layer.shape) for layer in model.available_layers] != reference.manifest["edges"]["shapes"]:
        raise _wrong_model("its layers differ")
    return model.with_edges(
        [reference.fitted.arrays[f"{_KEPT}{index}"] for index in range(len(model.available_layers))]
    )


def _wrong_model(why: str) -> ModelError:
    return ModelError(
        f"This is not the model that the reference was built from: {why}. "
        "Give that model, or build a reference for this one with `tu reference` or Reference.fit."
    )
