"""Which reader takes a file, by the end of its name. A new file format is a reader and a line here."""

import contextlib
import gzip
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import IO, cast

from tu_transforms.errors import InputError, TuDriftError
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.formats import arrays, arrow, image_files, json_text, parquet, tfrecord
from tu_transforms.records.formats.csv import reader
from tu_transforms.records.formats.lines import Unfinished
from tu_transforms.records.layout import listing
from tu_transforms.storage import files

SEQUENTIAL: dict[str, Callable[..., Iterator[Chunk]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_text.read),
    **dict.fromkeys((".csv", ".tsv", ".txt"), reader.read),
    **dict.fromkeys((".tfrecord", ".tfrecords", ".tfrec"), tfrecord.read),
}
"""The formats that are read from front to back, and so can be gzipped or still growing."""
PARQUET = (".parquet", ".parq", ".pq")
INDEXED: dict[str, Callable[[IO[bytes], str], Iterator[Chunk]]] = {
    **dict.fromkeys(PARQUET, parquet.read),
    **dict.fromkeys((".arrow", ".feather", ".ipc", ".arrows"), arrow.read),
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
}
_SUFFIX = re.compile(r"(\.[a-z]+)(?:-\d+-of-\d+)?(\.gz)?(?:-\d+-of-\d+)?$")


def is_image(path: str) -> bool:
    return path.lower().endswith(image_files.SUFFIXES)


def suffix_of(path: str) -> str:
    """Return the suffix that gives a file's format, before any shard number or .gz, or nothing if it is unknown."""
    match = _SUFFIX.search(path.lower())
    if match and (match[1] in SEQUENTIAL or is_image(path) or (match[1] in INDEXED and not match[2])):
        return match[1]
    return ""


def unknown_format(paths: Sequence[str]) -> InputError:
    """Return the error for files that no reader takes."""
    names = listing([posixpath.basename(path) for path in paths], 3)
    return InputError(
        f"The format of {names} is unknown. Names must end in {', '.join([*INDEXED, *image_files.SUFFIXES])}, "
        f"or in {', '.join(SEQUENTIAL)} with or without .gz. A .txt file is read only if the path or glob ends in it."
    )


@contextlib.contextmanager
def opened(path: str) -> Iterator[IO[bytes]]:
    """Open a file for its reader, and turn whatever the reader raises into an InputError."""
    match = _SUFFIX.search(path.lower())
    try:
        with files.open_file(path) as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if match and match[2] else file
    except (TuDriftError, Unfinished):
        raise
    except Exception as error:  # Given damaged bytes, the parsers of zip, NumPy and Arrow raise errors of every kind.
        cause = str(error)[:300].strip().rstrip(".") or type(error).__name__
        raise InputError(f"{path} cannot be read: {cause}. Repair the file, or take it out of the input.") from error
