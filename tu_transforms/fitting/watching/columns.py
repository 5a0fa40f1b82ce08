"""Choosing the columns of a reference, and reading their values from a batch."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tu_transforms.detectors.features import Arrays, take
from tu_transforms.drift.cells import MAX_COLUMNS, Column
from tu_transforms.errors import SettingsError
from tu_transforms.fitting.watching import fields, inputs
from tu_transforms.fitting.watching.importance import Importance
from tu_transforms.model.model import Model
from tu_transforms.records import text_properties
from tu_transforms.records.batch import Batch
from tu_transforms.records.layout import Binding, Layout, listing
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.text_properties import CUT_OFF, KINDS, OF_TEXTS
from tu_transforms.settings import BuildSettings

SAMPLE = 10_000
RECORD = "record"
_SAMPLE_VALUES = 10_000_000
_LONGEST_CATEGORY = 200


class _Candidate(NamedTuple):
    """Something that could be watched, with its values in the sample of training records."""

    name: str
    key: str
    values: np.ndarray


def sample_size(values: Arrays) -> int:
    """Return of how many records to keep what `sample` has returned."""
    return min(SAMPLE, max(_SAMPLE_VALUES // max(len(values), 1), SAMPLE // 10))


def sample(batch: Batch, rows: np.ndarray, specs: Sequence[InputSpec], layout: Layout) -> Arrays:
    """Return what `learn` needs of some training records."""
    keys = list(inputs.names(specs, batch.binding))
    found = inputs.values(specs, take(batch.inputs, rows), keys)
    for key in (key for key, values in found.items() if values.dtype == object):
        found[key] = np.array([text[:_LONGEST_CATEGORY] for text in found[key]], object)
    return found | own_records(batch, rows, specs, layout)


def own_records(batch: Batch, rows: np.ndarray, specs: Sequence[InputSpec], layout: Layout) -> Arrays:
    """Return the records as the user's function gets them, if their columns are hidden from the model."""
    if not fields.are_hidden(specs, layout):
        return {}
    record_at = layout.records(batch.chunk)
    return {RECORD: np.fromiter(map(record_at, rows.tolist()), object, len(rows))}


def learn(
    sampled: Arrays, whole: Arrays, model: Model, binding: Binding, layout: Layout, asked: BuildSettings
) -> tuple[tuple[Column, ...], list[str]]:
    """Return the columns to watch, and the names of those that there is no room for.

    They are the user's own if any can be found, and else those of the model's inputs. `whole` are some of the inputs.
    """
    _, distinct_rows = np.unique(sampled["key"], return_index=True)
    candidates = list(_own_candidates(sampled, model.inputs, layout))
    if not candidates:
        candidates = [_Candidate(name, key, sampled[key]) for key, name in inputs.names(model.inputs, binding).items()]
    columns: dict[str, Column] = {}
    of_texts = [candidate for candidate in candidates if _part(candidate.key) in OF_TEXTS]
    for candidate in candidates:
        is_spare_length = _is_length(candidate.key) and _text_key(candidate.key) in columns
        is_spare = is_spare_length or _part(candidate.key) in OF_TEXTS
        if not is_spare and (column := _learnt(candidate, distinct_rows, asked)):
            columns[column.key] = column
    if of_texts and all(map(_is_length, columns)):  # The model takes nothing but free text.
        columns = {candidate.key: _of_text(candidate, distinct_rows) for candidate in of_texts}
    for key, column in columns.items():
        if trait := inputs.trait(model.inputs, key):
            column = _as_trait(column, trait)
        columns[key] = dataclasses.replace(column, is_ignored=not _names_of(column).isdisjoint(asked.ignore_column))
    found = list(columns.values())
    _require_known("ignore_column", asked.ignore_column, found)
    may_be_codes = [column for column in found if not (column.trait or _is_length(column.key))]
    _require_known("categorical", asked.categorical, may_be_codes)
    rivals = {key: values for _, key, values in candidates if key in columns and not columns[key].is_ignored}
    left_out = set()
    if len(rivals) > MAX_COLUMNS:
        moves = Importance(model, layout, whole, list(sampled.get(RECORD, ()))).of(rivals)
        ranked = sorted(rivals, key=lambda key: (columns[key].name not in asked.categorical, -moves[key]))
        left_out = set(ranked[MAX_COLUMNS:])
    watched = tuple(column for column in found if column.key not in left_out)
    return watched, [column.name for column in found if column.key in left_out]


