"""Which column holds what."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tu_transforms.errors import InputError
from tu_transforms.records.chunk import Chunk, Column, cell, loose
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.tensors import numbers, takes

Binding = Mapping[str, tuple[str, ...]]
"""For each model input, its one column, or the scalar columns that make it up."""

_INDEX = re.compile(r"|unnamed:_\d+|__index_level_\d+__")
_OTHER_LABELS = {"y", "target", "class", "labels", "index"}
_SNIFFED_ROWS = 25


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What the user said about the columns."""

    id_column: str = "id"
    time_column: str = "timestamp"
    segment_column: str | None = None
    features: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    columns: Binding = field(default_factory=dict)
    """Inputs whose columns are settled."""
    remembered: Binding = field(default_factory=dict)
    """The columns that the reference was built from."""

    def without_segments(self) -> "Layout":
        """Return the layout for records that need not have the segment column. It is still not a feature."""
        return replace(self, segment_column=None, ignored=(*self.ignored, self.segment_column or ""))

    def bind(self, chunk: Chunk, specs: Sequence[InputSpec]) -> Binding:
        """Choose the columns of each input, or raise InputError."""
        if self.features and len(specs) > 1:
            raise InputError("--features needs a model with one input. Name a column after each input instead.")
        binding = {spec.name: self._columns_of(spec, chunk, alone=len(specs) == 1) for spec in specs}
        for spec in specs:
            names = binding[spec.name]
            if missing := [name for name in names if chunk.find(name) is None]:
                raise InputError(f"{chunk.source} has no column {listing(missing)}. It has {listing(chunk.columns)}.")
            if len(names) > 1 and not takes(spec, len(names)):
                raise InputError(f"--features names {len(names)} columns, but input {spec.name!r} takes {spec.shape}.")
        return binding

    def _columns_of(self, spec: InputSpec, chunk: Chunk, *, alone: bool) -> tuple[str, ...]:
        if named := self.columns.get(spec.name) or self.features:
            return named
        remembered = self.remembered.get(spec.name, ())
        present = [name for name in remembered if chunk.find(name) is not None]
        if remembered and len(present) == len(remembered):
            return remembered
        if chunk.find(spec.name) is not None and not (alone and _is_one_of_many(chunk.find(spec.name), spec)):
            return (spec.name,)
        if not alone:
            return remembered or (spec.name,)
        sizes = {name: _usual_size(column) for name, column in chunk.columns.items() if self._may_be_feature(name)}
        whole = [name for name, size in sizes.items() if size and takes(spec, size) and (size > 1 or _size(spec) == 1)]
        if len(whole) == 1 and not present:
            return (whole[0],)
        if len(remembered) > 1:  # Guessing would put other columns where the model expects these.
            return remembered
        scalars = [name for name, size in sizes.items() if size == 1]
        for names in (scalars, [name for name in scalars if loose(name) not in _OTHER_LABELS]):
            if names and takes(spec, len(names)):
                return tuple(names)
        found = [f"{name} ({size} values)" for name, size in sizes.items() if size > 1]
        raise InputError(
            f"{chunk.source} has no column {spec.name!r} for the model's input of shape {spec.shape}, and no other "
            f"choice is clear: it has {len(scalars)} numeric columns{''.join(', ' + text for text in found[:5])}. "
            f"Rename the column, or name the columns with --features. The columns are {listing(chunk.columns)}."
        )

    def _may_be_feature(self, name: str) -> bool:
        taken = (self.id_column, self.time_column, self.segment_column or "", "label", *self.ignored)
        return loose(name) not in map(loose, taken) and not _INDEX.fullmatch(loose(name))


def listing(names: Sequence[str] | Mapping[str, object], most: int = 12) -> str:
    """Return names as a short list for a message."""
    shown = ", ".join(repr(name[:60]) for name in list(names)[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "") or "none"


def _size(spec: InputSpec) -> int:
    return math.prod(length or 2 for length in spec.shape)


def _is_one_of_many(column: Column | None, spec: InputSpec) -> bool:
    """Say whether a scalar column, such as the `x` of `x` and `y`, only happens to be named like a wider input."""
    return column is not None and _usual_size(column) == 1 and not takes(spec, 1)


def _usual_size(column: Column) -> int:
    """Return how many numbers most filled cells hold, or 0 if they hold something else."""
    rows = range(0, len(column), max(1, len(column) // _SNIFFED_ROWS))
    cells = [value for row in rows if (value := cell(column, row)) is not None and not _is_blank(value)]
    sizes = [0 if (array := numbers(value)) is None else array.size for value in cells]
    return max(sizes, key=sizes.count, default=0)


def _is_blank(value: object) -> bool:
    return isinstance(value, str) and not value.strip()
