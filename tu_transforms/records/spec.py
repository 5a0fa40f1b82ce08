"""What a model asks of one record."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Crop:
    """How a converted model's images are brought to its size: resized by `method`, and then cut to their middle."""

    method: str
    height: int
    width: int
    keeps_aspect: bool
    """Whether the image is resized until it just covers `height` and `width`, and not to that very shape."""
    border: tuple[int, ...] = ()
    """If set, it is resized until it just fits inside them, and this colour fills the rest."""
    turns_upright: bool = False
    """Whether EXIF rotation is applied first. Transformers does so, and timm does not."""
    rounds_down: bool = False
    """Whether half a pixel of margin is rounded down, as Transformers does, and not to even, as timm does."""


@dataclass(frozen=True)
class Tokenizing:
    """What a converted model's tokenizer makes of a text, and what it removes before the model can see it."""

    count: Callable[[str], tuple[int, int, int]]
    """Gives a text's numbers of tokens, of unknown tokens and of words."""
    drops_case: bool
    drops_spaces: bool
    """Whether only the places of white space count, and not its amount."""
    dropped_categories: frozenset[str]
    """The Unicode categories that it removes, such as that of accents."""


@dataclass(frozen=True)
class InputSpec:
    """One input of a model.

    `dtype` is a NumPy type name, or "string" for text and bytes, which travel in object arrays. `shape` leaves out
    the batch axis, and holds None for an axis whose length the model leaves open.
    """

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    features: tuple["InputSpec", ...] = ()
    """For an input of serialized tf.Example, the features that the model parses out of it."""
    required: bool = True
    """For such a feature, whether the model fails without it."""
    crop: Crop | None = None
    is_image_file: bool = False
    """For text, whether the model decodes it as an image file, without undoing base64 first."""
    work: int = 1
    """How many values each of its own counts as when work is divided, since a text becomes many."""
    possible_pair: str | None = None
    """For a text, the column whose presence shows that the model should have been converted to take pairs."""
    tokenizing: Tokenizing | None = field(default=None, compare=False, repr=False)
