"""Check the loader against a folder of exports, each with a `truth.npz`.

python -m benchmarks.zoo --zoo DIR

A truth holds `input` (or `input/NAME`), `output`, and for each layer `denseN/` or `convN/` its `name`, `x` and `W`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from tu_transforms.errors import ModelError
from tu_transforms.model.layers import Layer
from tu_transforms.model.model import Model
from tu_transforms.model.self_check import close

MAY_BE_REFUSED = {"cond", "no_signature", "int8_quantized", "mc_dropout"}


def check(folder: Path) -> str:
    """Say what matched. Raise ValueError at the first difference from the truth."""
    truth = dict(np.load(folder / "truth.npz"))
    path = next(folder.glob("model*"))
    # A layer that feeds only another output is reached by choosing that output.
    outputs = [key.removeprefix("output/") for key in truth if key.startswith("output/")]
    model = Model.load(path)
    inputs = {key.removeprefix("input/"): value for key, value in truth.items() if key.startswith("input/")}
    x = inputs or truth["input"]
    tolerance = 5e-3 if truth["output"].dtype == np.float16 else 1e-4
    result, expected = model.forward(x), truth["output"]
    actual = result.logits if model.head.kind == "logits" else result.probabilities
    if not close(actual[:, -expected.shape[1] :], expected, tolerance):
        raise ValueError("the prediction differs")

    found: list[tuple[Layer, np.ndarray]] = []
    for view in [Model.load(path, model_output=spec.name) for spec in model.outputs] if outputs else [model]:
        view = view.with_layers([layer.name for layer in view.available_layers])
        activations = view.forward(x).activations
        diagrams = view.diagrams_of(activations)
        if any(diagrams[layer.name].shape[1] != layer.size for layer in view.layers):
            raise ValueError("a diagram has the wrong length")
        found += [(layer, activations[layer.name]) for layer in view.layers]
    names = []
    for key in (key.removesuffix("/W") for key in truth if key.endswith("/W")):
        kernel, seen = truth[f"{key}/W"], truth[f"{key}/x"]
        matches = [
            layer.name
            for layer, values in found
            if close(layer.weights.ravel(), kernel.ravel(), tolerance) and close(values, seen, tolerance)
        ]
        if not matches:
            raise ValueError(f"no layer has the kernel and input of {truth[f'{key}/name']}")
        names.append(matches[0])
    return ", ".join(names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", type=Path, required=True)
    folders = sorted(truth.parent for truth in parser.parse_args().zoo.glob("*/truth.npz"))
    verdicts = []
    for folder in folders:
        try:
            verdict, detail = "matches", check(folder)
        except ModelError as error:
            verdict, detail = "refused" if folder.name in MAY_BE_REFUSED else "FAILED", str(error)
        except ValueError as error:
            verdict, detail = "FAILED", str(error)
        verdicts.append(verdict)
        print(f"{folder.name:20} {verdict:8} {detail}", flush=True)
    print(", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("matches", "refused", "FAILED")))
    sys.exit(not folders or "FAILED" in verdicts)


if __name__ == "__main__":
    main()
