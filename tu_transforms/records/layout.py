"""Which column holds what."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tu_transforms.errors import InputError, SettingsError
from tu_transforms.records import images, preprocess
from tu_transforms.records.cell_text import LETTERS, is_gap, numbers
from tu_transforms.records.chunk import Chunk, Column, cell, loose
from tu_transforms.records.conversion import Conversion
from tu_transforms.records.number_style import UNCLEAR_NUMBER
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.tensors import takes
from tu_transforms.records.times import TimeFormat
from tu_transforms.settings import ColumnSettings, LabelSettings

Binding = Mapping[str, tuple[str, ...]]
"""For each model input, its one column, or the scalar columns that make it up."""

_INDEX = re.compile(r"|unnamed:_\d+|__index_level_\d+__")
_OTHER_LABELS = {"y", "target", "class", "labels", "index"}
_SNIFFED_ROWS = 25


class View:
    """Finds a column by its alias, in the chunk, or among the fields of the records' paths."""

    def __init__(self, chunk: Chunk, aliases: Mapping[str, str], path_pattern: str | None) -> None:
        self.chunk = chunk
        self._aliases = aliases
        self._from_paths = _path_columns(chunk, path_pattern) if path_pattern else {}

    def path(self, name: str) -> str:
        """Return where a column is looked for."""
        return self._aliases.get(name, name)

    def find(self, name: str, *, nested: bool = True) -> Column | None:
        """Return a column as it was read. Without `nested`, a nested field is found only by its whole path."""
        path = self.path(name)
        if path in self._from_paths:
            return self._from_paths[path]
        return self.chunk.find(path) if nested else self.chunk.at(path)

    def numbers(self, name: str) -> Column | None:
        """Return a column for use as numbers."""
        path = self.path(name)
        return self._from_paths[path] if path in self._from_paths else self.chunk.numbers(path)


