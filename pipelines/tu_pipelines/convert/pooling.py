"""From the vectors of a text's tokens to its one embedding."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch


class Mode(NamedTuple):
    """A way to pool, and its name in a sentence.

    `pool` takes the tokens (records, tokens, width) and their places (records, tokens, 1). These count from 1, and
    are 0 for a token that is left out.
    """

    words: str
    pool: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def _at(tokens: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return tokens.gather(1, index[:, None].expand(-1, 1, tokens.shape[2]))[:, 0]


def _first(tokens: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    return _at(tokens, places.sign().argmax(dim=1))


def _last(tokens: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    return _at(tokens * places.sign(), places.argmax(dim=1))


def _largest(tokens: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    return torch.where(places > 0, tokens, -torch.inf).amax(dim=1)


def _weighted_mean(tokens: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return (tokens * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)


def _mean(tokens: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    return _weighted_mean(tokens, places.sign())


def _scaled_sum(tokens: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    return _mean(tokens, places) * places.sign().sum(dim=1).sqrt()


MODES = {
    "cls": Mode("the first token", _first),
    "max": Mode("the maximum over the tokens", _largest),
    "mean": Mode("the mean over the tokens", _mean),
    "mean_sqrt_len_tokens": Mode("the sum of the tokens over the root of their number", _scaled_sum),
    "weightedmean": Mode("the mean over the tokens weighted by their places", _weighted_mean),
    "lasttoken": Mode("the last token", _last),
}
"""By their names in sentence-transformers."""


class Pooling(torch.nn.Module):
    """Joins the result of each mode, applies the `steps` and keeps `width` numbers. It omits the `skipped` tokens."""

    def __init__(self, modes: Sequence[str], steps: Sequence[torch.nn.Module], width: int | None, skipped: int) -> None:
        super().__init__()
        self.steps = torch.nn.Sequential(*steps)
        self._modes = modes
        self._width = width
        self._skipped = skipped

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        places = mask.cumsum(dim=1) * mask
        places = (places * (places > self._skipped))[:, :, None].float()
        pooled = torch.cat([MODES[mode].pool(tokens, places) for mode in self._modes], dim=1)
        return self.steps(pooled)[:, : self._width]


class Dense(torch.nn.Module):
    """A dense layer, whose parts are named as in the files of sentence-transformers."""

    def __init__(self, linear: torch.nn.Linear, activation: torch.nn.Module, *, adds_input: bool) -> None:
        super().__init__()
        self.linear = linear
        self.activation_function = activation
        self.residual: torch.nn.Module | None = torch.nn.Identity() if adds_input else None
        if adds_input and linear.in_features != linear.out_features:
            self.residual = torch.nn.Linear(linear.in_features, linear.out_features, bias=False)

    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        found = self.activation_function(self.linear(vectors))
        return found if self.residual is None else found + self.residual(vectors)


class UnitLength(torch.nn.Module):
    def forward(self, vectors: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(vectors, dim=1)
