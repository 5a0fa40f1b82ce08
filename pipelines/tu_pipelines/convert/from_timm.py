"""Image classifiers of timm."""

from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import timm
import torch
from timm import data

from tu_pipelines.convert.original import FromPixels, Original, opened, sample_images
from tu_transforms.errors import ModelError
from tu_transforms.model.package import Package
from tu_transforms.records.spec import Crop
from tu_transforms.settings import CLASSIFICATION

_METHODS = {"bilinear": "bilinear-antialias"}


def load(source: str, config: dict[str, Any]) -> Original:
    if not (is_local := Path(source).is_dir()):
        huggingface_hub.hf_hub_download(source, "model.safetensors")  # Without it, timm would turn to a pickle.
    model: Any = timm.create_model(f"{'local-dir' if is_local else 'hf-hub'}:{source}", pretrained=True).eval()
    given = data.resolve_model_data_config(model)
    colours, height, width = given["input_size"]
    if not model.num_classes or colours != 3:
        raise ModelError(f"{source} is no classifier of colour images. Export it with torch.onnx.export.")
    scaled = [int(side / given["crop_pct"]) for side in (height, width)]
    method = _METHODS.get(given["interpolation"], given["interpolation"])
    crop = Crop(method, scaled[0], scaled[1], keeps_aspect=given["crop_mode"] != "squash" and height == width)
    transform = data.create_transform(**given)
    return Original(
        Package(source=source, task=CLASSIFICATION, class_names=_class_names(model, config), crop=crop),
        FromPixels(model, 255 * np.array(given["mean"]), 255 * np.array(given["std"])),
        {"image": torch.zeros(2, height, width, 3, dtype=torch.uint8)},
        sample_images(),
        lambda image: model(transform(opened(image))[None]),
    )


def _class_names(model: Any, config: dict[str, Any]) -> tuple[str, ...]:
    if names := config.get("label_names"):
        return tuple(map(str, names.values() if isinstance(names, dict) else names))
    subset = data.infer_imagenet_subset(model)
    return tuple(data.ImageNetInfo(subset).label_descriptions()) if subset else ()
