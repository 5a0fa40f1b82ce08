"""What the move of a property of texts or of images means, and which of several moves is the cause of the others."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tu_transforms.drift.cells import ABOVE, BELOW, CELLS, INSIDE, MISSING, Column
from tu_transforms.drift.shares import cohens_h
from tu_transforms.records.text_properties import NONE, OF_TEXTS, OTHER

LOW, HIGH, FAR_ABOVE, ABSENT, LUMP, ANY = "low", "high", "far above", "absent", "lump", "any"
SIDE_EFFECT = 0.5
"""A move under this part of the strongest is no cause."""

_LUMP_TIMES = 2  # The share of the third commonest remainder. A space at the cut can make the second common too.
_OWN_FAULTS = ("markup", "encoding", "script", "cut-off")  # No other fault brings these about.
_OUT_OF_BALANCE = "have red and blue swapped (BGR) or out of balance"

_CAUSES = {
    ("seen length", ABSENT): "are empty",
    ("markup", "HTML"): "contain HTML markup",
    ("markup", "JSON"): "are wrapped in JSON markup",
    ("encoding", "garbled"): "have garbled characters, as when they are read in the wrong encoding",
    ("encoding", "URL"): "are URL-encoded",
    ("encoding", "escaped"): "contain escape sequences that were not decoded",
    ("markup", "Markdown"): "contain Markdown markup",
    ("script", OTHER): "are in an unusual script",
    ("script", ANY): "are in {} script",
    ("cut-off", LUMP): "have one and the same length, as when they are cut off or copied",
    ("word length", FAR_ABOVE): "have words that run together, as when spaces are lost",
    ("unknown tokens", HIGH): "have characters or words that the tokenizer does not know",
    ("case", ANY): "are in {} case",
    ("padding", "padded"): "are padded with white space",
    ("noise", ABSENT): "are blank",
    ("borders", HIGH): "have plain borders or bands, as when they are padded",
    ("saturation", LOW): "are greyscale, or have lost colour",
    ("noise", HIGH): "are noisy",
    ("clipping", HIGH): "are overexposed",
    ("sharpness", LOW): "are blurred",
    ("colour balance", LOW): _OUT_OF_BALANCE,
    ("colour balance", HIGH): _OUT_OF_BALANCE,
    ("tint", HIGH): "have a green cast",
    ("tint", LOW): "have a purple cast",
    ("brightness", LOW): "are darker than usual",
    ("contrast", LOW): "have lost contrast",
    ("brightness", HIGH): "are brighter than usual",
    ("contrast", HIGH): "have more contrast than usual",
    ("saturation", HIGH): "have stronger colours than usual",
    ("sharpness", HIGH): "are sharper than usual",
}
"""A fault moves the properties below its own too, and seldom those above. So the first that has moved is the cause."""

_VAGUE = {
    ("seen length", LOW): "are shorter than usual",
    ("seen length", HIGH): "are longer than usual",
    ("tokens per word", HIGH): "have rarer words than usual, as in another language or with misspellings",
    ("tokens per word", LOW): "have commoner words than usual",
    ("word length", LOW): "have shorter words than usual",
    ("word length", HIGH): "have longer words than usual",
    ("script", NONE): "have no letters",
    ("markup", NONE): "lack their usual markup",
    ("noise", LOW): "are smoother than usual",
    ("borders", LOW): "lack their usual plain borders",
}
"""Nearly any change of content moves these, so they are named only where nothing else is."""


class Move(NamedTuple):
    """The clearest change of a property: which `way` it went, and the shares of the records that lie there."""

    trait: str
    way: str
    cells: Sequence[int]
    share: float
    usual_share: float

    @classmethod
    def of(cls, column: Column, found: np.ndarray, usual: np.ndarray) -> "Move":
        ways = [(ABSENT, range(MISSING, MISSING + 1)), *_ways(column, found)]
        shares, usual_shares = (np.array([one[cells].sum() for _, cells in ways]) for one in (found, usual))
        best = int((cohens_h(shares, usual_shares) * np.abs(shares - usual_shares)).argmax())
        return cls(column.trait, *ways[best], float(shares[best]), float(usual_shares[best]))

    @property
    def strength(self) -> float:
        """The size of the move, in standard deviations of one record."""
        return float(cohens_h(self.share, self.usual_share))

    @property
    def reach(self) -> float:
        """The least share of the records that it has changed."""
        return self.share - self.usual_share

    @property
    def is_of_texts(self) -> bool:
        return self.trait in OF_TEXTS

    @property
    def is_vague(self) -> bool:
        """Whether it says only that the records differ, and points to no fault."""
        return self.key not in _CAUSES

    def may_follow(self, cause: "Move", *, is_sudden: bool) -> bool:
        """Say whether it may be a side effect of a cause that has been there for a while."""
        if self.is_vague or self.trait in _OWN_FAULTS:
            return self.is_vague
        return not is_sudden or self.strength < SIDE_EFFECT * cause.strength

    @property
    def words(self) -> str:
        """What the records do, as in "are blurred"."""
        return (_CAUSES | _VAGUE).get(self.key, "differ from the usual ones").format(self.way)

    @property
    def key(self) -> tuple[str, str]:
        """Its entry among the wordings."""
        broader = {FAR_ABOVE: HIGH, ABSENT: ABSENT}.get(self.way, ANY)
        own = self.trait, self.way
        return own if own in _CAUSES or own in _VAGUE else (self.trait, broader)


def by_cause(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Put the properties among some moved columns in the order of their blame. Other columns keep their places."""
    own = [row for row in rows if "move" in row]
    strongest = max((row["move"].strength for row in own if not row["move"].is_vague), default=0)

    # Noise makes no image less sharp, but blur fills a plain background.
    is_blurred = any(row["move"].key == ("sharpness", LOW) for row in own)

    def rank(row: dict[str, Any]) -> tuple[int, float]:
        move = row["move"]
        if move.is_vague or move.strength < SIDE_EFFECT * strongest or (is_blurred and move.key == ("noise", HIGH)):
            return len(_CAUSES) + move.is_vague + (move.key not in _CAUSES | _VAGUE), -move.strength
        return list(_CAUSES).index(move.key), -move.strength

    ranked = iter(sorted(own, key=rank))
    return [next(ranked) if "move" in row else row for row in rows]


def _ways(column: Column, found: np.ndarray) -> list[tuple[str, range]]:
    """Return the ways that a property can go, each with its cells."""
    if column.is_cyclic:
        cell = INSIDE[int(found[INSIDE].argmax())]
        is_lump = found[cell] >= _LUMP_TIMES * np.sort(found[INSIDE])[-3]
        return [(LUMP if is_lump else HIGH, range(cell, cell + 1))]
    if column.categories:
        return [(name, range(cell, cell + 1)) for name, cell in zip(column.categories, INSIDE, strict=False)]
    cuts = range(INSIDE.start, ABOVE.start + 1)
    is_far = found[ABOVE[1:]].sum() > found[ABOVE[0]]
    high = [(FAR_ABOVE if is_far and cut >= INSIDE[-2] else HIGH, range(cut, CELLS)) for cut in reversed(cuts)]
    return high + [(LOW, range(BELOW.start, cut)) for cut in cuts]
