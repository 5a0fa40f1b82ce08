"""Numbers, booleans and lists that a format without types has written as text."""

import ast
import contextlib
import json
import re
from typing import Any

import numpy as np

from tu_transforms.records.limits import check_values

GAPS = ["", "na", "n/a", "#n/a", "null", "none", "\\n"]
LETTERS = {"t": True, "f": False}
"""PostgreSQL's booleans. They count only where a number is wanted, since `f` may as well be a category."""
_WORDS = {"true": True, "false": False}
_BRACKETS = str.maketrans("{}()", "[][]")
_ITEM = re.compile(r"[^\s,\[\]]+")
_BARE_SPACE = re.compile(r"(?<=[^\s,\[])\s+(?=[^\s,\]])")
_QUOTED = r"""b?(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_QUOTED_LIST = re.compile(rf"[\[(](?:\s*+(?:np\.str_\({_QUOTED}\)|{_QUOTED}),?)++\s*[\])]")


def is_gap(value: Any) -> bool:
    """Say whether a cell stands for a missing number."""
    return value is None or (isinstance(value, str) and value.strip().lower() in GAPS)


def numbers(value: Any) -> np.ndarray | None:
    """Return one cell as a numeric array, reading numbers and lists out of text, or None if it is not numeric."""
    try:
        array = np.asarray(parsed(value) if isinstance(value, str) else value)
        if array.dtype.kind in "OU" and value is not None:
            array = array.astype(np.float64)  # A null among numbers becomes NaN.
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    return array if array.dtype.kind in "biuf" else None


def parsed(text: str) -> Any:
    """Return the number, boolean or list that a text spells, or raise ValueError or RecursionError."""
    text = text.strip()
    if not text.startswith(("[", "{")) and not (text.startswith("(") and "," in text):
        return _scalar(text)
    check_values(text.encode(errors="replace"))
    if (items := quoted_list(text)) is not None:
        return items
    if text.startswith("[") and not re.search(r"[TFNn]|[^,] |\d\.(?!\d)", text):
        return json.loads(text)
    # NumPy separates with spaces, PostgreSQL has braces, and Python has tuples and its own words.
    text = re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text).translate(_BRACKETS)
    if "," not in text:
        check_values((text := _BARE_SPACE.sub(",", text)).encode(errors="replace"))
    return json.loads(_ITEM.sub(lambda item: json.dumps(None if is_gap(item[0]) else _scalar(item[0])), text))


def quoted_list(text: str) -> list[Any] | None:
    """Return the texts in a list as JSON, Python or NumPy writes it, or None if that is not what the text is."""
    with contextlib.suppress(ValueError, SyntaxError, RecursionError):
        check_values(text.encode(errors="replace"))
        with contextlib.suppress(ValueError):
            if text.startswith('["'):
                return list(json.loads(text))
        if _QUOTED_LIST.fullmatch(text) and (text.startswith("[") or "," in text):
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, text)]
    return None


def may_be_list(text: str) -> bool:
    """Say whether a text is like a list without quotes, as Spark and PostgreSQL write one, or like a damaged list."""
    is_enclosed = text[:1] + text[-1:] in ("[]", "{}")
    return is_enclosed and (text.startswith("['") or ("," in text and '":' not in text))


def _scalar(text: str) -> float:
    if "_" in text:  # Python would read 1_0 as ten.
        raise ValueError(text)
    if (truth := _WORDS.get(text.lower(), LETTERS.get(text))) is not None:
        return truth
    return int(text) if text.lstrip("+-").isdigit() else float(text)
