"""Writing a converted model, once it has been seen to predict as its original does."""

import logging
import shutil
import tempfile
import warnings
from pathlib import Path

import click
import numpy as np
import torch

from tu_pipelines.convert.checkpoint import Checkpoint
from tu_pipelines.convert.original import Original
from tu_transforms.errors import ModelError, SettingsError, StorageError, TuDriftError
from tu_transforms.model.model import Model
from tu_transforms.model.onnx.pytorch import exported
from tu_transforms.model.package import DESCRIPTION, TOKENIZER, WEIGHTS
from tu_transforms.model.runtime import first_line
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.layout import Layout
from tu_transforms.settings import EMBEDDING
from tu_transforms.storage import files

_TOLERANCE = 1e-3  # A share of the largest output.
_FILES = (f"{WEIGHTS}.data", WEIGHTS, TOKENIZER, DESCRIPTION)


def run(source: str, output: str, text_count: int | None = None) -> None:
    target = files.absolute(output)
    names = {entry.path.removeprefix(f"{target}/") for entry in files.walk(target)}
    if files.exists(target) or (names and DESCRIPTION not in names):
        raise StorageError(f"{output} holds something other than a converted model. Choose another --output.")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings(action="ignore"), torch.no_grad():
        try:
            _export(original := _loaded(Checkpoint.find(source), text_count), folder := Path(name))
            _check(original, folder)
        except TuDriftError:
            raise
        except Exception as error:  # The hub and the libraries fail with any type of exception.
            raise ModelError(
                f"Cannot convert {source}: {first_line(error)}. Give a folder, or a name on the Hugging Face hub such "
                "as timm/resnet18.a1_in1k, with its weights as safetensors."
            ) from error
        for file in _FILES:
            files.remove(files.join(target, file))
        for file in (file for file in _FILES if (folder / file).exists()):
            with (folder / file).open("rb") as content, files.create(files.join(target, file)) as copy:
                shutil.copyfileobj(content, copy)
    click.echo(_summary(original, output))


def _summary(original: Original, output: str) -> str:
    package = original.package
    commit = f" from {package.source}@{package.commit}" if package.commit else ""
    columns = " and ".join(f"`{name}`" for name in original.records)
    pairs = " If it was trained on pairs of texts, give --texts 2." if package.max_tokens and not package.texts else ""
    prompt = f" The prompt {package.prompt!r} is put before each text." if package.prompt else ""
    embedding = f" Its embedding is {original.pooling}." if original.pooling else ""
    return (
        f"Wrote {output}{commit}, for --model. It takes the column{'s' * (len(original.records) > 1)} {columns}, "
        f"and predicts as the original does on made-up records.{pairs}{embedding}{prompt}"
    )


def _loaded(checkpoint: Checkpoint, text_count: int | None) -> Original:
    if "architecture" in checkpoint.settings():
        from tu_pipelines.convert import from_timm

        original = from_timm.load(checkpoint)
    else:
        from tu_pipelines.convert import from_transformers

        original = from_transformers.load(checkpoint, text_count)
    if text_count and original.package.crop:
        raise SettingsError(f"{checkpoint.source} takes images. Leave out --texts.")
    if text_count == 2 and original.package.task == EMBEDDING:
        raise SettingsError(f"{checkpoint.source} gives the embedding of one text. Leave out --texts.")
    return original


def _export(original: Original, folder: Path) -> None:
    open_axes = 2 if original.package.max_tokens else 1
    name = "embeddings" if original.package.task == EMBEDDING else "logits"
    program = exported(original.module.eval(), original.examples, open_axes, [name])
    program.save(folder / WEIGHTS, external_data=True)
    for name, text in original.files.items():
        (folder / name).write_text(text, encoding="utf-8")
    original.package.write(folder)


def _check(original: Original, folder: Path) -> None:
    model, rows = Model.load(folder), np.arange(min(map(len, original.records.values())))
    batch = decode(Chunk("samples", dict(original.records), rows), model.inputs, Layout(), reads_time=False)
    expected, found = original.outputs(batch.inputs).numpy(), model.forward(batch.inputs).outputs
    scale = max(np.abs(expected).max(), 0 if model.task == EMBEDDING else 1)  # Small logits differ harmlessly.
    if batch.faults or not np.abs(found - expected).max() <= _TOLERANCE * scale:
        raise ModelError(
            f"The converted model does not predict as {original.package.source} does, so nothing was written. "
            "Export it with torch.onnx.export, and give its input with `preprocess`."
        )