@functools.cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Return the expression for a pattern such as `{camera}/{timestamp}.jpg`, which matches the end of a path."""
    pieces = re.split(r"\{([A-Za-z_]\w*)\}", pattern)
    names, texts = pieces[1::2], pieces[::2]
    if not names or len(set(names)) < len(names) or any("{" in text or "}" in text for text in texts):
        raise SettingsError(
            f"`path_pattern` is {pattern!r}. Name each part once, as in '{{camera}}/{{timestamp}}.jpg'."
        )
    pieces[::2] = [re.escape(text).replace(r"\*", "[^/]*") for text in texts]
    pieces[1::2] = [f"(?P<{name}>[^/]+?)" for name in names]
    return re.compile(f"(?:^|/){''.join(pieces)}$")


def _path_columns(chunk: Chunk, pattern: str) -> dict[str, Column]:
    """Images each have a path of their own. The records of any other file share the file's."""
    expression = _compile_pattern(pattern)
    own = chunk.at("path") if chunk.default_ids is not None else None
    if own is None:
        matches = [expression.search(chunk.source)] * len(chunk)
    else:
        matches = [expression.search(cell(own, row) or "") for row in range(len(chunk))]
    return {name: [found and found[name] for found in matches] for name in expression.groupindex}


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What the user said about the columns."""

    id_column: str = ColumnSettings.id_column
    time_column: str = ColumnSettings.time_column
    segment_column: str | None = None
    label_column: str = LabelSettings.label_column
    features: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Where an input or a feature is to be found, if not under its own name."""
    path_pattern: str | None = None
    clock: TimeFormat = field(default_factory=TimeFormat)
    conversion: Conversion = field(default_factory=Conversion)
    ignored: tuple[str, ...] = ()
    remembered: Binding = field(default_factory=dict)
    """The columns that the reference was built from."""
    is_text: Mapping[str, bool] = field(default_factory=dict)
    """See `preprocess.records`."""

    def __post_init__(self) -> None:
        if self.path_pattern:
            _compile_pattern(self.path_pattern)

    @classmethod
    def of(cls, settings: ColumnSettings, segment_by: str | None = None, **others: Any) -> Self:
        return cls(
            id_column=settings.id_column,
            time_column=settings.time_column,
            segment_column=segment_by,
            features=tuple(settings.features),
            aliases=dict(settings.columns or {}),
            path_pattern=settings.path_pattern,
            clock=TimeFormat(settings.timezone, settings.time_format),
            **others,
        )

    def view(self, chunk: Chunk) -> View:
        return View(chunk, self.aliases, self.path_pattern)

    def records(self, chunk: Chunk) -> Callable[[int], dict[str, Any]]:
        return preprocess.records(chunk, self.id_column, self.is_text)

    def without_segments(self) -> "Layout":
        """Return the layout for records that need not have the segment column. It is still not a feature."""
        return replace(self, segment_column=None, ignored=(*self.ignored, self.segment_column or ""))

    def may_be_missing(self, name: str) -> bool:
        """Say whether the model imputes a column."""
        return loose(name) in self._may_have_gaps

    @functools.cached_property
    def _may_have_gaps(self) -> frozenset[str]:
        return frozenset(map(loose, self.conversion.allow_missing))

    def check_names(self, specs: Sequence[InputSpec], found: Binding) -> None:
        """Refuse a name that nothing uses, since a typing error would otherwise pass unseen."""
        known = [part.name for spec in specs for part in (spec, *spec.features)]
        known += [*self.features, *(name for names in (*found.values(), *self.remembered.values()) for name in names)]
        checked = (("`columns`", self.aliases), ("`allow_missing`", self.conversion.allow_missing if found else ()))
        for flag, names in checked:
            if unknown := [name for name in names if loose(name) not in map(loose, known)]:
                choices = listing(list(dict.fromkeys(known)))
                raise SettingsError(
                    f"{flag} names {listing(unknown)}, which the model does not use. It uses {choices}."
                )

    def bind(self, view: View, specs: Sequence[InputSpec], *, by_name: bool = False) -> Binding:
        """Choose the columns of each input, or raise InputError."""
        if self.features and (len(specs) > 1 or by_name):
            raise InputError("`features` needs a model with one plain input. Use `columns=INPUT=COLUMN` instead.")
        alone = len(specs) == 1 and not by_name
        chunk = view.chunk
        binding = {spec.name: self._columns_of(spec, view, alone=alone) for spec in specs}
        for spec in specs:
            names = binding[spec.name]
            if missing := [view.path(name) for name in self._absent(names, view)]:
                chunk.require_single(missing[0])
                if twice := next((name for name in missing if len(chunk.nested(name)) > 1), None):
                    raise InputError(
                        f"{chunk.source} has {twice!r} in several places: {listing(chunk.nested(twice))}. "
                        f"Choose one with `columns={twice}=PATH`."
                    )
                raise InputError(
                    f"{chunk.source} has no column {listing(missing)}. It has {listing(chunk.columns)}. "
                    "If it has another name, give `columns=NAME=COLUMN`."
                )
            if spec.possible_pair and not self.remembered and view.find(spec.possible_pair) is not None:
                raise InputError(
                    f"{chunk.source} has a column {spec.possible_pair!r}, but the model was converted for one text. "
                    "Run `tu convert` again with --texts 2, or with --texts 1 if it is not to see that column."
                )
            if len(names) > 1 and not takes(spec, len(names)):
                raise InputError(f"`features` names {len(names)} columns, but input {spec.name!r} takes {spec.shape}.")
        return binding

    def _absent(self, names: Sequence[str], view: View) -> list[str]:
        """In a stream, a field that may be missing can be so from every record of a chunk."""
        absent = [name for name in names if view.find(name) is None]
        # With none of them, these are other records.
        if not absent or view.chunk.has_schema or 1 < len(absent) == len(names):
            return absent
        return [name for name in absent if not self.may_be_missing(name)]

    def _columns_of(self, spec: InputSpec, view: View, *, alone: bool) -> tuple[str, ...]:
        if spec.name in self.aliases or self.features:
            return self.features or (spec.name,)
        remembered = self.remembered.get(spec.name, ())
        absent = self._absent(remembered, view)
        if remembered and not absent:
            return remembered
        if view.find(spec.name) is not None and not (alone and _is_one_of_many(view.numbers(spec.name), spec)):
            return (spec.name,)
        return self._guess(spec, view.chunk, remembered, len(absent) < len(remembered)) if alone else (spec.name,)

    def _guess(self, spec: InputSpec, chunk: Chunk, remembered: tuple[str, ...], partly: bool) -> tuple[str, ...]:
        """Find a lone input's columns: the only one of the right size, or else all the scalar ones."""
        lenient = replace(chunk, has_schema=False)  # A column that is not chosen may well hold an unclear number.
        columns = {name: lenient.numbers(name) for name in chunk.columns if self._may_be_feature(name)}
        sizes = {name: _usual_size(column) for name, column in columns.items()}
        whole = [name for name, size in sizes.items() if size and takes(spec, size) and (size > 1 or _size(spec) == 1)]
        whole += [name for name, column in columns.items() if column is not None and images.holds_images(column)]
        if chunk.default_ids is not None and "image" in columns:
            whole = ["image"]
        if len(whole) == 1 and not partly:
            return (whole[0],)
        if len(remembered) > 1:  # Guessing would put other columns where the model expects these.
            return remembered
        scalars = [name for name, size in sizes.items() if size == 1 or (not size and self.may_be_missing(name))]
        in_file = [name for name in scalars if f"/{name}=" not in chunk.source]  # Not a partition's key.
        with_letters = [name for name in columns if name in in_file or _holds_letters(columns[name])]
        unlabelled = [name for name in in_file if loose(name) not in _OTHER_LABELS]
        for names in (in_file, unlabelled, scalars, with_letters):
            if names and takes(spec, len(names)):
                for name in names:
                    chunk.require_single(name.removesuffix(" (2)"))
                return tuple(names)
        found = [f"{name} ({size} values)" for name, size in sizes.items() if size > 1]
        choices = f", out of {','.join(scalars)!r}" if 0 < len(",".join(scalars)) < 1000 else ""
        raise InputError(
            f"{chunk.source} has no column {spec.name!r} for the model's input of shape {spec.shape}, and no other "
            f"choice is clear: it has {len(scalars)} numeric columns{''.join(', ' + text for text in found[:5])}. "
            f"Give `columns={spec.name}=COLUMN`, or `features` with the model's own in its order{choices}. "
            f"If you scale or encode outside the model, give `preprocess`. "
            f"The columns are {listing(chunk.columns, 40)}."
        )

    def _may_be_feature(self, name: str) -> bool:
        taken = (self.id_column, self.time_column, self.segment_column or "", "label", self.label_column, *self.ignored)
        return loose(name) not in map(loose, taken) and not _INDEX.fullmatch(loose(name))