def _own_candidates(sampled: Arrays, specs: Sequence[InputSpec], layout: Layout) -> Iterator[_Candidate]:
    used = dict(fields.used(list(sampled.get(RECORD, ())), specs, layout))
    for path, values in used.items():
        yield _Candidate(path, f"{fields.PREFIX}value/{path}", values)
        if values.dtype == object:
            key = f"{fields.PREFIX}{inputs.LENGTH}/{path}"
            yield _Candidate(f"{path} {inputs.LENGTH}", key, inputs.lengths(values))
        if all(other.dtype == object for other in used.values()):
            measured = text_properties.properties(values, None)
            for part in text_properties.watched(None):
                yield _Candidate(inputs.of_text(path, part), f"{fields.PREFIX}{part}/{path}", measured[part])


def _learnt(candidate: _Candidate, distinct_rows: np.ndarray, asked: BuildSettings) -> Column | None:
    """Return None for free text, which is watched by its length."""
    name, key, values = candidate
    if values.dtype == object:
        is_cut = not key.startswith(fields.PREFIX) and max(map(len, values)) >= _LONGEST_CATEGORY
        return None if is_cut else Column.of_texts(name, key, values, distinct_rows)
    if _is_length(key) or _spellings(name).isdisjoint(asked.categorical):
        return Column.of_numbers(name, key, values, distinct_rows)
    return Column.of_codes(name, key, values)


def _of_text(candidate: _Candidate, distinct_rows: np.ndarray) -> Column:
    name, key, values = candidate
    if _part(key) in KINDS:
        return Column(name, key, categories=KINDS[_part(key)])
    if _part(key) == CUT_OFF:
        return Column.of_remainders(name, key)
    return Column.of_numbers(name, key, values, distinct_rows)


def _as_trait(column: Column, trait: str) -> Column:
    """A property that is a number is a quantity, however few values it has had. None between those is unseen."""
    if column.is_ordered and len(column.levels) > 1:
        column = dataclasses.replace(column, is_closed=False, is_discrete=False)
    return dataclasses.replace(column, trait=trait)


def _part(key: str) -> str:
    return key.split("/")[1]


def _is_length(key: str) -> bool:
    return _part(key) == inputs.LENGTH


def _is_of_text(key: str) -> bool:
    """Say whether a key stands for a length, or for another property of free text."""
    return _is_length(key) or _part(key) in OF_TEXTS


def _text_key(length_key: str) -> str:
    """Return the key of the text whose length a key stands for."""
    return length_key.replace(inputs.LENGTH, "value" if length_key.startswith(fields.PREFIX) else "0", 1)


def _spellings(name: str) -> set[str]:
    """Return the names that choose a column: its own, and that of the list or the text which it is taken from."""
    return {name, re.sub(rf"(\[\d+]| {inputs.LENGTH})$", "", name)}


def _names_of(column: Column) -> set[str]:
    return _spellings(column.name) | {column.name.removesuffix(f" {column.trait}")}


def _require_known(setting: str, names: Iterable[str], columns: Sequence[Column]) -> None:
    for name in names:
        if not any(name in _names_of(column) for column in columns):
            known = listing([column.name for column in columns])
            raise SettingsError(f"`{setting}` names {name!r}, which is not a watched column. Choose from: {known}.")


def chosen(columns: Sequence[Column]) -> dict[str, list[str]]:
    """Return the names of the columns that the user has made categorical, and of those that are ignored."""
    return {
        "categorical": [column.name for column in columns if not (column.is_ordered or column.is_text or column.trait)],
        "ignored": [column.name for column in columns if column.is_ignored],
    }


def texts_among(columns: Sequence[Column]) -> dict[str, bool]:
    """Say of each of the user's own columns whether it holds text."""
    own = [column for column in columns if column.key.startswith(fields.PREFIX)]
    return {column.key.split("/", 2)[2]: column.is_text or _is_of_text(column.key) for column in own}


def quotable(columns: Sequence[Column]) -> tuple[dict[str, list[str]], list[str]]:
    """Return the names of kinds in the user's own columns, by path, and the paths of free text."""
    own = [(column.key.split("/", 2)[2], column) for column in columns if column.key.startswith(fields.PREFIX)]
    names = {path: [] if column.trait else list(column.names.values()) for path, column in own}
    return names, list(dict.fromkeys(path for path, column in own if _is_of_text(column.key)))


def are_own(columns: Sequence[Column]) -> bool:
    return any(column.key.startswith(fields.PREFIX) for column in columns)


def read(
    columns: Sequence[Column], batch: Batch, rows: np.ndarray, specs: Sequence[InputSpec], layout: Layout
) -> Arrays:
    """Return the columns' values in some rows, by key."""
    if are_own(columns):
        return fields.values(layout.view(batch.chunk), columns, rows)
    arrays = batch.inputs if len(rows) == len(batch.chunk) else take(batch.inputs, rows)
    return inputs.values(specs, arrays, [column.key for column in columns])
