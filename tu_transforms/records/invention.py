"""Made-up records that look enough like real ones for a function to take them, and that give none of them away."""

import collections
import datetime
import decimal
import math
import random
import re
import string
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

SHARED = 5
"""A value that so many records have belongs to none of them."""

_MOST_ITEMS = 1024
_LONGEST_TEXT = 200
_COMMON_WORD = 0.05
_WORD = re.compile(r"[^\W\d_]{2,}")
_TIMES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}
_TAG = "$made_up"


class Inventor:
    """Makes values that JSON can hold, each field by itself. `revived` gives them their types.

    `named` has the texts that may be used as they are, and `prose` the fields whose common words may, both by path.
    """

    def __init__(self, count: int, named: Mapping[str, Sequence[str]], prose: Collection[str]) -> None:
        self._count, self._named, self._prose = count, named, prose
        self._random = random.Random(0)

    def like(self, values: Sequence[Any], path: str = "") -> list[Any]:
        """Return values of the kinds that those have. The last is a gap, if any of them is."""
        by_kind = collections.defaultdict(list)
        for value in values:
            plain = value.item() if isinstance(value, np.generic) else value
            is_gap = plain is None or (isinstance(plain, float) and math.isnan(plain))
            by_kind[None if is_gap else type(plain)].append(plain)
        gaps = by_kind.pop(None, [])
        if not by_kind:
            return (gaps or [None])[:1] * self._count
        made = self._of_one_kind(max(by_kind.values(), key=len), path)
        return made[:-1] + gaps[:1] if gaps else made

    def _of_one_kind(self, values: list[Any], path: str) -> list[Any]:
        first, places = values[0], range(self._count)
        if isinstance(first, Mapping):
            names = dict.fromkeys(name for value in values for name in value if isinstance(name, str))
            shared = [name for name in names if sum(name in value for value in values) >= min(SHARED, len(values))]
            prefix = f"{path}." if path else ""
            fields = {name: self.like([value.get(name) for value in values], prefix + name) for name in shared}
            return [{name: made[place] for name, made in fields.items()} for place in places]
        if isinstance(first, list | tuple | np.ndarray):
            return self._lists(values, path)
        if isinstance(first, int | float):
            return self._numbers(values)
        if isinstance(first, decimal.Decimal):
            return [{_TAG: "decimal", "value": repr(number)} for number in self._numbers(list(map(float, values)))]
        if isinstance(first, str):
            return self._texts(values, path)
        if isinstance(first, bytes):
            texts = self._texts([value[:_LONGEST_TEXT].decode(errors="replace") for value in values], path)
            return [{_TAG: "bytes", "value": text} for text in texts]
        if isinstance(first, datetime.date | datetime.time):
            return [self._time(first) for _ in places]
        return [None] * self._count

    def _numbers(self, values: list[Any]) -> list[Any]:
        """Keep to the numbers that many records share, which may be codes, and else go between two real ones."""
        counts = collections.Counter(values)
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        made = []
        for _ in range(self._count):
            one, other = self._random.choices(finite, k=2)
            if counts[one] >= SHARED or isinstance(one, bool):
                made.append(one)
            else:
                between = one + self._random.uniform(0.2, 0.8) * (other - one or 1)
                made.append(round(between) if isinstance(one, int) else between)
        return made

    def _lists(self, values: list[Any], path: str) -> list[Any]:
        first = values[0]
        size = size_of(first)
        if isinstance(first, np.ndarray) or size > _MOST_ITEMS:
            return self._noise(first)
        if all(len(value) == len(first) for value in values):
            items = [self.like([value[place] for value in values], f"{path}[]") for place in range(len(first))]
            return [[made[place] for made in items] for place in range(self._count)]
        pooled = [item for value in values for item in value][:_MOST_ITEMS]
        lengths = [min(len(value), _MOST_ITEMS) for value in self._random.choices(values, k=self._count)]
        made = self.like(pooled, f"{path}[]")
        return [self._random.choices(made, k=length) for length in lengths]

    def _noise(self, like: Any) -> list[Any]:
        """Describe random numbers, which would be too many to store."""
        try:
            array = np.asarray(like)
            top = 2.0 ** math.ceil(math.log2(float(np.nanmax(np.abs(array))) or 1))
        except (ValueError, TypeError, OverflowError):
            return [None] * self._count
        kind = "array" if isinstance(like, np.ndarray) else "list"
        noise = {"shape": array.shape, "dtype": array.dtype.name, "range": [-top * bool((array < 0).any()), top]}
        return [{_TAG: kind, "seed": seed, **noise} for seed in range(self._count)]

    def _texts(self, values: list[str], path: str) -> list[str]:
        if named := self._named.get(path):
            return [named[place % len(named)] for place in range(self._count)]
        sentences = {text[:_LONGEST_TEXT] for text in values if text.count(" ") > 1 and path in self._prose}
        counts = collections.Counter(word for text in sentences for word in set(_WORD.findall(text)))
        words = sorted(word for word, count in counts.items() if count >= max(SHARED, _COMMON_WORD * len(sentences)))
        if words:
            return [" ".join(self._random.choices(words, k=self._random.randint(3, 20))) for _ in range(self._count)]
        return [self._scrambled(text[:_LONGEST_TEXT]) for text in self._random.choices(values, k=self._count)]

    def _scrambled(self, text: str) -> str:
        """Keep only the form. Digits become 1 and 2 in a way that leaves a date or a time valid."""

        def digits(found: re.Match[str]) -> str:
            return {4: "2011", 2: self._random.choice(["11", "12"])}.get(len(found[0]), "1" * len(found[0]))

        def letter(found: re.Match[str]) -> str:
            return self._random.choice(string.ascii_uppercase if found[0].isupper() else string.ascii_lowercase)

        return re.sub(r"(?!(?<=\d)(T\d|Z$))[^\W\d_]", letter, re.sub(r"\d+", digits, text))

    def _time(self, like: datetime.date | datetime.time) -> dict[str, str]:
        zone = datetime.UTC if getattr(like, "tzinfo", None) else None
        moment = datetime.datetime.fromtimestamp(self._random.randrange(1_500_000_000, 1_700_000_000), datetime.UTC)
        moment = moment.replace(tzinfo=zone)
        kind = next(name for name, own in _TIMES.items() if isinstance(like, own))
        made: Any = {"datetime": moment, "date": moment.date(), "time": moment.timetz()}[kind]
        return {_TAG: kind, "value": made.isoformat()}


def size_of(value: Any) -> int:
    """Return how many single values a record, or a part of one, holds."""
    if isinstance(value, Mapping | list | tuple):
        return sum(map(size_of, value.values() if isinstance(value, Mapping) else value))
    return value.size if isinstance(value, np.ndarray) else 1


def revived(stored: dict[str, Any]) -> Any:
    """Return the value that an object of JSON stands for."""
    kind = stored.get(_TAG)
    if kind in ("array", "list"):
        generator = np.random.RandomState(stored["seed"])  # Its numbers are the same in every release of NumPy.
        low, high = stored["range"]
        array = generator.uniform(low, high, stored["shape"]).astype(stored["dtype"])
        return array if kind == "array" else array.tolist()
    if kind in _TIMES:
        return _TIMES[kind].fromisoformat(stored["value"])
    if kind == "decimal":
        return decimal.Decimal(stored["value"])
    return stored["value"].encode(errors="replace") if kind == "bytes" else stored