def listing(names: Sequence[str] | Mapping[str, object], most: int = 12) -> str:
    """Return names as a short list for a message."""
    shown = ", ".join(repr(name if len(name) < 80 else f"...{name[-76:]}") for name in list(names)[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "") or "none"


def _size(spec: InputSpec) -> int:
    return math.prod(length or 2 for length in spec.shape)


def _is_one_of_many(column: Column | None, spec: InputSpec) -> bool:
    """Say whether a scalar column, such as the `x` of `x` and `y`, only happens to be named like a wider input."""
    return spec.dtype != "string" and _usual_size(column) == 1 and not takes(spec, 1)


def _usual_size(column: Column | None) -> int:
    """Return how many numbers most filled cells hold, or 0 if they hold something else."""
    if column is None:
        return 0
    sizes = [_size_of(value) for value in _some_cells(column)]
    return max(sizes, key=sizes.count, default=0)


def _size_of(value: Any) -> int:
    if isinstance(value, str) and (value in LETTERS or value.endswith(UNCLEAR_NUMBER)):
        return value not in LETTERS
    return 0 if (array := numbers(value)) is None else array.size


def _holds_letters(column: Column | None) -> bool:
    cells = [] if column is None else _some_cells(column)
    return bool(cells) and all(isinstance(value, str) and value in LETTERS for value in cells)


def _some_cells(column: Column) -> list[Any]:
    rows = range(0, len(column), max(1, len(column) // _SNIFFED_ROWS))
    found = [value for row in rows if not is_gap(value := cell(column, row))]
    filled = (value for row in range(len(column)) if not is_gap(value := cell(column, row)))
    return found or list(itertools.islice(filled, _SNIFFED_ROWS))
