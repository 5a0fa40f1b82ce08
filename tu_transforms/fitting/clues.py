"""What a build has to see of its records before its first pass."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tu_transforms.fitting import task
from tu_transforms.fitting.vectors import Widths


@dataclass(frozen=True)
class Clues:
    """Labels, which show a model's task, or the widths of vectors. They merge in any order."""

    labels: task.Labels = field(default_factory=set)
    widths: Widths = field(default_factory=Widths)


def merged(parts: Iterable[Clues]) -> Clues:
    found = list(parts)
    return Clues(task.merged(part.labels for part in found), sum((part.widths for part in found), Widths()))
