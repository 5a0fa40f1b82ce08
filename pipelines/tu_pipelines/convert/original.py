"""A model as its own library runs it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tu_transforms.model.package import Package


@dataclass(frozen=True)
class Original:
    """The `module` to export, with `examples` of its inputs, and what checks the result."""

    package: Package
    module: torch.nn.Module
    examples: dict[str, torch.Tensor]
    records: Mapping[str, list[Any]]
    """The columns of some made-up records."""
    outputs: Callable[[Mapping[str, np.ndarray]], torch.Tensor]
    """What the library makes of those records, given the model inputs that they were decoded to."""
    files: dict[str, str] = field(default_factory=dict)
    pooling: str | None = None
    """What an encoder's embedding is, in words."""
