"""TFRecord files of `tf.Example`, read without TensorFlow."""

import functools
import struct
from collections.abc import Iterator
from typing import IO

import google_crc32c

from tu_transforms.records.chunk import Chunk
from tu_transforms.records.examples import parse_example
from tu_transforms.records.formats import lines
from tu_transforms.records.formats.json_text import one_by_one
from tu_transforms.records.formats.lines import Record, Unfinished
from tu_transforms.records.limits import KEPT_BYTES, MAX_RECORD_BYTES, oversized

_CUT_OFF = "cut off: the file ends within this record"


def read(file: IO[bytes], source: str, *, whole: bool = True, encoding: str | None = None) -> Iterator[Chunk]:
    """Read one record per Example. A damaged Example is a fault, but a damaged length hides all that follows."""
    parse = functools.partial(one_by_one, parse=parse_example, prefix="not a tf.Example: ")
    return lines.chunks(source, _records(file, whole), parse)


def checksum(data: bytes) -> bytes:
    """Return the masked CRC-32C that follows a length or a record."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _records(file: IO[bytes], whole: bool) -> Iterator[Record]:
    while header := file.read(12):
        record = _record(file, header) if len(header) == 12 else Record(0, header, _CUT_OFF)
        if record.problem == _CUT_OFF and not whole:
            raise Unfinished("its last record has no end")
        yield record


def _record(file: IO[bytes], header: bytes) -> Record:
    if checksum(header[:8]) != header[8:]:
        raise ValueError(f"the record length before byte {file.tell():,} fails its checksum")
    (size,) = struct.unpack("<Q", header[:8])
    if size > MAX_RECORD_BYTES:
        start = file.read(KEPT_BYTES)
        left = size + 4 - len(start)
        while left and (skipped := file.read(min(left, 1 << 20))):
            left -= len(skipped)
        return Record(0, start, _CUT_OFF if left else oversized(size))
    data, stored = file.read(size), file.read(4)
    if len(stored) < 4:
        return Record(0, data, _CUT_OFF)
    return Record(0, data, None if stored == checksum(data) else "damaged: the record fails its checksum")
