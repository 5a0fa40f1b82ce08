"""What is watched of free text. Each property shows a fault that pipelines have, and none holds a word of the text."""

import collections
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np

from tu_transforms.records.spec import Tokenizing

SEEN_LENGTH, CUT_OFF = "seen length", "cut-off"
NONE, OTHER = "none", "another"
_READ = 2000  # Characters. Only the lengths take in more.
_LEAST_LETTERS = 8
_NOTABLE_SCRIPT = 0.3  # Of a text's letters.

_MARKUP = {
    "HTML": re.compile(r"</?[A-Za-z][\w:-]*(\s[^<>]*)?/?>|&([A-Za-z]{2,6}|#\d+|#[xX][\dA-Fa-f]+);"),
    "JSON": re.compile(r"""\A\s*(\[\s*)?{\s*["'][^"']*["']\s*:|\A\s*\[\s*["']"""),
    "Markdown": re.compile(r"\*\*[^*\s][^*]*\*\*|]\(https?:|```|^#{1,6} \w", re.MULTILINE),
}
_ENCODINGS = {
    # UTF-8 that was read as Latin-1 or Windows-1252, bytes that are no UTF-8, and UTF-16.
    "garbled": re.compile("[\xc2\xc3\xd0\xd1][\x80-\xbf]|\xe2[\u20ac\x80]|\xf0[\u0178\x9f]|[\ufffd\0]"),
    "URL": re.compile(r"(\A|\s)(?!https?:|www\.)[^\s%]*%[2-9A-F][\dA-F]"),
    "escaped": re.compile(r"""\\(u[\dA-Fa-f]{4}|x[\dA-Fa-f]{2}|[nt])|\Ab["']"""),
}
_PADDING = re.compile(r"\A\s|\s\s\Z|\s{3}")
_SCRIPTS = ("Latin", "Cyrillic", "Greek", "Arabic", "Hebrew", "Devanagari", "Bengali", "Tamil", "Thai", "Hangul")
_SCRIPT_OF_WORD = {name.upper(): name for name in _SCRIPTS} | {"CJK": "Chinese", "HIRAGANA": "Kana", "KATAKANA": "Kana"}

KINDS = {
    "markup": [NONE, *_MARKUP],
    "encoding": [NONE, *_ENCODINGS],
    "script": [NONE, *dict.fromkeys(_SCRIPT_OF_WORD.values()), OTHER],
    "case": ["mixed", "upper", "lower"],
    "padding": [NONE, "padded"],
}
"""The values of each property that is no number."""
_OF_TOKENS = ("unknown tokens", "tokens per word")
OF_TEXTS = (SEEN_LENGTH, CUT_OFF, *KINDS, "word length", *_OF_TOKENS)


def watched(tokenizing: Tokenizing | None) -> list[str]:
    """Return the properties that a model can see. Without its tokenizer, that may be any but those of tokens."""
    if tokenizing is None:
        return [name for name in OF_TEXTS if name not in _OF_TOKENS]
    unseen = {"case": tokenizing.drops_case, "padding": tokenizing.drops_spaces}
    return [name for name in OF_TEXTS if not unseen.get(name)]


def properties(items: Iterable[str | bytes | None], tokenizing: Tokenizing | None) -> dict[str, np.ndarray]:
    """Return each watched property of some texts: float32, or objects for the `KINDS`. An empty text has no numbers."""
    whole = [item.decode(errors="replace") if isinstance(item, bytes) else item or "" for item in items]
    visible = [_visible(text, tokenizing) for text in whole]
    seen = [" ".join(text.split()) for text in visible] if tokenizing and tokenizing.drops_spaces else visible
    starts = [text[:_READ] for text in seen]
    raw_starts = [text.lstrip()[:_READ] for text in whole]
    numbers = {
        SEEN_LENGTH: [len(text.encode(errors="replace")) or math.nan for text in seen],
        CUT_OFF: [_unpadded_length(text) or math.nan for text in whole],
        "word length": [_word_length(text) for text in starts],
    }
    if tokenizing:
        shares = np.reshape([_of_tokens(text, tokenizing) for text in starts], (-1, len(_OF_TOKENS)))
        numbers |= dict(zip(_OF_TOKENS, shares.T.tolist(), strict=True))
    readers: dict[str, tuple[Callable[[str], str], list[str]]] = {
        "markup": (functools.partial(_first_match, _MARKUP), starts),
        "encoding": (functools.partial(_first_match, _ENCODINGS), raw_starts),
        "script": (_script, starts),
        "case": (_case, starts),
        "padding": (_padding, whole),
    }
    wanted = watched(tokenizing)
    kinds = {name: np.array(list(map(*reader)), object) for name, reader in readers.items() if name in wanted}
    return kinds | {name: np.array(values, np.float32) for name, values in numbers.items()}


def _visible(text: str, tokenizing: Tokenizing | None) -> str:
    """Return a text without the accents and the invisible characters that the tokenizer removes."""
    if text.isascii() or tokenizing is None or not tokenizing.dropped_categories:
        return text
    if "Mn" in tokenizing.dropped_categories:
        text = unicodedata.normalize("NFD", text)
    dropped = [ord(one) for one in set(text) if unicodedata.category(one) in tokenizing.dropped_categories]
    return text.translate(dict.fromkeys(dropped))


def _unpadded_length(text: str) -> int:
    """Padding to a fixed width is no cap, but a cut may well fall just after a space."""
    stripped = len(text.strip())
    return len(text) if stripped and len(text) - stripped <= 1 else stripped


def _word_length(text: str) -> float:
    words = text.split()
    return sum(map(len, words)) / len(words) if words else math.nan


def _of_tokens(text: str, tokenizing: Tokenizing) -> tuple[float, float]:
    tokens, unknown, words = tokenizing.count(text.encode(errors="replace").decode())
    return (unknown / tokens, tokens / words) if tokens else (math.nan, math.nan)


def _first_match(patterns: dict[str, re.Pattern[str]], text: str) -> str:
    return next((name for name, pattern in patterns.items() if pattern.search(text)), NONE)


def _script(text: str) -> str:
    """Return the script of a text's letters. Latin gives way to another, since it is mixed into texts of all."""
    if text.isascii():
        return "Latin" if text.lower() != text.upper() else NONE
    counts = collections.Counter(map(_script_of_letter, filter(str.isalpha, text)))
    others = [(count, name) for name, count in counts.items() if name != "Latin"]
    if others and max(others)[0] >= _NOTABLE_SCRIPT * counts.total():
        return max(others)[1]
    return "Latin" if counts else NONE


@functools.lru_cache(maxsize=10_000)
def _script_of_letter(letter: str) -> str:
    return _SCRIPT_OF_WORD.get(unicodedata.name(letter, "").partition(" ")[0], OTHER)


def _case(text: str) -> str:
    if len(text) < _LEAST_LETTERS:
        return "mixed"
    return "upper" if text.isupper() else "lower" if text.islower() else "mixed"


def _padding(text: str) -> str:
    return "padded" if _PADDING.search(text) else NONE
