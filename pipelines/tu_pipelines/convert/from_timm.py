"""Image models of timm. One without classes gives embeddings."""

import hashlib
from collections import Counter
from typing import Any

import safetensors.torch
import timm
import torch
from PIL import Image
from timm import data

from tu_pipelines.convert import images
from tu_pipelines.convert.checkpoint import Checkpoint
from tu_pipelines.convert.original import Original
from tu_transforms.errors import ModelError
from tu_transforms.records.spec import Crop

_METHODS = {"bilinear": "bilinear-antialias"}


def load(checkpoint: Checkpoint) -> Original:
    try:
        model: Any = timm.create_model(f"local-dir:{checkpoint.folder}", pretrained=True).eval()
    except RuntimeError as error:  # Its later lines name the weights that do not fit.
        checkpoint.require_none([line.strip()[:150] for line in str(error).splitlines()[1:]], "its weights do not fit")
        raise
    given = data.resolve_model_data_config(model)
    colours, height, width = given["input_size"]
    if colours != 3:
        raise ModelError(f"{checkpoint.source} does not take colour images. Export it with torch.onnx.export.")
    checkpoint.require_none(_made_up(model, checkpoint), "timm would make up weights that it lacks")
    crop = Crop(
        _METHODS.get(given["interpolation"], given["interpolation"]),
        int(height / given["crop_pct"]),
        int(width / given["crop_pct"]),
        keeps_aspect=given["crop_mode"] != "squash",
        border=tuple(round(255 * mean) for mean in given["mean"]) if given["crop_mode"] == "border" else (),
    )
    transform = data.create_transform(**given)

    def prepare(image: Image.Image) -> torch.Tensor:
        return transform(image.convert("RGB"))

    if model.num_classes:
        return images.original(checkpoint.package(_class_names(model), crop=crop), model, prepare)
    return images.original(checkpoint.encoder_package(crop=crop), model, prepare, pooling="timm's pooled features")


def _made_up(model: Any, checkpoint: Checkpoint) -> list[str]:
    """Return the parameters whose values are not in the file. Names do not tell, since timm renames as it loads."""
    saved = Counter(map(_digest, safetensors.torch.load_file(checkpoint.folder / "model.safetensors").values()))
    lacking = []
    for name, weights in model.named_parameters():
        saved[digest := _digest(weights)] -= 1
        if saved[digest] < 0:
            lacking.append(name)
    return lacking


def _digest(weights: torch.Tensor) -> bytes:
    return hashlib.sha256(weights.detach().float().numpy().tobytes()).digest()


def _class_names(model: Any) -> tuple[str, ...]:
    names = model.pretrained_cfg.get("label_names")
    if isinstance(names, dict):
        return tuple(str(names.get(str(index), index)) for index in range(model.num_classes))
    if names:
        return tuple(map(str, names))
    subset = data.infer_imagenet_subset(model)
    return tuple(data.ImageNetInfo(subset).label_descriptions()) if subset else ()
