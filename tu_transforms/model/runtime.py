"""What `Model` needs from the library that runs a model. A tensor is known by a name that the runtime chooses."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tu_transforms.model.head import Head
from tu_transforms.model.layers import UnusableLayer
from tu_transforms.model.sites import Site
from tu_transforms.records.spec import InputSpec

Tap = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
"""A function from the model's inputs to some of its tensors. It raises RecordError if the records are at fault."""

SHAPE_SUFFIX = ":shape"
"""Added to the name of a tensor, it fetches just the shape."""
OPEN_AXIS_LENGTHS = (32, 224, 28, 1)
"""The lengths that probes try for an axis that a model leaves open."""
_TRACE_LINES = ("Graph execution error", "Detected at node", "File ", "<stack traces", "in user code", "[[")


@dataclass(frozen=True)
class OutputSpec:
    """One output of a model. `dtype` and `shape` read as in `InputSpec`."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]


class ProbeMaker(Protocol):
    """Makes up records that a model accepts. A recipe is any value that says how."""

    def recipes(self) -> Iterator[Any]:
        """Yield the recipes to try, the best first."""

    def resized(self, recipe: Any) -> list[Any]:
        """Return recipes for records of other sizes, if the model leaves their size open."""

    def make(self, recipe: Any, count: int) -> list[np.ndarray]:
        """Return one array of `count` records for each input."""


class Runtime(ABC):
    """A loaded model, whose inner tensors can be fetched. Its pickle holds all that it needs."""

    inputs: tuple[InputSpec, ...]
    outputs: tuple[OutputSpec, ...]
    head: Head
    sites: list[Site | UnusableLayer]
    """The layers that the prediction depends on, in forward order and with unique names."""
    name: str | None = None
    """The signature in use, if the format has signatures."""
    batch_size: int | None = None
    """The number of records that the model declares, if it is fixed."""
    class_names: tuple[str, ...] = ()
    task: str | None = None
    """What the model says that it does, if its format can."""
    features: tuple[str, ...] = ()
    """The columns that make up its one input, in order, if it knows them."""

    @abstractmethod
    def probes(self) -> ProbeMaker:
        """Return the maker of records for the self-check."""

    @abstractmethod
    def call(self, arrays: Sequence[np.ndarray], output: str) -> np.ndarray:
        """Return one output of the model as it was exported."""

    @abstractmethod
    def tap(self, fetches: Sequence[str]) -> Tap:
        """Return the function that computes those tensors in one pass."""

    def batches(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """Return the rows that have to be run together, or None if any can."""
        return None

    def to_pool(self, site: Site) -> str:
        """Return a name for a site's input or, of a convolution, for a row a record of its channel means and maxima."""
        return site.input


def as_text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def probe_numbers(draws: np.ndarray, dtype: str) -> np.ndarray:
    """Turn numbers in [0, 1] into pixels, or into indices that any embedding has."""
    if dtype == "uint8" and draws.dtype.kind == "f":
        return (draws * 255).astype(dtype)
    return (draws if "float" in dtype else draws.round()).astype(dtype)


def first_line(error: BaseException) -> str:
    """Return the cause of a runtime's error, without the stack of graph nodes that comes before it."""
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines()]
    lines = [line for line in lines if line and not line.startswith(_TRACE_LINES)]
    return lines[0][:300].removesuffix(".") if lines else type(error).__name__
