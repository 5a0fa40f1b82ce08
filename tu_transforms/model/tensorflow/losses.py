"""The task that a Keras model shows by the loss that it was compiled with."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

from tu_transforms.settings import CLASSIFICATION, MULTILABEL, REGRESSION

_LOSS = re.compile(r'"loss": ')
_OF_QUANTITIES = re.compile(r"mean(squared|absolute)|^(mse|mae|mape|msle)$|huber|logcosh|poisson")


def stored_loss(export: Path) -> Any:
    """Return the loss in a Keras file, or in a SavedModel of Keras 2, as it is configured there."""
    if export.is_dir():
        parts = [export / "config.json", export / "keras_metadata.pb"]
        text = "".join(part.read_bytes().decode(errors="replace") for part in parts if part.is_file())
    elif zipfile.is_zipfile(export):
        text = zipfile.Path(export, "config.json").read_text()
    else:
        import h5py

        with h5py.File(export, "r") as stored:
            text = str(stored.attrs.get("training_config", ""))
    found = _LOSS.search(text)
    return found and json.JSONDecoder().raw_decode(text, found.end())[0]


def task_of(loss: Any, kind: str, units: int | None) -> str | None:
    """Return the task of a model's only output, or None if its kind of head and its loss leave that open."""
    name = re.sub("[^a-z]", "", _name(loss).lower())
    if kind == "logits" and _OF_QUANTITIES.search(name):
        return REGRESSION
    if "binary" in name and units != 1:  # Such logits may also have been trained on exclusive classes.
        return MULTILABEL if kind == "sigmoid" else None
    return CLASSIFICATION if "crossentropy" in name or "hinge" in name else None


def _name(loss: Any) -> str:
    if isinstance(loss, dict) and "class_name" in loss:
        return str(loss["config"] if loss["class_name"] == "function" else loss["class_name"])
    if isinstance(loss, dict | list | tuple):
        return "".join(map(_name, loss.values() if isinstance(loss, dict) else loss))
    return loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
