"""A text model of Transformers: its tokenizer, its longest input, and whether it takes one text or a pair."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import normalizers

from tu_pipelines.convert.checkpoint import Checkpoint
from tu_pipelines.convert.original import Original
from tu_pipelines.convert.pooling import Pooling
from tu_pipelines.convert.recipe import Recipe
from tu_transforms.errors import ModelError
from tu_transforms.model.package import TEXT_COLUMNS, TOKENIZER, Package

_TEXTS = [
    "Good.",
    "The parcel came three days late, and Zoë's café had closed by then!",
    "good " * 3000 + "bad " * 2000,
]
_PAIRED = ["It was bad, and\nit was NEW.", "old water " * 2000, "No."]
_UNSTATED = 10**9  # A tokenizer without a limit gives a larger number.
_USUAL_TOKENS = 512
_PAIR_LABELS = re.compile(r"entail|contradict|paraphrase|equivalent|duplicate", re.IGNORECASE)
_PAIR_NAMES = re.compile(r"rerank|cross-?encoder", re.IGNORECASE)
_PAIR_TASKS = {"mnli", "qnli", "snli", "wnli", "xnli", "rte", "mrpc", "qqp", "stsb", "sts-b"}
_PAIR_PIPELINES = {"text-ranking", "sentence-similarity", "zero-shot-classification"}
_CROSS_ENCODER_KEYS = {"sentence_transformers", "sbert_ce_default_activation_function"}


class _FromTokens(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, pooling: Pooling | None = None) -> None:
        super().__init__()
        self.model = model
        self.pooling = pooling

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any = None) -> Any:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        found = self.model(input_ids=input_ids, attention_mask=attention_mask, **types)
        return found.logits if self.pooling is None else self.pooling(found.last_hidden_state, attention_mask)


def classifier(checkpoint: Checkpoint, model: Any, names: tuple[str, ...], text_count: int | None) -> Original:
    tokenizer = _tokenizer(checkpoint)
    text_count = text_count or (2 if _takes_pairs(checkpoint, names) else None)
    package = checkpoint.package(names, max_tokens=_longest(model, tokenizer.model_max_length), texts=text_count)
    return _original(package, _FromTokens(model), tokenizer)


def encoder(checkpoint: Checkpoint, model: Any, recipe: Recipe) -> Original:
    tokenizer = _tokenizer(checkpoint)
    if recipe.lowers_case:
        backend = tokenizer.backend_tokenizer
        own = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    skipped = _prompt_length(tokenizer, recipe.prompt) if recipe.prompt and not recipe.pools_prompt else 0
    pooling = Pooling(recipe.modes, [step for _, step in recipe.steps], recipe.width, skipped)
    longest = _longest(model, recipe.max_tokens or tokenizer.model_max_length)
    package = checkpoint.encoder_package(max_tokens=longest, texts=1, prompt=recipe.prompt)
    return _original(package, _FromTokens(model, pooling), tokenizer, str(recipe))


def _original(package: Package, module: _FromTokens, tokenizer: Any, pooling: str | None = None) -> Original:
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.enable_truncation(package.max_tokens, direction=tokenizer.truncation_side)
    files = {TOKENIZER: tokenizer.backend_tokenizer.to_str()}
    records = dict(zip(TEXT_COLUMNS[: package.texts or 1], (_TEXTS, _PAIRED), strict=False))

    def tokens(*texts: Any) -> dict[str, Any]:
        found = tokenizer(*texts, truncation=True, max_length=package.max_tokens, return_tensors="pt")
        return {name: found[name] for name in ("input_ids", "attention_mask", "token_type_ids") if name in found}

    def outputs(inputs: Mapping[str, np.ndarray]) -> torch.Tensor:
        rows = zip(*records.values(), strict=True)
        return torch.cat([module(**tokens(package.prompt + text, *pair)) for text, *pair in rows])

    return Original(package, module, tokens([_TEXTS[1]] * 2), records, outputs, files, pooling)


def _prompt_length(tokenizer: Any, prompt: str) -> int:
    """Return how many tokens come before the text. A special token that closes the prompt follows the text."""
    ids = tokenizer(prompt)["input_ids"]
    return len(ids) - (ids[-1] in tokenizer.all_special_ids)


def _tokenizer(checkpoint: Checkpoint) -> Any:
    """Without its files, Transformers makes a tokenizer that knows no word."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=False)
    if not any((checkpoint.folder / name).exists() for name in (TOKENIZER, *tokenizer.vocab_files_names.values())):
        raise ModelError(f"{checkpoint.source} lacks its tokenizer. Save that there too, with save_pretrained.")
    return tokenizer


def _longest(model: Any, stated: int) -> int:
    """Return the most tokens that a model gets. RoBERTa's positions start after that of its padding."""
    positions = getattr(model.config, "max_position_embeddings", 0)
    if positions <= 0:
        return stated if stated < _UNSTATED else _USUAL_TOKENS
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return int(min(stated, positions - (0 if padding is None else padding + 1)))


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
