"""The few words that set a group of texts apart. Nothing else of a text is ever quoted."""

import collections
import string
from collections.abc import Iterable, Sequence

from scipy import special

_READ = 400
_KEPT = 32
_LENGTHS = range(2, 21)
_MARKS = string.punctuation + "¡¿«»„“”…"
_MOST = 5
_LEAST_TEXTS, _LEAST_SHARE = 3, 0.2
_LEVEL = 1e-3


def of_texts(*texts: str | bytes | None) -> str:
    """Return the first words of a record's texts in alphabetical order. A number, an address or a key is no word."""
    starts = (text[:_READ] for text in texts if text)
    joined = " ".join(start.decode(errors="replace") if isinstance(start, bytes) else start for start in starts)
    words = dict.fromkeys(piece.strip(_MARKS) for piece in joined.lower().split())
    return " ".join(sorted([word for word in words if word.isalpha() and len(word) in _LENGTHS][:_KEPT]))


def apart(members: Iterable[str], others: Sequence[str]) -> list[str]:
    """Return the words that several different members have, and that the others seldom have. All are `of_texts`."""
    texts = set(members)
    own = collections.Counter(word for text in texts for word in text.split())
    usual = collections.Counter(word for text in others for word in text.split())
    chances = {
        word: special.betainc(count, len(texts) - count + 1, (usual[word] + 1) / (len(others) + 2))
        for word, count in own.items()
        if count >= max(_LEAST_TEXTS, _LEAST_SHARE * len(texts))
    }
    return sorted((word for word in chances if chances[word] <= _LEVEL), key=lambda word: (chances[word], word))[:_MOST]
