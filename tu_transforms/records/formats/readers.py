"""Which reader takes a file, by the end of its name or by `format`. A new file format is a reader and a line here."""

import bz2
import contextlib
import gzip
import lzma
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from tu_transforms.errors import InputError, TuDriftError
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.formats import arrays, csv, image_files, json_text, tables, tfrecord
from tu_transforms.records.formats.lines import Unfinished
from tu_transforms.records.layout import listing
from tu_transforms.settings import FORMATS
from tu_transforms.storage import files

_TFRECORD = (".tfrecord", ".tfrecords", ".tfrec", ".record", "_tfrecord")
SEQUENTIAL: dict[str, Callable[..., Iterator[Chunk]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_text.read),
    **dict.fromkeys((".csv", ".tsv", ".txt"), csv.read),
    **dict.fromkeys(_TFRECORD, tfrecord.read),
}
"""The formats that are read from front to back, and so can be compressed or still growing."""
PARQUET = (".parquet", ".parq", ".pq")
INDEXED: dict[str, Callable[[IO[bytes], str], Iterator[Chunk]]] = {
    **dict.fromkeys(PARQUET, tables.read_parquet),
    **dict.fromkeys((".arrow", ".feather", ".ipc", ".arrows"), tables.read_arrow),
    ".orc": tables.read_orc,
    ".avro": tables.read_avro,
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
}
_SUFFIX = re.compile(r"([._][a-z]+)(?:-\d+-of-\d+)?(\.(?:gz|bz2|xz))?(?:-\d+-of-\d+)?$")
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}
_NOT_READ = {
    (".xlsx", ".xls", ".xlsm", ".ods"): "Spreadsheets are not read. Save the sheet as CSV.",
    (".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".zst"): "Archives are not read. Unpack it.",
    (".pkl", ".pickle"): "A pickle is never opened, since that can run any code. Save the records as Parquet.",
}


def is_image(path: str, format: str | None = None) -> bool:
    return format == "image" if format else path.lower().endswith(image_files.SUFFIXES)


def suffix_of(path: str, format: str | None = None) -> str:
    """Return the suffix that stands for a file's format, or nothing if it is unknown."""
    if format:
        return f".{format.removesuffix('.gz')}"
    match = _SUFFIX.search(path.lower())
    if match and (match[1] in SEQUENTIAL or is_image(path) or (match[1] in INDEXED and not match[2])):
        return match[1]
    return ""


def unknown_format(paths: Sequence[str]) -> InputError:
    """Return the error for files that no reader takes."""
    names = listing([posixpath.basename(path) for path in paths], 3)
    for suffixes, advice in _NOT_READ.items():
        if paths[0].lower().endswith(suffixes):
            return InputError(f"Cannot read {names}. {advice}")
    return InputError(f"The format of {names} is unknown. Say what it is with `format`: {', '.join(FORMATS)}.")


@contextlib.contextmanager
def opened(path: str, suffix: str = "") -> Iterator[IO[bytes]]:
    """Open a file for its reader, unpacked, and turn whatever the reader raises into an InputError."""
    try:
        with files.open_file(path) as file:
            start = file.read(12)
            file.seek(0)
            is_plain = suffix not in SEQUENTIAL or (suffix in _TFRECORD and tfrecord.checksum(start[:8]) == start[8:])
            yield file if is_plain or start[:3] not in _UNPACKERS else _UNPACKERS[start[:3]](file)
    except (TuDriftError, Unfinished):
        raise
    except Exception as error:  # Given damaged bytes, the parsers of zip, NumPy and Arrow raise errors of every kind.
        cause = str(error)[:300].strip().rstrip(".") or type(error).__name__
        raise InputError(
            f"{path} cannot be read: {cause}. Repair the file, or take it out of the input. "
            "If it is not what its name says, give `format`."
        ) from error
