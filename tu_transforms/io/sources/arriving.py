"""Reading a file that may be unfinished, or read in part already."""

import dataclasses
import zlib
from collections.abc import Generator, Iterator
from typing import IO, cast

from tu_transforms.io import files
from tu_transforms.io.inputs import Part
from tu_transforms.io.readers import text
from tu_transforms.records.chunk import Chunk

_HEAD_BYTES = 4096


class Unfinished(Exception):
    """A text file ends in the middle of a line. The lines before that one have been read."""


def fingerprint(path: str, size: int) -> int:
    """Return a checksum of how a file began when it had `size` bytes, which appending does not change."""
    with files.open_file(path) as file:
        return zlib.crc32(file.read(min(size, _HEAD_BYTES)))


def read_after(entry: files.Entry, records: int, *, whole: bool) -> Generator[Chunk, None, None]:
    """Yield what follows a file's first `records`. A last line without a newline counts only if the file is `whole`.

    Skipped chunks come out empty, so that the caller keeps control during a long skip.
    """
    is_binary = entry.path.lower().endswith((".parquet", ".npz"))
    for chunk in Part(entry.path).chunks() if is_binary else _text_chunks(entry, whole):
        skip = min(records, len(chunk))
        records -= skip
        yield dataclasses.replace(
            chunk,
            columns={name: column[skip:] for name, column in chunk.columns.items()},
            positions=chunk.positions[skip:],
            faults={row - skip: fault for row, fault in chunk.faults.items() if row >= skip},
            raw=None if chunk.raw is None else chunk.raw[skip:],
            has_schema=False,
        )


def _text_chunks(entry: files.Entry, whole: bool) -> Iterator[Chunk]:
    left = entry.size

    def lines(file: IO[bytes]) -> Iterator[bytes]:
        nonlocal left
        while left > 0 and (line := file.readline()[:left]) and (whole or line.endswith(b"\n")):
            left -= len(line)
            yield line

    read = text.read_csv if entry.path.lower().endswith(".csv") else text.read_jsonl
    with files.open_file(entry.path) as file:
        yield from read(cast(IO[bytes], lines(file)), entry.path)  # The readers only iterate over their file.
    if left:
        raise Unfinished(f"{entry.path} ends in the middle of a line")
