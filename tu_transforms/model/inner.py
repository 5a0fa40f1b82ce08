"""A look inside a deep network: the inputs of a few layers, each pooled over its positions.

By the last dense layers a network has forgotten what its input looked like, and they are all that TU sees by default.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tu_transforms.model.sites import Site
from tu_transforms.topology.jit import summing_jit

_LAYERS = 4
_NARROWEST, _WIDEST = 6, 1024


@dataclass(frozen=True)
class InnerSite:
    """A layer that is applied at many positions. `index` is its place among all layers, and `width` its channels."""

    site: Site
    index: int
    width: int


def spread(candidates: Sequence[InnerSite]) -> tuple[InnerSite, ...]:
    """Choose up to four layers, evenly spread from the first to the last. The colours of an image are too few."""
    distinct = {one.site.input: one for one in candidates if _NARROWEST <= one.width <= _WIDEST}
    found = list(distinct.values())
    places = np.linspace(0, len(found) - 1, min(_LAYERS, len(found))).round().astype(int)
    return tuple(found[place] for place in places)


def pooled(site: Site, value: np.ndarray, records: int, mask: np.ndarray | None) -> np.ndarray:
    """Return a vector of length 1 a record: a convolution's channel means and maxima, or the mean unmasked token.

    `value` is what `Runtime.to_pool` names.
    """
    if site.kind != "conv":
        x = site.activations(value, records)
        weights = mask.reshape(records, -1) != 0 if mask is not None and mask.size == x[..., 0].size else True
        found = (np.broadcast_to(weights, x.shape[:2]).astype(np.float32)[:, None] @ x)[:, 0]
    elif value.ndim == 2:
        found = value
    else:
        x = np.ascontiguousarray(site.activations(value, records))
        found = np.empty((records, 2 * x.shape[-1]), np.float32)
        _pool(x.reshape(records, -1, x.shape[-1]), found)
    return found / np.maximum(np.linalg.norm(found, axis=1, keepdims=True), np.float32(1e-30))


@summing_jit
def _pool(x: np.ndarray, out: np.ndarray) -> None:
    """NumPy is slow to reduce an axis that lies before a short one."""
    records, positions, width = x.shape
    for record in range(records):
        sums, tops = out[record, :width], out[record, width:]
        sums[:], tops[:] = 0, -np.inf
        for position in range(positions):
            values = x[record, position]
            for channel in range(width):
                sums[channel] += values[channel]
                tops[channel] = values[channel] if values[channel] > tops[channel] else tops[channel]
        for channel in range(width):
            sums[channel] /= positions
