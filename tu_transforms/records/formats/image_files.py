"""Image files, one record each. They stay encoded until a model's input says what to make of them."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tu_transforms.records.chunk import Chunk, Column, Faults
from tu_transforms.records.formats import lines
from tu_transforms.records.formats.lines import Record
from tu_transforms.records.limits import MAX_RECORD_BYTES, oversized
from tu_transforms.storage import files

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff")
_CHUNK_IMAGES = 64  # They grow a hundredfold when decoded.


def read(paths: Sequence[str], root: str, position: int) -> Iterator[Chunk]:
    """Read images that are known by their paths below `root`. The first has that `position`."""
    root = files.as_unicode(root)
    for chunk in lines.chunks(root, map(_record, paths), _column, _CHUNK_IMAGES):
        names = [files.as_unicode(paths[row]) for row in chunk.positions]
        yield Chunk(
            root,
            {**chunk.columns, "path": pa.array(names)},
            position + chunk.positions,
            chunk.faults,
            has_schema=True,
            default_ids=pa.array([name.removeprefix(files.join(root, "")) for name in names]),
            replayed=("path",),
        )


def _column(images: list[bytes]) -> tuple[dict[str, Column], Faults]:
    return {"image": pa.array([image or None for image in images], pa.binary())}, {}


def _record(path: str) -> Record:
    try:
        with files.open_file(path) as file:
            size = files.size_of(file)
            if size > MAX_RECORD_BYTES:
                return Record(0, b"", oversized(size))
            return Record(0, file.read(size), None if size else "the file is empty")
    except OSError as error:
        return Record(0, b"", f"the file cannot be read: {error.strerror or error}")


def is_complete(image: bytes) -> bool:
    """Say whether an image has its end, without decoding it."""
    if image.startswith(b"\x89PNG"):
        return b"IEND" in image[-64:]
    if image.startswith(b"\xff\xd8"):
        return image.rfind(b"\xff\xd9") > image.rfind(b"\xff\xda") >= 0 or image.endswith(b"\xff\xd9")
    if image.startswith(b"RIFF"):
        return len(image) >= 8 + int.from_bytes(image[4:8], "little")
    if image.startswith(b"BM"):
        return len(image) >= int.from_bytes(image[2:6], "little")
    return not image.startswith(b"GIF") or image.endswith(b";")
