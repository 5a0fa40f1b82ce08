"""Finding scored records again in the input, to show what they hold."""

import collections
import contextlib
import posixpath
from collections.abc import Iterable, Iterator, Sequence

from tu_pipelines.report.pictures import picture
from tu_pipelines.report.values import Typical
from tu_transforms.alarms.rows import Row
from tu_transforms.connectors.files.finding import find_files
from tu_transforms.connectors.files.parts import Part, chunks_at
from tu_transforms.errors import TuDriftError
from tu_transforms.records.batch import decode
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.formats.readers import is_image
from tu_transforms.records.layout import Layout
from tu_transforms.records.spec import InputSpec


def add_contents(records: Iterable[Row], patterns: Sequence[str], reading: Row, encoding: str | None) -> int:
    """Give rows of scores a `picture`, or else their `departures`, and return how many were found in the input."""
    paths, typical, found = find_files(patterns)[0], None, 0
    encoding = encoding or reading.get("encoding")
    layout = Layout(
        id_column=reading["id_column"],
        features=tuple(reading["features"]),
        aliases=reading["aliases"],
        remembered={name: tuple(columns) for name, columns in reading["columns"].items()},
    )
    specs = [InputSpec(spec["name"], spec["dtype"], tuple(spec["shape"])) for spec in reading["inputs"]]
    for record, chunk in _find(records, paths, encoding):
        if chunk.at(layout.id_column) is not None and decode(chunk, [], layout).ids[0].as_py() != record["id"]:
            continue  # The file has changed.
        found += 1
        with contextlib.suppress(TuDriftError, ValueError):
            if address := picture(chunk, specs, layout):
                record["picture"] = address
                continue
        with contextlib.suppress(TuDriftError, StopIteration):
            start = (chunk for path in paths for chunk in Part(path, encoding=encoding).chunks())
            typical = typical or Typical(next(start), [layout.id_column, reading["times"][0]])
            record["departures"] = typical.departures(chunk)
    return found


def _find(records: Iterable[Row], paths: Sequence[str], encoding: str | None) -> Iterator[tuple[Row, Chunk]]:
    """Yield records, each with a chunk of its one row. A file that has been moved is known by its name."""
    by_name, wanted = collections.defaultdict(list), collections.defaultdict(list)
    for path in paths:
        by_name[posixpath.basename(path)].append(path)
    for record in records:
        if is_image(record["id"]):  # An image file's id is its path below the folder.
            named = [path for path in by_name[posixpath.basename(record["id"])] if path.endswith(f"/{record['id']}")]
            if len(named) == 1:
                yield record, next(Part(named[0]).chunks())
                continue
        named = by_name[posixpath.basename(record["source"])]
        named = [record["source"]] if record["source"] in named else named
        if len(named) == 1 and record["position"] is not None:
            wanted[named[0]].append(record)
    for path, rows in wanted.items():
        for chunk in chunks_at(path, [row["position"] for row in rows], encoding):
            for record in rows:
                if 0 <= (row := record["position"] - chunk.positions[0]) < len(chunk):
                    yield record, chunk.between(row, row + 1)
