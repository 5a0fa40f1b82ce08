"""Finding scored records again in the input, to show their pictures or their values."""

import base64
import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import logging
import math
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from tu_transforms.alarms.rows import Row
from tu_transforms.errors import TuDriftError
from tu_transforms.output.state import Run
from tu_transforms.records import images
from tu_transforms.records.batch import decode, event_times
from tu_transforms.records.cell_text import is_gap, numbers
from tu_transforms.records.chunk import Chunk, cell
from tu_transforms.records.finding import find_files
from tu_transforms.records.formats.readers import is_image
from tu_transforms.records.layout import Layout
from tu_transforms.records.parts import Part, chunks_at
from tu_transforms.records.spec import InputSpec
from tu_transforms.records.times import TimeFormat
from tu_transforms.records.unpacking import Unpacker
from tu_transforms.report.alarms import Alarm
from tu_transforms.report.reading import Scores
from tu_transforms.report.settings import ReportSettings
from tu_transforms.settings import EMBEDDING, FileSettings, Stated
from tu_transforms.storage import files
from tu_transforms.timestamps import NO_TIME, from_iso

_LOG = logging.getLogger(__name__)
_SIDE = 96
_LEAST_SIDE = 8
_PNG_PIXELS = 32 * 32
_CHANNELS = (1, 3, 4)
_IMAGE_NAME = re.compile("image|img|pixel", re.IGNORECASE)


class Reader:
    """Reads single records as a run read them or, if they are `of_training`, as its reference did."""

    def __init__(self, run: Run, given: FileSettings, *, of_training: bool = False) -> None:
        reading = run.reading
        own = Stated(reading.get("format") or given.format, given.encoding or reading.get("encoding"))
        self.stated = given.stated if of_training else own
        time_column, *clock = reading.get("times", [Layout.time_column])
        layout = Layout(
            time_column=time_column,
            clock=TimeFormat(*clock),
            id_column=reading["id_column"],
            features=tuple(reading["features"]),
            aliases=reading["aliases"],
            remembered={name: tuple(bound) for name, bound in reading["columns"].items()},
        )
        # Training files may have the monitored ones' layout, or lack the columns that the run was pointed to.
        self._layouts = [layout, dataclasses.replace(layout, aliases={})] if of_training else [layout]
        self._specs = [InputSpec(spec["name"], spec["dtype"], tuple(spec["shape"])) for spec in reading["inputs"]]
        self.unpack = Unpacker(self._specs, self._layouts[-1])
        self.has_vectors = run.model is None and reading.get("task") == EMBEDDING
        takes_text = [spec.dtype for spec in self._specs] in (["string"], ["string", "string"])
        self._texts = [name for spec in self._specs for name in reading["columns"].get(spec.name, [])[:2] if takes_text]
        self._keys = {reading["id_column"], *reading.get("times", ())[:1], run.segment_by}

    def find(self, records: Sequence[Row], patterns: Sequence[str]) -> Iterator[tuple[Row, Chunk]]:
        """Yield rows of scores, each with a chunk of its one record, unless its file is lacking or has changed."""
        layout = self._layouts[0]
        for record, line in _find(records, patterns, self.stated):
            chunk = self.unpack(dataclasses.replace(line, source=record["source"]))  # An id may name the file.
            if chunk.around is None and chunk.at(layout.id_column) is None:
                if self._has_time(line, record):
                    yield record, line
            elif len(chunk) and (row := decode(chunk, [], layout).ids.index(record["id"]).as_py()) >= 0:
                yield record, chunk.between(row, row + 1)

    def _has_time(self, line: Chunk, record: Row) -> bool:
        """Say whether a row without an id has the time of a score, as far as both have one."""
        layout = self._layouts[0]
        found = event_times(layout.view(line), layout).times[0]
        return found == NO_TIME or not record.get("timestamp") or found == from_iso(record["timestamp"].isoformat())

    def content(self, chunk: Chunk, columns: Iterable[str] = ()) -> Row:
        """Return the `picture` of a chunk's one record, or else its `texts` and its `cells` in some columns."""
        for layout in self._layouts:
            with contextlib.suppress(TuDriftError, ValueError):
                if (pixels := _pixels(chunk, [] if self.has_vectors else self._specs, layout)) is not None:
                    return {"picture": _thumbnail(pixels)}
        found: Row = {}
        for layout in self._layouts:
            with contextlib.suppress(TuDriftError):
                found["cells"] = dict(_cells(chunk, layout, columns))
                found["texts"] = found.get("texts") or dict(_cells(chunk, layout, self._texts))
        return found

    def likeness(self, chunk: Chunk) -> Row:
        """Return a record's `content`. If the model takes no text, as with vectors, the longest text stands in."""
        found = self.content(chunk)
        if "picture" in found or found.get("texts"):
            return found
        cells = {name: cell(column, 0) for name, column in chunk.columns.items() if name not in self._keys}
        texts = {name: value for name, value in cells.items() if isinstance(value, str) and numbers(value) is None}
        return {"texts": dict(sorted(texts.items(), key=lambda item: -len(item[1]))[:1])}


