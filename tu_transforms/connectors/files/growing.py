"""Reading a file that may be unfinished, or read in part already."""

import dataclasses
import zlib
from collections.abc import Generator

from tu_transforms.connectors.files.parts import Part
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.formats.lines import Unfinished
from tu_transforms.records.formats.readers import is_image
from tu_transforms.storage import files

_HEAD_BYTES = 4096


def fingerprint(path: str, size: int) -> int:
    """Return a checksum of how a file began when it had `size` bytes, which appending does not change."""
    with files.open_file(path) as file:
        return zlib.crc32(file.read(min(size, _HEAD_BYTES)))


def read_after(
    entry: files.Entry, records: int, *, whole: bool, root: str, encoding: str | None
) -> Generator[Chunk, None, None]:
    """Yield what follows a file's first `records`. An unfinished last record counts only if the file is `whole`.

    Skipped chunks come out empty, so that the caller keeps control during a long skip. Images are named from `root`.
    """
    whole = whole and _size(entry.path) == entry.size
    for chunk in Part(entry.path, root=root, encoding=encoding).chunks(whole=whole):
        if is_image(entry.path):
            if not whole and (chunk.faults or not _is_complete(chunk.columns["image"][0].as_py())):
                raise Unfinished(f"{entry.path} is not a whole image")
            # Arrivals have no stable place in their folder.
            chunk = dataclasses.replace(chunk, source=files.as_unicode(entry.path))
        skip = min(records, len(chunk))
        records -= skip
        yield dataclasses.replace(chunk.between(skip, len(chunk)), has_schema=False)


def _size(path: str) -> int:
    return sum(entry.size for entry in files.match(path) if entry.path == path)


def _is_complete(image: bytes) -> bool:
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
