"""Classifiers and encoders of Transformers, for texts and for images."""

import re
from operator import attrgetter
from typing import Any

import torch
import transformers
from PIL import Image
from transformers.image_utils import load_image

from tu_pipelines.convert import images, recipe, texts
from tu_pipelines.convert.checkpoint import Checkpoint
from tu_pipelines.convert.original import Original
from tu_transforms.errors import ModelError
from tu_transforms.records.spec import Crop

_METHODS = {0: "nearest", 1: "lanczos", 2: "bilinear-antialias", 3: "bicubic", 4: "box"}
_WARPED_FROM = 384  # From this size on, ConvNeXt's processor, which ResNets share, does not crop.
_SETTINGS = ("config.json", "tokenizer_config.json", "preprocessor_config.json")
_LEFT_OVER = re.compile(r"\w+\.pooler\.dense\.(weight|bias)|.*\.(position_ids|masked_bias|attn\.bias)")
"""What earlier versions of the stock classes saved, and never learnt or used."""

_HEADLESS = re.compile(r"\w+(Model|ForMaskedLM|ForCausalLM|ForPreTraining|ForMaskedImageModeling)")
_BESIDE_ENCODER = re.compile(
    r"(pooler|cls|lm_head|head|decoder|embed_out|sop_classifier|vocab_\w+|generator_\w+|\w*predictions)\..*"
)
"""The weights of a pooler and of the heads for pre-training, which an encoder can do without."""

_T5 = ("t5", "mt5", "umt5")


def load(checkpoint: Checkpoint, text_count: int | None) -> Original:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kinds = checkpoint.settings().get("architectures") or []
    _require_stock_code(checkpoint, kinds)
    if recipe.is_stated(checkpoint):
        stated = recipe.stated(checkpoint)
        return texts.encoder(checkpoint, _encoder(checkpoint)[0], stated)
    if any("ForSequenceClassification" in kind for kind in kinds):
        model, _ = _trained(checkpoint, transformers.AutoModelForSequenceClassification)
        return texts.classifier(checkpoint, model, _class_names(model), text_count)
    if any("ForImageClassification" in kind for kind in kinds):
        model, _ = _trained(checkpoint, transformers.AutoModelForImageClassification)
        prepare, crop = _preparation(checkpoint)
        return images.original(checkpoint.package(_class_names(model), crop=crop), model, prepare, attrgetter("logits"))
    if any(map(_HEADLESS.fullmatch, kinds)):
        return _headless(checkpoint, kinds)
    raise ModelError(
        f"{checkpoint.source} is a model {' '.join(kinds) or 'of no stated kind'}. "
        "Give one that is fine-tuned to classify texts or images, or an encoder without a head."
    )


def _headless(checkpoint: Checkpoint, kinds: list[str]) -> Original:
    """A text encoder's pooler serves its pre-training, so its tokens are pooled as sentence-transformers pools them."""
    model, has_pooler = _encoder(checkpoint)
    if model.main_input_name == "input_ids":
        is_causal = kinds[0].endswith("ForCausalLM") and getattr(model.config, "is_causal", True)
        return texts.encoder(checkpoint, model, recipe.Recipe(modes=("lasttoken" if is_causal else "mean",)))
    prepare, crop = _preparation(checkpoint)
    package, found = checkpoint.encoder_package(crop=crop), model(prepare(Image.new("RGB", (256, 256)))[None])
    if has_pooler and found.get("pooler_output") is not None:
        return images.original(package, model, prepare, _own_pooling, "the model's own pooler_output")
    return images.original(package, model, prepare, _mean_position, "the mean over the positions of its last layer")


def _own_pooling(found: Any) -> torch.Tensor:
    return found.pooler_output.flatten(1)


def _mean_position(found: Any) -> torch.Tensor:
    """A map of features has its channels first, and a row of tokens has them last."""
    last = found.last_hidden_state
    return last.mean(dim=(2, 3) if last.ndim == 4 else 1)


def _encoder(checkpoint: Checkpoint) -> tuple[Any, bool]:
    """Return the model without its head, and whether any pooler of its class has its weights."""
    config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
    kind = transformers.AutoModelForTextEncoding if config.model_type in _T5 else transformers.AutoModel
    has_parts = config.is_encoder_decoder or {"text_config", "vision_config"} & config.sub_configs.keys()
    if config.model_type in _T5 or not has_parts:
        model, lacking = _trained(checkpoint, kind, _BESIDE_ENCODER)
        if model.main_input_name in ("input_ids", "pixel_values"):
            model.config.use_cache = False
            return model, not lacking
    raise ModelError(
        f"{checkpoint.source} is a {config.model_type} model, which is not one encoder of texts or of images. "
        "Put its vectors in your records, and give --vector-column in place of --model."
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


def _trained(checkpoint: Checkpoint, kind: Any, spare: re.Pattern[str] | None = None) -> tuple[Any, set[str]]:
    """Return the model and the weights that it lacks. Only `spare` weights may be lacking or left out."""
    model, found = kind.from_pretrained(
        checkpoint.folder,
        use_safetensors=True,
        trust_remote_code=False,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,  # They are refused below, by name.
        output_loading_info=True,
    )
    name = type(model).__name__
    lacking, extra = set(found["missing_keys"]), set(found["unexpected_keys"])
    spared = set(filter(spare.fullmatch, lacking | extra)) if spare else set()
    checkpoint.require_none(lacking - spared, f"weights of a {name} are missing, and would be random")
    checkpoint.require_none([key for key, *_ in found["mismatched_keys"]], f"weights have other shapes in a {name}")
    unused = [key for key in extra - spared if not _LEFT_OVER.fullmatch(key)]
    checkpoint.require_none(unused, f"it has weights that a {name} would leave out")
    return model.eval(), lacking


def _preparation(checkpoint: Checkpoint) -> tuple[images.Prepare, Crop]:
    """Return the library's way to prepare an image, and the crop that repeats it."""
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
    return prepare, Crop(method, height, width, keeps_aspect, turns_upright=True, rounds_down=True)


def _class_names(model: Any) -> tuple[str, ...]:
    return tuple(str(model.config.id2label[label]) for label in range(model.config.num_labels))
