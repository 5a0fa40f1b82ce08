"""Text and image classifiers of Transformers."""

import re
from typing import Any

import torch
import transformers
from PIL import Image
from transformers.image_utils import load_image

from tu_pipelines.convert import images, texts
from tu_pipelines.convert.checkpoint import Checkpoint
from tu_pipelines.convert.original import Original
from tu_transforms.errors import ModelError
from tu_transforms.records.spec import Crop

_METHODS = {0: "nearest", 1: "lanczos", 2: "bilinear-antialias", 3: "bicubic", 4: "box"}
_WARPED_FROM = 384  # From this size on, ConvNeXt's processor, which ResNets share, does not crop.
_SETTINGS = ("config.json", "tokenizer_config.json", "preprocessor_config.json")
_LEFT_OVER = re.compile(r"\w+\.pooler\.dense\.(weight|bias)|.*\.(position_ids|masked_bias|attn\.bias)")
"""What earlier versions of the stock classes saved, and never learnt or used."""


def load(checkpoint: Checkpoint, text_count: int | None) -> Original:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kinds = checkpoint.settings().get("architectures") or []
    _require_stock_code(checkpoint, kinds)
    if any("ForSequenceClassification" in kind for kind in kinds):
        model = _trained(checkpoint, transformers.AutoModelForSequenceClassification)
        return texts.original(checkpoint, model, _class_names(model), text_count)
    if any("ForImageClassification" in kind for kind in kinds):
        return _image_model(checkpoint)
    raise ModelError(
        f"{checkpoint.source} is a model {' '.join(kinds) or 'of no stated kind'}. "
        "Give one that is fine-tuned to classify texts or images."
    )


def _require_stock_code(checkpoint: Checkpoint, kinds: list[str]) -> None:
    """Another class may compute anything from the same weights, and Transformers would put its own in its place."""
    own = [f"the class {kind} under architectures in config.json" for kind in kinds if not hasattr(transformers, kind)]
    own += [f"auto_map in {name}" for name in _SETTINGS if checkpoint.settings(name).get("auto_map")]
    if own:
        raise ModelError(
            f"{checkpoint.source} needs code of its own ({own[0]}), which is never run. Export it with "
            "torch.onnx.export. If it predicts just as a class of Transformers does, make that file name only that one."
        )


def _trained(checkpoint: Checkpoint, kind: Any) -> Any:
    """Return the model, if its weights and those of the checkpoint are the same set."""
    model, found = kind.from_pretrained(
        checkpoint.folder,
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,  # They are refused below, by name.
        output_loading_info=True,
    )
    name = type(model).__name__
    checkpoint.require_none(found["missing_keys"], f"weights of a {name} are missing, and would be random")
    checkpoint.require_none([key for key, *_ in found["mismatched_keys"]], f"weights have other shapes in a {name}")
    unused = [key for key in found["unexpected_keys"] if not _LEFT_OVER.fullmatch(key)]
    checkpoint.require_none(unused, f"it has weights that a {name} would leave out")
    return model.eval()


def _image_model(checkpoint: Checkpoint) -> Original:
    model = _trained(checkpoint, transformers.AutoModelForImageClassification)
    processor: Any = transformers.AutoImageProcessor.from_pretrained(checkpoint.folder, trust_remote_code=False)

    def prepare(image: Image.Image) -> torch.Tensor:
        return processor(load_image(image), return_tensors="pt")["pixel_values"][0]

    given = processor.to_dict()
    size = given["size"]
    height, width = (size.get(name) or size.get("shortest_edge") for name in ("height", "width"))
    keeps_aspect = not size.get("height")
    if given.get("crop_pct") and keeps_aspect:
        keeps_aspect = height < _WARPED_FROM
        height = width = int(height / given["crop_pct"]) if keeps_aspect else height
    method = _METHODS[int(given.get("resample", 2))]
    crop = Crop(method, height, width, keeps_aspect, turns_upright=True, rounds_down=True)
    return images.original(checkpoint.package(_class_names(model), crop=crop), model, prepare)


def _class_names(model: Any) -> tuple[str, ...]:
    return tuple(str(model.config.id2label[label]) for label in range(model.config.num_labels))
