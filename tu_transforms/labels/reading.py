"""From rows with an id and a label to a table of labels."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.drift.labelled import Task
from tu_transforms.errors import InputError
from tu_transforms.labels.spreadsheet import unguarded
from tu_transforms.output.state import Run
from tu_transforms.records.batch import decode, texts
from tu_transforms.records.chunk import Chunk, cell
from tu_transforms.records.finding import Found
from tu_transforms.records.labels import NO_LABEL, NOT_A_CLASS, are_words, to_labels, to_quantities
from tu_transforms.records.layout import Layout, listing
from tu_transforms.records.limits import CHUNK_ROWS
from tu_transforms.records.memory import as_chunk
from tu_transforms.records.parts import plan
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.times import TimeFormat
from tu_transforms.records.unpacking import Unpacker
from tu_transforms.settings import CLASSIFICATION, EMBEDDING, REGRESSION, ColumnSettings, Stated
from tu_transforms.storage.versions import OUTPUT_VERSION
from tu_transforms.timestamps import NO_TIME

SCHEMA = pa.schema(
    {"id": pa.string(), "timestamp": pa.timestamp("us", "UTC"), "label": pa.list_(pa.float64())},
    {"tu.format": "labels", "tu.format_version": str(OUTPUT_VERSION)},
)
"""A label is a class's number, or a regression's values."""
_ANY_CLASSES = 2**31 - 1
_USUAL_CALIBRATION = 1000


class Labels(NamedTuple):
    """The labels of a chunk, and how many of its rows could not be used."""

    table: pa.Table
    unread: int = 0
    unfit: int = 0
    reason: str = ""
    """Why a row that was read is `unfit`."""


@dataclasses.dataclass(frozen=True)
class LabelReader:
    """Looks for a label's id and time under the names that the records have, and then under the default ones."""

    task: Task
    label_column: str
    id_columns: tuple[str, ...]
    time_columns: tuple[str, ...]
    clock: TimeFormat

    @classmethod
    def of(cls, run: Run, label_column: str, outputs: int, id_column: str = ColumnSettings.id_column) -> Self:
        """Return the reader of the labels for a run's records, or raise if its model has no accuracy."""
        reading = run.reading
        time_column, *clock = reading.get("times") or [ColumnSettings.time_column]
        ids = [reading.get("id_column", id_column), id_column]
        if id_column != ColumnSettings.id_column:
            ids = [id_column]
        times = time_column, ColumnSettings.time_column
        return cls(_task(run, outputs), label_column, tuple(ids), times, TimeFormat(*clock))

    def read(self, chunk: Chunk) -> Labels:
        """Return a chunk's labels. A row that has none yet is passed over. Nothing is raised."""
        chunk = self._unpacked(chunk)
        unread = len(chunk.faults)
        chunk = dataclasses.replace(chunk, has_schema=False)
        name = self.label_column
        column = chunk.numbers(name) if self.task.is_regression else chunk.find(name)
        if column is None or not len(chunk):
            reason = f"{chunk.source} has no column {name!r}, but {listing(chunk.columns)}. Give `label_column`"
            return Labels(SCHEMA.empty_table(), unread, len(chunk) - unread, reason * (len(chunk) > unread))
        if self.task.is_regression:
            found, values = to_quantities(column, self.task.outputs)
        else:
            found = to_labels(column, self.task.classes, self.task.names)
            if are_words(self.task.names):  # True does not say which of them it means.
                words = pc.utf8_lower(texts(column, len(chunk)))
                found[np.asarray(pc.is_in(words, pa.array(["true", "false"])))] = NOT_A_CLASS
            values = found[:, None].astype(np.float64)
        found[list(chunk.faults)] = NO_LABEL
        unfit = found == NOT_A_CLASS
        reason = self._reason(chunk.source, cell(column, int(unfit.argmax()))) if unfit.any() else ""

        names = [_first_found(chunk, names) for names in (self.id_columns, self.time_columns)]
        batch = decode(chunk, [], Layout(id_column=names[0], time_column=names[1], clock=self.clock), reads_time=False)
        times = np.where(batch.has_own_time, batch.times, NO_TIME)  # A message's time is not its record's.
        lists = pa.ListArray.from_arrays(np.arange(len(chunk) + 1) * values.shape[1], values.ravel())
        table = pa.table([batch.ids, pa.array(times, mask=times == NO_TIME), lists], SCHEMA.names)
        return Labels(_also_unguarded(table.filter(found >= 0).cast(SCHEMA)), unread, int(unfit.sum()), reason)

    def chunks_of(self, records: Any) -> Iterator[Chunk]:
        """Yield a program's labels, or raise InputError if they lack a column."""
        whole = self._unpacked(as_chunk(records, ""))
        for name in (_first_found(whole, self.id_columns), self.label_column):
            if len(whole) and whole.find(name) is None:
                raise InputError(
                    f"The labels have no column {name!r}, but {listing(whole.columns)}. Give each its record's id and "
                    "its label, under the names in `id_column` and `label_column`."
                )
        return (whole.between(start, start + CHUNK_ROWS) for start in range(0, len(whole), CHUNK_ROWS))

    def _unpacked(self, chunk: Chunk) -> Chunk:
        """Labels may come as the change events of a database."""
        layout = Layout(id_column=self.id_columns[0], time_column=self.time_columns[0])
        return Unpacker([InputSpec(self.label_column, "string", ())], layout)(chunk)

    def _reason(self, source: str, label: object) -> str:
        start = f"{source} has the label {str(label)[:80]!r}"
        if self.task.is_regression:
            return f"{start}, which is not a number for each output of the model. Leave unknown ones empty"
        advice = "Number the classes from 0, as the model's outputs are, and leave unknown ones empty"
        if self.task.names:
            advice = f"Give one of {listing(self.task.names)}, and leave unknown ones empty"
        return f"{start}, which is no class. {advice}"


def file_chunks(found: Sequence[Found], stated: Stated) -> Iterator[Chunk]:
    return (chunk for part in plan(found, stated=stated) for chunk in part.chunks())


def _task(run: Run, outputs: int) -> Task:
    reading = run.reading
    task = reading.get("task") or CLASSIFICATION
    if task not in (CLASSIFICATION, REGRESSION):
        advice = "Leave out the labels." if task == EMBEDDING else "Its scores have its predictions."
        raise InputError(f"Labels are for a classifier or a regression, and this model's task is {task}. {advice}")
    calibrated = _USUAL_CALIBRATION if run.labelled is None else run.labelled
    if task == REGRESSION:
        return Task(1, (), outputs, calibrated)
    return Task(reading.get("classes", _ANY_CLASSES), tuple(reading.get("class_names") or ()), 1, calibrated)


def _first_found(chunk: Chunk, names: Sequence[str]) -> str:
    return next((name for name in names if chunk.find(name) is not None), names[-1])


def _also_unguarded(table: pa.Table) -> pa.Table:
    """`tu groups` puts an apostrophe before an id that looks like a formula."""
    plain = unguarded(table["id"])
    return pa.concat_tables([table, table.set_column(0, "id", plain).filter(pc.not_equal(plain, table["id"]))])
