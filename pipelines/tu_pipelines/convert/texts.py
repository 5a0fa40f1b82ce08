"""A text model of Transformers: its tokenizer, its longest input, and whether it takes one text or a pair."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import transformers

from tu_pipelines.convert.checkpoint import Checkpoint
from tu_pipelines.convert.original import Original
from tu_transforms.errors import ModelError
from tu_transforms.model.package import TEXT_COLUMNS, TOKENIZER

_TEXTS = [
    "Good.",
    "The parcel came three days late, and Zoë's café had closed by then!",
    "good " * 3000 + "bad " * 2000,
]
_PAIRED = ["It was bad, and\nit was NEW.", "old water " * 2000, "No."]
_PAIR_LABELS = re.compile(r"entail|contradict|paraphrase|equivalent|duplicate", re.IGNORECASE)
_PAIR_NAMES = re.compile(r"rerank|cross-?encoder", re.IGNORECASE)
_PAIR_TASKS = {"mnli", "qnli", "snli", "wnli", "xnli", "rte", "mrpc", "qqp", "stsb", "sts-b"}
_PAIR_PIPELINES = {"text-ranking", "sentence-similarity", "zero-shot-classification"}
_CROSS_ENCODER_KEYS = {"sentence_transformers", "sbert_ce_default_activation_function"}


class _FromTokens(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any = None) -> Any:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **types).logits


def original(checkpoint: Checkpoint, model: Any, names: tuple[str, ...], text_count: int | None) -> Original:
    tokenizer = _tokenizer(checkpoint)
    longest = min(tokenizer.model_max_length, _positions(model))
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.enable_truncation(longest, direction=tokenizer.truncation_side)
    files = {TOKENIZER: tokenizer.backend_tokenizer.to_str()}
    text_count = text_count or (2 if _takes_pairs(checkpoint, names) else None)
    records = dict(zip(TEXT_COLUMNS[: text_count or 1], (_TEXTS, _PAIRED), strict=False))
    module = _FromTokens(model)

    def tokens(*texts: Any) -> dict[str, Any]:
        found = tokenizer(*texts, truncation=True, max_length=longest, return_tensors="pt")
        return {name: found[name] for name in ("input_ids", "attention_mask", "token_type_ids") if name in found}

    def logits(inputs: Mapping[str, np.ndarray]) -> torch.Tensor:
        return torch.cat([module(**tokens(*texts)) for texts in zip(*records.values(), strict=True)])

    package = checkpoint.package(names, max_tokens=longest, texts=text_count)
    return Original(package, module, tokens([_TEXTS[1]] * 2), records, logits, files)


def _tokenizer(checkpoint: Checkpoint) -> Any:
    """Without its files, Transformers makes a tokenizer that knows no word."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
    if not any((checkpoint.folder / name).exists() for name in (TOKENIZER, *tokenizer.vocab_files_names.values())):
        raise ModelError(f"{checkpoint.source} lacks its tokenizer. Save that there too, with save_pretrained.")
    return tokenizer


def _positions(model: Any) -> int:
    """Return the most tokens that a model can take. RoBERTa's positions start after that of its padding."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return int(getattr(model.config, "max_position_embeddings", 512)) - (0 if padding is None else padding + 1)


def _takes_pairs(checkpoint: Checkpoint, names: tuple[str, ...]) -> bool:
    """No setting says so, but its classes, its task, its card or its name on the hub may."""
    config = checkpoint.settings()
    return bool(
        any(map(_PAIR_LABELS.search, names))
        or config.keys() & _CROSS_ENCODER_KEYS
        or str(config.get("finetuning_task")).lower() in _PAIR_TASKS
        or checkpoint.card().get("pipeline_tag") in _PAIR_PIPELINES
        or (checkpoint.commit and _PAIR_NAMES.search(checkpoint.source))
    )
