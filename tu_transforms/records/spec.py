"""What a model asks of one record."""

from dataclasses import dataclass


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
