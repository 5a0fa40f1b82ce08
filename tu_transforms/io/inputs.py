"""Input files: finding them, splitting them into parts, and reading a part."""

import contextlib
import dataclasses
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import pyarrow as pa

from tu_transforms.errors import InputError, TuDriftError
from tu_transforms.io import files
from tu_transforms.io.readers import arrays, parquet, text
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.layout import listing

_READERS: dict[str, Callable[[IO[bytes], str], Iterator[Chunk]]] = {
    ".parquet": parquet.read,
    ".jsonl": text.read_jsonl,
    ".ndjson": text.read_jsonl,
    ".json": text.read_jsonl,
    ".csv": text.read_csv,
    ".npz": arrays.read_npz,
}
_DAMAGE = (OSError, ValueError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Part:
    """A file, or some row groups of one: the unit of work that is handed to a worker."""

    path: str
    row_groups: range | None = None
    records_before: int = 0

    def chunks(self) -> Iterator[Chunk]:
        """Read the part. A damaged file raises InputError."""
        with _opened(self.path) as file:
            if self.row_groups is None:
                chunks = _READERS[_suffix(self.path)](file, self.path)
            else:
                chunks = parquet.read(file, self.path, self.row_groups)
            for chunk in chunks:
                yield dataclasses.replace(chunk, records_before=self.records_before)


def is_readable(path: str) -> bool:
    """Say whether a file's name is that of a known format."""
    return _suffix(path) in _READERS


def find_files(patterns: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the record files that paths, folders and globs stand for, sorted, and the files of no known format."""
    found: set[str] = set()
    for pattern in patterns:
        paths = [entry.path for entry in files.match(files.absolute(pattern))]
        if not paths:
            raise InputError(f"No file matches {pattern}. Check the path.")
        if not any(map(is_readable, paths)):
            raise InputError(f"The format of {listing(paths, 3)} is unknown. Names must end in {', '.join(_READERS)}.")
        found.update(paths)
    return sorted(filter(is_readable, found)), sorted(path for path in found if not is_readable(path))


def plan(paths: Sequence[str], *, numbered: bool = False, before: int = 0) -> list[Part]:
    """Split files into parts. `numbered` counts their records first, which count windows need, from `before`."""
    parts: list[Part] = []
    for path in paths:
        if _suffix(path) == ".parquet":
            with _opened(path) as file:
                parts += [Part(path, groups, before) for groups in parquet.pieces(file)]
                before += parquet.count(file) if numbered else 0
        else:
            parts.append(Part(path, None, before))
            before += sum(map(len, Part(path).chunks())) if numbered and path != paths[-1] else 0
    return parts


def _suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


@contextlib.contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    try:
        with files.open_file(path) as file:
            yield file
    except TuDriftError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} cannot be read: {error}. Repair the file, or take it out of the input.") from None
