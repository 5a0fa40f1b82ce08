"""A chunk with its model inputs, ids, times and segments decoded."""

import decimal
import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tu_transforms.errors import InputError
from tu_transforms.records import examples, images, preprocess
from tu_transforms.records.cell_text import LETTERS
from tu_transforms.records.chunk import NO_POSITION, Chunk, Column, Fault, Faults, cell, loose
from tu_transforms.records.layout import Binding, Layout, View
from tu_transforms.records.logs import forms, lines, spreading
from tu_transforms.records.logs.wanted import Wanted
from tu_transforms.records.replay import replay
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.tensors import to_matrix, to_tensor, with_text_lists
from tu_transforms.records.times import to_times
from tu_transforms.settings import NO_SEGMENT, ColumnSettings
from tu_transforms.storage import files
from tu_transforms.storage.versions import OUTPUT_VERSION
from tu_transforms.timestamps import NO_TIME, iso

_WHOLE = r"^(0|-?[1-9]\d*)\.0$"  # pandas turns integers with a gap into floats.
_FEW = 100  # Python names so many rows in less time than Arrow takes to start.
Inputs = dict[str, np.ndarray]


@dataclass(frozen=True)
class Batch:
    """One entry per row of the chunk, in every array. The rows named in `faults` hold no usable input."""

    chunk: Chunk
    binding: Binding
    inputs: Mapping[str, np.ndarray]
    ids: pa.Array
    times: np.ndarray
    has_own_time: np.ndarray
    segments: pa.Array
    faults: Faults

    @property
    def valid(self) -> np.ndarray:
        """The rows without a fault."""
        rows = np.arange(len(self.chunk))
        return np.delete(rows, list(self.faults)) if self.faults else rows

    def rejection(self, row: int, fault: Fault) -> dict[str, Any]:
        """Return a row of the `rejected` output."""
        position = int(self.chunk.positions[row])
        known = {"id": self.ids[row].as_py(), "timestamp": None if self.times[row] == NO_TIME else iso(self.times[row])}
        return {
            "format_version": OUTPUT_VERSION,
            "source": self.chunk.source,
            "position": None if position == NO_POSITION else position,
            **known,
            "segment": self.segments[row].as_py(),
            "cause": fault.cause,
            "reason": fault.reason,
            **replay(self.chunk, row, known),
        }


def decode(
    chunk: Chunk,
    specs: Sequence[InputSpec],
    layout: Layout,
    *,
    reads_time: bool = True,
    needs_time: bool = False,
    segments: Collection[str] = (),
) -> Batch:
    """Decode a chunk. Only a source that declares its columns, and lacks one, raises InputError.

    A bad time is a fault if the caller `reads_time`, and an absent one if it `needs_time`.
    `segments` are the reference's.
    """
    view = layout.view(chunk)
    binding, inputs, faults = model_inputs(view, specs, layout)
    times, has_own_time, bad_times = _times(view, layout, required=needs_time)
    for name in filter(None, (layout.id_column, layout.segment_column)):
        faults |= chunk.undecoded(view.path(name))
    faults = (bad_times if reads_time else {}) | faults | chunk.faults
    ids = _ids(view, layout.id_column, inputs, times)
    return Batch(
        chunk, binding, inputs, ids, times, has_own_time, _segments(view, layout.segment_column, segments), faults
    )


