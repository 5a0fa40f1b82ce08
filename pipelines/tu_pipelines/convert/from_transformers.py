"""Text and image classifiers of Transformers."""

from typing import Any

import numpy as np
import torch
import transformers

from tu_pipelines.convert.original import FromPixels, Original, opened, sample_images
from tu_transforms.errors import ModelError
from tu_transforms.model.package import TOKENIZER, Package
from tu_transforms.records.spec import Crop
from tu_transforms.settings import CLASSIFICATION, MULTILABEL, REGRESSION

_TASKS = {"multi_label_classification": MULTILABEL, "regression": REGRESSION}
_METHODS = {0: "nearest", 1: "lanczos", 2: "bilinear-antialias", 3: "bicubic", 4: "box"}
_SAFELY = {"use_safetensors": True, "trust_remote_code": False, "dtype": torch.float32}
_TEXTS = ("Good.", "The parcel came three days late, and Zoë's café had closed by then!", "word " * 3000)
_WARPED_FROM = 384  # From this size on, ConvNeXt's processor, which ResNets share, does not crop.


class _FromTokens(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any = None) -> Any:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **types).logits


def load(source: str, config: dict[str, Any]) -> Original:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kinds = " ".join(config.get("architectures") or ["of no stated kind"])
    if "ForSequenceClassification" in kinds:
        return _text_model(source)
    if "ForImageClassification" in kinds:
        return _image_model(source)
    raise ModelError(f"{source} is a model {kinds}. Give one that is fine-tuned to classify texts or images.")


def _text_model(source: str) -> Original:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source, **_SAFELY).eval()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    # RoBERTa's positions start at 2, so without a stated limit two are left spare.
    positions = getattr(model.config, "max_position_embeddings", 512)
    longest = tokenizer.model_max_length if tokenizer.model_max_length <= positions else positions - 2
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.enable_truncation(longest, direction=tokenizer.truncation_side)
    tokenizer_file = tokenizer.backend_tokenizer.to_str()

    def tokens(texts: list[str]) -> dict[str, Any]:
        found = tokenizer(texts, truncation=True, max_length=longest, return_tensors="pt")
        return {name: found[name] for name in ("input_ids", "attention_mask", "token_type_ids") if name in found}

    module, package = _FromTokens(model), _package(source, model, max_tokens=longest)
    examples = tokens([_TEXTS[1]] * 2)
    return Original(
        package, module, examples, _TEXTS, lambda text: module(**tokens([text])), {TOKENIZER: tokenizer_file}
    )


def _image_model(source: str) -> Original:
    model = transformers.AutoModelForImageClassification.from_pretrained(source, **_SAFELY).eval()
    processor: Any = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)

    def pixels(image: bytes) -> torch.Tensor:
        return processor(opened(image), return_tensors="pt")["pixel_values"]

    images, given = sample_images(), processor.to_dict()
    size, (height, width) = given["size"], pixels(images[0]).shape[2:]
    sides, keeps_aspect = (
        [size.get(name) or size.get("shortest_edge") for name in ("height", "width")],
        not size.get("height"),
    )
    if given.get("crop_pct") and keeps_aspect:
        keeps_aspect = sides[0] < _WARPED_FROM
        sides = [int(side / given["crop_pct"]) if keeps_aspect else side for side in sides]
    crop = Crop(_METHODS[int(given.get("resample", 2))], sides[0], sides[1], keeps_aspect)
    unit = given["rescale_factor"] if given.get("do_rescale") else 1
    mean, spread = (given["image_mean"], given["image_std"]) if given.get("do_normalize") else (0, 1)
    return Original(
        _package(source, model, crop=crop),
        FromPixels(model, np.divide(mean, unit), np.divide(spread, unit)),
        {"image": torch.zeros(2, height, width, 3, dtype=torch.uint8)},
        images,
        lambda image: model(pixel_values=pixels(image)).logits,
    )


def _package(source: str, model: Any, **feeding: Any) -> Package:
    config = model.config
    names = tuple(str(config.id2label[label]) for label in range(config.num_labels))
    task = _TASKS.get(config.problem_type) or (REGRESSION if len(names) == 1 else CLASSIFICATION)
    return Package(source=source, task=task, class_names=() if names[0] == "LABEL_0" else names, **feeding)