def add_contents(alarms: Sequence[Alarm], scores: Scores, run: Run, given: ReportSettings) -> None:
    """Give the alarms' strangest records in `scores` a `picture`, or `cells` and a text model's `texts`."""
    keys = [(row["id"], row["score"]) for alarm in alarms for row in alarm.facts.get("strangest", ())]
    records = [scores.records[key] for key in keys if key in scores.records]
    columns = {column["name"] for alarm in alarms for column in alarm.facts.get("columns", ())[:2]}
    reader = Reader(run, given)
    found = 0
    for record, chunk in reader.find(records, given.inputs):
        found += 1
        record |= reader.likeness(chunk) if reader.has_vectors else reader.content(chunk, columns)
    if records and not found:
        _LOG.warning("The strangest records are not in that `inputs`. Give the files that were monitored.")


def rows_at(path: str, positions: Collection[int], stated: Stated) -> Iterator[tuple[int, Chunk]]:
    """Yield those of some positions that a table's file has, each with a chunk of its one row."""
    for chunk in chunks_at(path, positions, stated):
        for row in np.flatnonzero(np.isin(chunk.positions, list(positions))).tolist():
            yield int(chunk.positions[row]), chunk.between(row, row + 1)


def _file_of(source: str, named: Sequence[str], sources: Collection[str]) -> str | None:
    """Return the one of some files that a source is. If it has been moved, it is the one whose path ends most alike."""
    if source in named or not named:
        return source if named else None
    if files.is_local(source) and files.exists(source):  # It has not been moved, so only a copy will do.
        checksum = files.checksum(source)
        return next((path for path in named if files.checksum(path) == checksum), None)

    def likeness(one: str, other: str) -> int:
        names = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
        return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], names)))

    path = max(named, key=lambda path: likeness(source, path))
    rivals = [likeness(source, other) for other in named if other != path]
    rivals += [likeness(other, path) for other in sources if other != source]
    return path if likeness(source, path) > max(rivals, default=0) else None


def _find(records: Sequence[Row], patterns: Sequence[str], stated: Stated) -> Iterator[tuple[Row, Chunk]]:
    """Yield records, each with a chunk of its one row."""
    sources = {record["source"] for record in records}
    by_name = collections.defaultdict(list)
    for file in find_files(patterns, stated.format)[0]:
        by_name[posixpath.basename(file)].append(file)
    file_of = functools.cache(lambda source: _file_of(source, by_name[posixpath.basename(source)], sources))
    wanted: dict[str, dict[int, list[Row]]] = collections.defaultdict(dict)
    for record in records:
        if is_image(record["id"], stated.format):  # An image file's id is its path below the folder.
            named = [path for path in by_name[posixpath.basename(record["id"])] if path.endswith(f"/{record['id']}")]
            if len(named) == 1:
                yield record, next(Part(named[0], stated=stated).chunks())
                continue
        path = file_of(record["source"])
        if path and record["position"] is not None:
            wanted[path].setdefault(record["position"], []).append(record)
    for path, rows in wanted.items():
        for position, chunk in rows_at(path, rows, stated):
            for record in rows[position]:
                yield record, chunk


def _cells(chunk: Chunk, layout: Layout, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield those of some watched columns that a chunk of one record has, each with its value as text."""
    for name in names:
        entry = re.fullmatch(r"(.*)\[(\d+)]", name)
        column = layout.view(chunk).find(entry[1] if entry else name)
        if column is None:
            continue
        value = cell(column, 0)
        if entry:
            values = numbers(value)
            if values is None or values.size <= int(entry[2]):
                continue
            value = values.flat[int(entry[2])].item()
        if is_gap(value) or value != value:
            value = "missing"
        yield name, f"{value:.6g}" if isinstance(value, float) else str(value)


def _pixels(chunk: Chunk, specs: Sequence[InputSpec], layout: Layout) -> np.ndarray | None:
    """Return the pixels of a chunk's one record, if it is an image."""
    for column in chunk.columns.values():
        if images.holds_images(column) and (content := images.encoded(cell(column, 0))):
            return images.pixels(content)
    batch = decode(chunk, specs, layout, reads_time=False)
    if batch.faults:
        return None
    for name, values in batch.inputs.items():
        pixels = _as_image(np.asarray(values[0]), f"{name} {batch.binding[name][0]}")
        if pixels is not None:
            return pixels
    return None


def _as_image(values: np.ndarray, name: str) -> np.ndarray | None:
    side = math.isqrt(values.size)
    if values.shape == (side * side,) and _IMAGE_NAME.search(name):
        values = values.reshape(side, side)
    if values.ndim not in (2, 3) or values.dtype.kind not in "biuf":
        return None
    values = np.atleast_3d(values)
    if values.shape[2] not in _CHANNELS:
        values = np.moveaxis(values, 0, -1)
    if values.shape[2] not in _CHANNELS or min(values.shape[:2]) < _LEAST_SIDE:
        return None
    if values.dtype != np.uint8:  # The scale is unknown, so the record's own range is stretched over all greys.
        values = values.astype(np.float64)
        values = np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    return values


def _thumbnail(pixels: np.ndarray) -> str:
    """Return a small copy of an image, as a data address."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3])
    image.thumbnail((_SIDE, _SIDE))
    kind = "png" if image.width * image.height <= _PNG_PIXELS else "jpeg"
    content = io.BytesIO()
    image.save(content, kind)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
