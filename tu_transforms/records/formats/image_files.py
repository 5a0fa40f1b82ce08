"""Image files, one record each. They stay encoded until a model's input says what to make of them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.formats import lines
from tu_transforms.records.formats.lines import Record
from tu_transforms.records.limits import MAX_RECORD_BYTES, oversized
from tu_transforms.storage import files

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff")
_CHUNK_IMAGES = 64  # They grow a hundredfold when decoded.


def read(paths: Sequence[str], root: str, position: int = 0) -> Iterator[Chunk]:
    """Read images that are known by their paths below `root`. The first has that `position`."""
    done = 0
    for run in lines.runs(map(_record, paths), _CHUNK_IMAGES):
        names = [files.as_unicode(path) for path in paths[done : done + len(run)]]
        prefix = files.join(files.as_unicode(root), "")
        images = pa.array([None if record.problem else record.data for record in run], pa.binary())
        yield Chunk(
            files.as_unicode(root),
            {"image": images, "path": pa.array(names)},
            position + done + np.arange(len(run)),
            lines.problems(run),
            has_schema=True,
            default_ids=pa.array([name.removeprefix(prefix) for name in names]),
            replayed=("path",),
        )
        done += len(run)


def _record(path: str) -> Record:
    pieces, size = [], 0
    try:
        with files.open_file(path) as file:
            while size <= MAX_RECORD_BYTES and (piece := file.read(1 << 20)):
                pieces.append(piece)
                size += len(piece)
    except OSError as error:
        return Record(0, b"", f"the file cannot be read: {error.strerror or error}")
    if size > MAX_RECORD_BYTES:
        return Record(0, b"", oversized(size))
    return Record(0, b"".join(pieces), None if size else "the file is empty")
