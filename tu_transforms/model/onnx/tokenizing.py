"""Finding out what a tokenizer makes of texts, by trying it."""

import functools
import json

from tokenizers import Tokenizer

from tu_transforms.records.spec import Tokenizing

_PLAIN = "a good cafe and a bad day"
_WITH_CATEGORY = {
    "Mn": _PLAIN.replace("e", "\N{LATIN SMALL LETTER E WITH ACUTE}"),
    "Cf": _PLAIN.replace("oo", "o\N{ZERO WIDTH SPACE}\N{SOFT HYPHEN}o"),
}


def tokenizing_of(tokenizer: Tokenizer) -> Tokenizing:
    def is_removed(changed: str) -> bool:
        return bool(tokenizer.encode(changed).ids == tokenizer.encode(_PLAIN).ids)

    return Tokenizing(
        count=functools.partial(_count, tokenizer, _unknown_id(tokenizer)),
        drops_case=is_removed(_PLAIN.upper()),
        drops_spaces=is_removed(f"  {_PLAIN.replace(' ', '   ')} \n"),
        dropped_categories=frozenset(name for name, changed in _WITH_CATEGORY.items() if is_removed(changed)),
    )


def _unknown_id(tokenizer: Tokenizer) -> int | None:
    """Return None for a tokenizer of bytes, which knows every text. A unigram model tells only its stored form."""
    if hasattr(tokenizer.model, "unk_token"):
        token = tokenizer.model.unk_token
        return tokenizer.token_to_id(token) if token else None
    return json.loads(tokenizer.to_str())["model"].get("unk_id")


def _count(tokenizer: Tokenizer, unknown: int | None, text: str) -> tuple[int, int, int]:
    encoded = tokenizer.encode(text, add_special_tokens=False)
    ids = encoded.ids
    return len(ids), ids.count(unknown), len(set(encoded.word_ids))