def content_hashes(inputs: Mapping[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Return 64 bits per row that depend on its model inputs alone, so not on its file, format or place."""
    parts = zip(*(_each_as_bytes(inputs[name][rows]) for name in sorted(inputs)), strict=True)
    digests = b"".join([hashlib.sha256(b"".join(row)).digest() for row in parts])
    return np.frombuffer(digests, "<u8")[::4].copy()


def _each_as_bytes(array: np.ndarray) -> Iterable[bytes]:
    if array.dtype.kind in "OSU" or not array.size:
        return map(_bytes, array)
    flat = np.ascontiguousarray(array).reshape(len(array), -1)
    return flat.view(f"V{flat[0].nbytes}").ravel().tolist()


def _bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode() + b"\0"
    if isinstance(value, bytes):
        return value + b"\0"
    array = np.asarray(value)
    return b"".join(map(_bytes, array.flat)) if array.dtype == object else array.tobytes()


class EventTimes(NamedTuple):
    times: np.ndarray
    are_own: np.ndarray
    """Whether each record states its time."""
    faults: Faults


def event_times(view: View, layout: Layout) -> EventTimes:
    """Return the times of the records in a chunk. They are its rows if it has been unpacked, and may else be more."""
    chunk = view.chunk
    if not chunk.is_unpacked and lines.may_be_log(chunk):
        wanted = Wanted(others=frozenset([loose(layout.time_column)]))
        requests = spreading.spread(chunk, lambda row: forms.request_in(lines.line_at(chunk, row), wanted), wanted)
        view = layout.view(requests)
    return _times(view, layout)


def _times(view: View, layout: Layout, *, required: bool = False) -> EventTimes:
    """Return each row's time: that in its time column, or else its request's, or else its message's."""
    chunk = view.chunk
    name = layout.time_column
    # A message has a time of its own, which only a time column that the user chose, or one at the top, overrules.
    column = view.find(name, nested=name != ColumnSettings.time_column or chunk.message_times is None)
    if column is None and required and chunk.has_schema and chunk.message_times is None:
        chunk.require_single(name)
        raise InputError(
            f"{chunk.source} has no time column {name!r}. Name it with `time_column`, "
            "or count records in place of time, as in `window=500`."
        )
    faults: Faults
    times, faults = (np.full(len(chunk), NO_TIME), {}) if column is None else to_times(column, name, layout.clock)
    if chunk.around is not None and chunk.around.message_times is not None:
        times = np.where(times == NO_TIME, chunk.around.message_times, times)
    are_own = times != NO_TIME
    if chunk.message_times is not None:
        times = np.where(are_own, times, chunk.message_times)
    if required:
        lacking = Fault("time", f"{name}: no time; name the time column with `time_column`, or use `window=500`")
        faults = dict.fromkeys(np.flatnonzero(times == NO_TIME).tolist(), lacking) | faults
    return EventTimes(times, are_own, faults)


def _segments(view: View, name: str | None, known: Collection[str]) -> pa.Array:
    """Return segments as the reference spells them. CSV has `True` and `1.0` where Parquet has `true` and `1`."""
    chunk = view.chunk
    if name is None:
        return pa.nulls(len(chunk), pa.string())
    column = view.find(name)
    if column is None and chunk.has_schema:
        chunk.require_single(name)
        raise InputError(f"{chunk.source} has no column {name!r}. Check `segment_by`.")
    segments = pc.utf8_slice_codeunits(texts(column, len(chunk)), 0, 200).fill_null(NO_SEGMENT)
    if all(name in known for name in segments.unique().to_pylist()):
        return segments
    own = {_meaning(name): name for name in sorted(known)}
    coded = segments.dictionary_encode()
    plain = str if chunk.is_typed(name) and chunk.find(view.path(name)) is not None else _as_typed
    names = [one if one in known else own.get(_meaning(one), plain(one)) for one in coded.dictionary.to_pylist()]
    return pa.array(names, pa.string()).take(coded.indices)


def _as_typed(text: str) -> str:
    """Return a boolean or a whole number that is written out as it is named when it has its type."""
    return text.lower() if text.lower() in ("true", "false") else re.sub(_WHOLE, r"\1", text)


def _meaning(text: str) -> str:
    return _as_typed(str(LETTERS.get(text, text)))


def _ids(view: View, name: str, inputs: Mapping[str, np.ndarray], times: np.ndarray) -> pa.Array:
    is_chosen = name != ColumnSettings.id_column  # A nested `id` may well be a customer's, and not the record's.
    chunk = view.chunk
    if chunk.around is not None:
        return _ids_in_log(chunk, view.path(name), is_chosen, _places(chunk, inputs, times))
    column = view.find(name, nested=is_chosen)
    if column is None and chunk.has_schema:
        chunk.require_single(name)
        if is_chosen:
            raise InputError(f"{chunk.source} has no column {name!r}. Check `id_column`.")
    if column is None and chunk.default_ids is None and 0 < len(chunk) <= _FEW and chunk.positions[0] != NO_POSITION:
        return pa.array([f"{chunk.source}#{position}" for position in chunk.positions.tolist()], pa.string())
    ids = texts(column, len(chunk))
    if not chunk.is_typed(name):
        ids = pc.replace_substring_regex(ids, _WHOLE, r"\1")
    if chunk.default_ids is not None:
        ids = pc.coalesce(ids, chunk.default_ids)
    return pc.coalesce(ids, _places(chunk, inputs, times)) if ids.null_count else ids


def _places(chunk: Chunk, inputs: Mapping[str, np.ndarray], times: np.ndarray) -> pa.Array:
    """Return the names of records that have no id."""
    if chunk.positions[0] != NO_POSITION:
        return pc.binary_join_element_wise(chunk.source, texts(chunk.positions, len(chunk)), "#")
    hashes = content_hashes({**inputs, "": times}, np.arange(len(chunk)))
    return pa.array([f"{value:016x}" for value in hashes])


def _ids_in_log(chunk: Chunk, path: str, is_chosen: bool, places: pa.Array) -> pa.Array:
    """Return each record's own id, or else that of its line, its request or its position, with a suffix if shared."""
    assert chunk.around is not None
    find = Chunk.find if is_chosen else Chunk.at
    own, of_line = (texts(find(part, path), len(chunk)) for part in (replace(chunk, around=None), chunk.around))
    shared = pc.coalesce(of_line, texts(chunk.around.at(forms.REQUEST_ID), len(chunk)), places)
    return pc.coalesce(own, pc.binary_join_element_wise(shared, pa.array(chunk.suffixes(), pa.string()), ""))


def texts(column: Column | None, count: int) -> pa.Array:
    """Return values as the text that a user would know them by; empty ones are null."""
    if column is None:
        return pa.nulls(count, pa.string())
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind == "i":
        column = pa.array(column.astype(np.int64))
    if isinstance(column, pa.FloatArray):  # Python's wider floats would show digits that were never there.
        column = column.to_numpy(zero_copy_only=False)
    if isinstance(column, pa.StringArray | pa.LargeStringArray | pa.IntegerArray | pa.BooleanArray):
        texts = column.cast(pa.string())
    else:
        texts = pa.array([_text(cell(column, row)) for row in range(count)], pa.string())
    return pc.if_else(pc.equal(texts, ""), None, texts)


def _text(value: Any) -> str | None:
    if isinstance(value, float | np.floating) and (value != value or value.is_integer()):
        return None if value != value else str(int(value))
    if isinstance(value, decimal.Decimal) and value.is_finite() and value == int(value):
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return None if value is None else files.as_unicode(str(value))


def model_inputs(view: View, specs: Sequence[InputSpec], layout: Layout) -> tuple[Binding, Inputs, Faults]:
    """Return the columns that were used, an array for each input, and the faults of the rows that have none.

    Only a source that declares its columns, and lacks one, raises InputError.
    """
    chunk = view.chunk
    faults: Faults = {}
    if layout.conversion.preprocess:
        columns, faults = preprocess.apply(layout.conversion.preprocess, layout.records(chunk), chunk, specs)
        view = View(Chunk(chunk.source, columns, chunk.positions), {}, None)
        layout = Layout(conversion=replace(layout.conversion, preprocess=None))
    try:
        if len(specs) == 1 and specs[0].features and view.find(specs[0].name) is None:
            return {specs[0].name: (specs[0].name,)}, *_examples(view, specs[0], layout)
        binding = layout.bind(view, specs)
    except InputError as error:
        if view.chunk.has_schema:
            raise
        return {}, {}, dict.fromkeys(range(len(chunk)), Fault("missing", str(error))) | faults
    inputs = {}
    for spec in specs:
        inputs[spec.name], found = _tensor(view, binding[spec.name], spec, layout, alone=len(specs) == 1)
        faults = found | faults
    return binding, inputs, faults


def _tensor(
    view: View, names: tuple[str, ...], spec: InputSpec, layout: Layout, *, alone: bool = False
) -> tuple[np.ndarray, Faults]:
    conversion = layout.conversion
    is_float = "float" in spec.dtype
    found = (view.find(name) if spec.dtype == "string" else view.numbers(name) for name in names)
    columns: list[Column] = [[None] * len(view.chunk) if column is None else column for column in found]
    optional = [layout.may_be_missing(spec.name) or layout.may_be_missing(name) for name in names]
    if len(names) > 1:
        tensor, faults = to_matrix(columns, names, spec, optional)
    elif spec.dtype != "string" and images.holds_images(columns[0]):
        pixels, unreadable = images.decode_column(columns[0], spec, names[0], conversion.resize)
        if is_float and conversion.image_scale is None:
            advice = f"the model takes floats; build the reference with their `image_scale`: {', '.join(images.SCALES)}"
            unreadable = dict.fromkeys(range(len(pixels)), Fault("shape", f"{names[0]}: {advice}"))
        tensor, faults = to_tensor(pixels, spec, names[0])
        faults |= unreadable
    elif spec.is_image_file and not isinstance(columns[0], pa.BinaryArray):
        cells = (cell(columns[0], row) for row in range(len(view.chunk)))
        tensor, faults = to_tensor([images.encoded(value) or value for value in cells], spec, names[0])
    else:
        has_gaps = optional[0] or any(map(layout.may_be_missing, layout.remembered.get(spec.name, ())))
        column, unclear = columns[0], Faults()
        if spec.dtype == "string" and spec.shape and not view.chunk.is_typed(names[0]):
            column, unclear = with_text_lists(column, spec, names[0])
        tensor, faults = to_tensor(column, spec, names[0], allow_missing=has_gaps)
        faults |= unclear
    for name in names if spec.dtype == "string" else ():
        faults |= view.chunk.undecoded(view.path(name))
    if conversion.image_scale and is_float and (len(spec.shape) > 1 or alone):
        tensor = images.scaled(tensor, spec, conversion.image_scale)
    return tensor, faults


def _examples(view: View, spec: InputSpec, layout: Layout) -> tuple[Inputs, Faults]:
    """Check the columns of the features that a model parses, and serialize them for it."""
    layout.bind(view, [feature for feature in spec.features if feature.required], by_name=True)
    rows: list[dict[str, np.ndarray]] = [{} for _ in range(len(view.chunk))]
    faults: Faults = {}
    for feature in spec.features:
        if (column := view.find(feature.name)) is None and not feature.required:
            continue
        values, found = _tensor(view, (feature.name,), feature, Layout(conversion=layout.conversion))
        for row, features in enumerate(rows):
            if row not in found:
                features[feature.name] = np.asarray(values[row], object if feature.dtype == "string" else feature.dtype)
            elif feature.required or not (found[row].cause == "missing" or _is_empty(column, row)):
                faults.setdefault(row, found[row])
    return {spec.name: np.array([examples.serialize(row) for row in rows], object).reshape(-1, *spec.shape)}, faults


def _is_empty(column: Column | None, row: int) -> bool:
    return column is None or np.size(cell(column, row)) == 0
