"""Writing a converted model, once it has been seen to predict as its original does."""

import logging
import shutil
import tempfile
import warnings
from pathlib import Path

import click
import numpy as np
import torch

from tu_pipelines.convert.original import Original, configuration
from tu_transforms.errors import ModelError, StorageError, TuDriftError
from tu_transforms.model.model import Model
from tu_transforms.model.onnx.pytorch import exported
from tu_transforms.model.package import DESCRIPTION, TOKENIZER, WEIGHTS
from tu_transforms.model.runtime import first_line
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.layout import Layout
from tu_transforms.storage import files

# Shares of the largest logit. Libraries round differently when they resize an image.
_TOLERANCES = {"text": 1e-3, "image": 3e-2}
_FILES = (f"{WEIGHTS}.data", WEIGHTS, TOKENIZER, DESCRIPTION)


def run(source: str, output: str) -> None:
    target = files.absolute(output)
    names = {entry.path.removeprefix(f"{target}/") for entry in files.walk(target)}
    if files.exists(target) or (names and DESCRIPTION not in names):
        raise StorageError(f"{output} holds something other than a converted model. Choose another --output.")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            _export(original := _loaded(source), folder := Path(name))
        except TuDriftError:
            raise
        except Exception as error:  # The hub and the libraries fail with any type of exception.
            raise ModelError(
                f"Cannot convert {source}: {first_line(error)}. Give a folder, or a name on the Hugging Face hub such "
                "as timm/resnet18.a1_in1k, with its weights as safetensors."
            ) from error
        model = _checked(original, folder)
        for file in _FILES:
            files.remove(files.join(target, file))
        for file in (file for file in _FILES if (folder / file).exists()):
            with (folder / file).open("rb") as content, files.create(files.join(target, file)) as copy:
                shutil.copyfileobj(content, copy)
    click.echo(
        f"Wrote {output}, for --model. It takes the column `{model.inputs[0].name}`, "
        f"and predicts as the original does on {len(original.records)} made-up records."
    )


def _loaded(source: str) -> Original:
    if "architecture" in (config := configuration(source)):
        from tu_pipelines.convert import from_timm

        return from_timm.load(source, config)
    from tu_pipelines.convert import from_transformers

    return from_transformers.load(source, config)


def _export(original: Original, folder: Path) -> None:
    open_axes = 2 if original.package.max_tokens else 1
    program = exported(original.module.eval(), original.examples, open_axes, ["logits"])
    program.save(folder / WEIGHTS, external_data=True)
    for name, text in original.files.items():
        (folder / name).write_text(text, encoding="utf-8")
    original.package.write(folder)


def _checked(original: Original, folder: Path) -> Model:
    model = Model.load(folder)
    name, records = model.inputs[0].name, list(original.records)
    batch = decode(Chunk("samples", {name: records}, np.arange(len(records))), model.inputs, Layout(), reads_time=False)
    forward, expected = model.forward(batch.inputs), torch.cat([original.logits(one) for one in records]).numpy()
    found = forward.logits if model.classes > 1 else forward.prediction
    if batch.faults or np.abs(found - expected).max() > _TOLERANCES[name] * max(np.abs(expected).max(), 1):
        raise ModelError(
            f"The converted model does not predict as {original.package.source} does, so nothing was written. "
            "Export it with torch.onnx.export, and give its input with `preprocess`."
        )
    return model
