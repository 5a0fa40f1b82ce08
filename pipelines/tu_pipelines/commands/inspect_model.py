"""What `tu inspect` shows: a model's inputs, outputs and layers."""

from typing import Any

from tu_pipelines import terminal
from tu_pipelines.settings import InspectSettings
from tu_transforms.model.cost import measure_costs
from tu_transforms.model.model import Model
from tu_transforms.records.layout import listing
from tu_transforms.records.spec import InputSpec
from tu_transforms.settings import EMBEDDING, MULTILABEL, REGRESSION


def run(path: str, settings: InspectSettings) -> None:
    model = Model.load(path, signature=settings.signature, model_output=settings.model_output, task=settings.task)
    terminal.show(describe(model), render, settings.as_json)


def describe(model: Model) -> dict[str, Any]:
    """The facts about a model, ready for JSON. Shapes leave out the batch axis."""
    costs = measure_costs(model.available_layers)
    return {
        "signature": model.signature,
        "inputs": [_input(spec) for spec in model.inputs],
        "outputs": [{"name": spec.name, "dtype": spec.dtype, "shape": list(spec.shape)} for spec in model.outputs],
        "prediction": {"output": model.head.name, "kind": model.head.kind},
        "task": model.task,
        "classes": model.classes,
        "class_names": list(model.class_names),
        "inner_layers": [one.site.name for one in model.inner],
        "layers": [
            {
                "name": layer.name,
                "kind": layer.kind,
                "shape": list(layer.shape),
                "input_shape": list(layer.input_shape),
                "positions": layer.positions,
                "size": layer.size,
                "default": layer.default,
                "seconds_per_record": costs[layer.name].seconds,
                "estimated": costs[layer.name].estimated,
            }
            for layer in model.available_layers
        ],
        "unusable_layers": [
            {"name": layer.name, "kind": layer.kind, "reason": layer.reason} for layer in model.unusable_layers
        ],
        "fingerprint": model.fingerprint,
    }


def render(description: dict[str, Any]) -> str:
    """The result of `describe` as text for a terminal."""
    prediction, count, names = description["prediction"], description["classes"], description["class_names"]
    tasks = {REGRESSION: "a regression", MULTILABEL: f"{count} labels", EMBEDDING: "an embedding"}
    what = tasks.get(description["task"], f"{count} classes")
    what += f": {listing(names, 5)}" if names else ""
    sections = {
        "Inputs": [_tensor_row(spec) for spec in description["inputs"]],
        "tf.Example features": [
            [*_tensor_row(feature), "required" if feature["required"] else "optional"]
            for spec in description["inputs"]
            for feature in spec.get("features", [])
        ],
        "Outputs": [_tensor_row(spec) for spec in description["outputs"]],
        "Prediction": [[prediction["output"], "" if description["task"] == EMBEDDING else prediction["kind"], what]],
        "Layers": [_layer_row(layer) for layer in description["layers"]],
        "Inner layers, pooled": [[name] for name in description["inner_layers"]],
        "Not usable": [[layer["name"], layer["kind"], layer["reason"]] for layer in description["unusable_layers"]],
        "Fingerprint": [[description["fingerprint"]]],
    }
    return "\n\n".join(f"{title}\n{terminal.table(rows, '  ')}" for title, rows in sections.items() if rows)


def _input(spec: InputSpec) -> dict[str, Any]:
    facts: dict[str, Any] = {"name": spec.name, "dtype": spec.dtype, "shape": list(spec.shape)}
    if spec.features:
        facts["features"] = [_input(feature) | {"required": feature.required} for feature in spec.features]
    return facts


def _tensor_row(spec: dict[str, Any]) -> list[str]:
    axes = ["records", *("any" if length is None else str(length) for length in spec["shape"])]
    return [spec["name"], spec["dtype"], f"({', '.join(axes)})"]


def _layer_row(layer: dict[str, Any]) -> list[str]:
    shape = " x ".join(map(str, layer["shape"]))
    shape += f" at {layer['positions']} positions" if layer["positions"] > 1 else ""
    milliseconds = float(f"{layer['seconds_per_record'] * 1000:.2g}")
    cost = f"{milliseconds:g} ms a record{' (estimated)' if layer['estimated'] else ''}"
    default = "default" if layer["default"] else ""
    return [layer["name"], layer["kind"], shape, f"diagram of {layer['size']}", default, cost]
