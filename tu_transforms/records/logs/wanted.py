"""What the model asks of a record, and so the names of the values that a request leaves unnamed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tu_transforms.records.chunk import loose
from tu_transforms.records.examples import parse_example
from tu_transforms.records.images import unwrapped
from tu_transforms.records.layout import Layout
from tu_transforms.records.logs.values import is_object
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.tensors import takes


class Misfit(NamedTuple):
    """The values of a record that are more or fewer than the names for them."""

    values: Any
    reason: str


@dataclass(frozen=True)
class Wanted:
    """Without arguments it stands for no model, which is enough to find the times of records."""

    columns: tuple[str, ...] = ("",)
    """Those that the model's inputs are made of, in order."""
    others: frozenset[str] = frozenset()
    """The columns that have another use, such as the id and the label, in loose spelling."""
    is_one_value: bool = True
    """Whether a single value can be a record."""
    has_text: bool = False
    is_preprocessed: bool = False
    takes_examples: bool = False

    @classmethod
    def of(cls, specs: Sequence[InputSpec], layout: Layout) -> Self:
        is_preprocessed = bool(layout.conversion.preprocess)
        names = [name for spec in specs for name in layout.remembered.get(spec.name) or (spec.name,)]
        takes_examples = any(spec.features for spec in specs)
        if is_preprocessed or takes_examples:
            names = list(layout.is_text) or names
        names = [layout.aliases.get(name, name) for name in layout.features or names]
        if len(specs) == 1 and specs[0].name in layout.aliases:
            names = [layout.aliases[specs[0].name]]
        others = (layout.id_column, layout.time_column, layout.segment_column, layout.label_column, *layout.ignored)
        has_text = any(spec.dtype == "string" for spec in specs) or any(layout.is_text.values())
        return cls(
            columns=tuple(names),
            others=frozenset(loose(name) for name in others if name),
            is_one_value=len(names) == 1 and (takes(specs[0], 1) or has_text),
            has_text=has_text,
            is_preprocessed=is_preprocessed,
            takes_examples=takes_examples,
        )

    def are_one_record(self, values: list[Any]) -> bool:
        """Say whether a flat list is the values of one record, sent without the axis of the batch."""
        if self.is_one_value or not values or any(isinstance(value, list | dict | Misfit) for value in values):
            return False
        return 1 < len(values) == len(self.columns) or not all(isinstance(value, str | bytes) for value in values)

    def named(self, record: Any) -> dict[str, Any] | Misfit:
        """Return a record by its columns. Values without names are taken in the order of the model's."""
        if isinstance(record, Misfit):
            return record
        if self.takes_examples and (example := _example_in(record)) is not None:
            return example
        if is_object(record):
            if not self._is_unnamed(record):
                return dict(record)
            values = list(record.values())
            record = values if len(values) > 1 else values[0]
        if len(self.columns) == 1:
            return {self.columns[0]: record}
        while isinstance(record, list) and len(record) == 1 and isinstance(record[0], list):
            record = record[0]
        count = len(record) if isinstance(record, list) else 1
        if count != len(self.columns):
            return Misfit(record, f"it has {count} values without names, but must have {len(self.columns)}")
        return dict(zip(self.columns, record, strict=True))

    def _is_unnamed(self, record: dict[str, Any]) -> bool:
        """The server may call its one tensor anything, and pandas numbers the columns that have no names."""
        first = str(next(iter(record), ""))
        if len(record) > 1:
            return first == "0" and first not in self.columns and list(record) == list(map(str, range(len(record))))
        if not record or self.is_preprocessed or loose(first) in (*map(loose, self.columns), *self.others):
            return False
        value = next(iter(record.values()))
        return isinstance(value, list) or (len(self.columns) == 1 and not is_object(value))


def _example_in(record: Any) -> dict[str, Any] | None:
    """Return the features of a record that is a serialized `tf.Example`, by itself or as its only field."""
    content = unwrapped(next(iter(record.values())) if is_object(record) and len(record) == 1 else record)
    try:
        return parse_example(content) if isinstance(content, bytes) else None
    except ValueError:
        return None
