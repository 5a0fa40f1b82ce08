"""Finding scored records again in the input, to show what they hold."""

import collections
import contextlib
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from tu_pipelines.report.pictures import picture
from tu_transforms.alarms.rows import Row
from tu_transforms.errors import TuDriftError
from tu_transforms.records.batch import decode
from tu_transforms.records.cell_text import is_gap, numbers
from tu_transforms.records.chunk import Chunk, cell
from tu_transforms.records.finding import find_files
from tu_transforms.records.formats.readers import is_image
from tu_transforms.records.layout import Layout
from tu_transforms.records.parts import Part, chunks_at
from tu_transforms.records.spec import InputSpec
from tu_transforms.settings import Stated


def add_contents(
    records: Iterable[Row], patterns: Sequence[str], reading: Row, given: Stated, columns: Collection[str]
) -> int:
    """Give rows of scores a `picture`, or `cells` and a text model's `texts`. Return how many are in the input."""
    stated = Stated(reading.get("format") or given.format, given.encoding or reading.get("encoding"))
    paths, found = find_files(patterns, stated.format)[0], 0
    layout = Layout(
        id_column=reading["id_column"],
        features=tuple(reading["features"]),
        aliases=reading["aliases"],
        remembered={name: tuple(columns) for name, columns in reading["columns"].items()},
    )
    specs = [InputSpec(spec["name"], spec["dtype"], tuple(spec["shape"])) for spec in reading["inputs"]]
    texts = reading["columns"].get(specs[0].name, [])[:1] if [spec.dtype for spec in specs] == ["string"] else []
    for record, chunk in _find(records, paths, stated):
        if chunk.at(layout.id_column) is not None and decode(chunk, [], layout).ids[0].as_py() != record["id"]:
            continue  # The file has changed.
        found += 1
        with contextlib.suppress(TuDriftError, ValueError):
            if address := picture(chunk, specs, layout):
                record["picture"] = address
                continue
        with contextlib.suppress(TuDriftError):
            record["cells"] = {name: text for name in columns if (text := _cell(chunk, layout, name)) is not None}
            record["texts"] = {name: text for name in texts if (text := _cell(chunk, layout, name)) is not None}
    return found


def _cell(chunk: Chunk, layout: Layout, name: str) -> str | None:
    """Return the value of a watched column in a chunk's one record, or None if it has no such column."""
    entry = re.fullmatch(r"(.*)\[(\d+)]", name)
    if (column := layout.view(chunk).find(entry[1] if entry else name)) is None:
        return None
    value = cell(column, 0)
    if entry:
        if (values := numbers(value)) is None or values.size <= int(entry[2]):
            return None
        value = values.flat[int(entry[2])].item()
    return "missing" if is_gap(value) or value != value else f"{value:.6g}" if isinstance(value, float) else str(value)


def _find(records: Iterable[Row], paths: Sequence[str], stated: Stated) -> Iterator[tuple[Row, Chunk]]:
    """Yield records, each with a chunk of its one row. A file that has been moved is known by its name."""
    by_name, wanted = collections.defaultdict(list), collections.defaultdict(list)
    for path in paths:
        by_name[posixpath.basename(path)].append(path)
    for record in records:
        if is_image(record["id"], stated.format):  # An image file's id is its path below the folder.
            named = [path for path in by_name[posixpath.basename(record["id"])] if path.endswith(f"/{record['id']}")]
            if len(named) == 1:
                yield record, next(Part(named[0], stated=stated).chunks())
                continue
        named = by_name[posixpath.basename(record["source"])]
        named = [record["source"]] if record["source"] in named else named
        if len(named) == 1 and record["position"] is not None:
            wanted[named[0]].append(record)
    for path, rows in wanted.items():
        for chunk in chunks_at(path, [row["position"] for row in rows], stated):
            for record in rows:
                if 0 <= (row := record["position"] - chunk.positions[0]) < len(chunk):
                    yield record, chunk.between(row, row + 1)
