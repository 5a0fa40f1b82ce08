"""How a text encoder's embedding is made, as the files of sentence-transformers say it."""

import json
from collections import OrderedDict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch

from tu_pipelines.convert.checkpoint import Checkpoint
from tu_pipelines.convert.pooling import MODES, Dense, UnitLength
from tu_transforms.errors import ModelError

_MODULES, _SETTINGS = "modules.json", "config_sentence_transformers.json"
_STEPS = {"Dense": "a dense layer", "LayerNorm": "a layer normalisation", "Normalize": "scaling to length 1"}
_ENCODER_FILES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
"""The layout of most published models, in the order in which the results are joined."""

_POOLING_KEYS = {*_SWITCHES, "pooling_mode", "include_prompt", "embedding_dimension", "word_embedding_dimension"}
_STEP_KEYS = {"in_features", "out_features", "bias", "activation_function", "use_residual", "dimension"}
_ENCODER_KEYS = {"max_seq_length", "do_lower_case", "unpad_inputs", "query_length", "document_length"}
_PLAIN_STEP = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
_PLAIN_ENCODER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What is done to a text before the encoder, and to its tokens after it."""

    modes: tuple[str, ...]
    steps: tuple[tuple[str, torch.nn.Module], ...] = ()
    """What follows the pooling, each with its name in a sentence."""
    width: int | None = None
    """How many of the embedding's first numbers are kept, if not all."""
    max_tokens: int | None = None
    lowers_case: bool = False
    prompt: str = ""
    pools_prompt: bool = True

    def __str__(self) -> str:
        parts = [" beside ".join(MODES[mode].words for mode in self.modes), *(words for words, _ in self.steps)]
        if self.width:
            parts.append(f"a cut to {self.width} numbers")
        return ", then ".join(parts)


def is_stated(checkpoint: Checkpoint) -> bool:
    """Say whether a checkpoint lists its modules. A cross-encoder may too, and is a classifier."""
    return checkpoint.has(_MODULES) and checkpoint.settings(_SETTINGS).get("model_type") != "CrossEncoder"


def stated(checkpoint: Checkpoint) -> Recipe:
    """Read the recipe, or raise ModelError if any part of it cannot be followed."""
    settings, modules = checkpoint.settings(_SETTINGS), json.loads((checkpoint.folder / _MODULES).read_bytes())
    if (kind := settings.get("model_type", "SentenceTransformer")) != "SentenceTransformer":
        raise _unmatched(checkpoint, f"it is a {kind}, and not a SentenceTransformer")
    kinds, paths = [_kind(checkpoint, module["type"]) for module in modules], [module["path"] for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or paths[0] or set(kinds[2:]) - {*_STEPS, "Dropout"}:
        known = f"a Transformer in the main folder, a Pooling, and any of {', '.join(_STEPS)} and Dropout"
        raise _unmatched(checkpoint, f"its modules are {', '.join(kinds)}, and not {known}")
    names = (f"sentence_{family}_config.json" for family in _ENCODER_FILES)
    encoder = _known(checkpoint, next(filter(checkpoint.has, names), None), _ENCODER_KEYS, _PLAIN_ENCODER)
    pooling = _known(checkpoint, _required(checkpoint, f"{paths[1]}/config.json"), _POOLING_KEYS, {})
    later = [(kind, path) for kind, path in zip(kinds[2:], paths[2:], strict=True) if kind in _STEPS]
    return Recipe(
        modes=_modes(checkpoint, pooling),
        steps=tuple((_STEPS[kind], _step(checkpoint, kind, path)) for kind, path in later),
        width=settings.get("truncate_dim"),
        max_tokens=encoder.get("max_seq_length"),
        lowers_case=bool(encoder.get("do_lower_case")),
        prompt=(settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or "",
        pools_prompt=pooling.get("include_prompt", True),
    )


def _kind(checkpoint: Checkpoint, name: str) -> str:
    """Return the name of a module's class, whose place in the library differs between versions."""
    if not name.startswith("sentence_transformers."):
        raise _unmatched(checkpoint, f"its module {name} is code of its own, which is never run")
    return name.rpartition(".")[2]


def _required(checkpoint: Checkpoint, name: str) -> str:
    if not checkpoint.has(name):
        raise ModelError(
            f"{checkpoint.source} lacks {name}. Weights in another format are never opened, since that can run any "
            "code. If you trust the model, load it with sentence-transformers, save it again, and give that folder."
        )
    return name


def _known(checkpoint: Checkpoint, name: str | None, keys: Collection[str], plain: Mapping[str, Any]) -> dict[str, Any]:
    """Return a file's settings, if each is one of `keys`, is empty, or has its `plain` value."""
    settings = checkpoint.settings(name) if name else {}
    for key, value in settings.items():
        if value and key not in keys and value != plain.get(key):
            raise _unmatched(checkpoint, f"{name} sets {key} to {json.dumps(value)[:120]}")
    return settings


def _modes(checkpoint: Checkpoint, pooling: Mapping[str, Any]) -> tuple[str, ...]:
    given = pooling.get("pooling_mode") or [mode for key, mode in _SWITCHES.items() if pooling.get(key)] or "mean"
    modes = (given,) if isinstance(given, str) else tuple(given)
    if unknown := [mode for mode in modes if mode not in MODES]:
        raise _unmatched(checkpoint, f"its pooling is {unknown[0]}, and not one of {', '.join(MODES)}")
    return modes


def _step(checkpoint: Checkpoint, kind: str, path: str) -> torch.nn.Module:
    settings = _known(checkpoint, f"{path}/config.json", _STEP_KEYS, _PLAIN_STEP)
    if kind == "Normalize":
        return UnitLength()
    _required(checkpoint, f"{path}/config.json")
    if kind == "Dense":
        linear = torch.nn.Linear(settings["in_features"], settings["out_features"], settings.get("bias", True))
        activation = _activation(checkpoint, settings.get("activation_function", "torch.nn.Tanh"))
        step = Dense(linear, activation, adds_input=settings.get("use_residual", False))
    else:
        step = torch.nn.Sequential(OrderedDict(norm=torch.nn.LayerNorm(settings["dimension"])))
    saved = safetensors.torch.load_file(checkpoint.folder / _required(checkpoint, f"{path}/model.safetensors"))
    found, wanted = ({(name, one.shape) for name, one in weights.items()} for weights in (saved, step.state_dict()))
    checkpoint.require_none({name for name, _ in found ^ wanted}, f"the weights in {path} do not fit")
    step.load_state_dict(saved)
    return step


def _activation(checkpoint: Checkpoint, name: str) -> torch.nn.Module:
    """Nothing is imported by a name from the file."""
    short = name.rpartition(".")[2]
    if not name.startswith("torch.nn.") or short not in (*torch.nn.modules.activation.__all__, "Identity"):
        raise _unmatched(checkpoint, f"its activation function {name} is not one of torch.nn")
    return getattr(torch.nn, short)()


def _unmatched(checkpoint: Checkpoint, why: str) -> ModelError:
    return ModelError(
        f"The embeddings of {checkpoint.source} cannot be matched: {why}. Put its vectors in your records, and give "
        "--vector-column in place of --model."
    )
