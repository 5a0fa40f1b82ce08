"""The reference's Parquet file: a manifest in its metadata, and one row per array. See docs/formats.md."""

import hashlib
import io
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tu_transforms.errors import StorageError
from tu_transforms.settings import CLASSIFICATION, PathLike
from tu_transforms.storage import files, versions

FORMAT_VERSION = 3

_FILE_NAME = "reference.parquet"
_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "layer": pa.string(),
        "predicted_class": pa.int32(),
        "count": pa.int64(),
        "dtype": pa.string(),
        "shape": pa.list_(pa.int64()),
        "values": pa.large_list(pa.float64()),
        "integers": pa.large_list(pa.int64()),
        "texts": pa.large_list(pa.binary()),
    }
)


@dataclass(frozen=True)
class Row:
    """One stored array, and for a Fréchet mean what it is the mean of."""

    name: str
    array: np.ndarray
    layer: str | None = None
    predicted_class: int | None = None
    count: int | None = None


def location(path: PathLike) -> str:
    """Return the file that a reference's path stands for: the path itself, or one inside that folder."""
    text = files.absolute(path)
    return (
        text
        if text.endswith(".parquet") and not files.exists(files.join(text, _FILE_NAME))
        else files.join(text, _FILE_NAME)
    )


def to_bytes(manifest: dict[str, Any], rows: list[Row]) -> bytes:
    """Return the content of the file."""
    metadata = {
        "tu.format": "reference",
        "tu.format_version": str(FORMAT_VERSION),
        "tu.manifest": json.dumps(manifest),
        "tu.checksum": _checksum(manifest, rows),
    }
    table = pa.Table.from_pylist([_encode(row) for row in rows], _SCHEMA.with_metadata(metadata))
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd", use_dictionary=False)
    return buffer.getvalue()


def write(path: PathLike, manifest: dict[str, Any], rows: list[Row]) -> None:
    """Write the file in one atomic step, so that a killed build leaves what was there before."""
    check_target(path)
    files.write(location(path), to_bytes(manifest, rows))


def read(path: PathLike) -> tuple[dict[str, Any], list[Row]]:
    """Return the manifest and the rows, or raise StorageError."""
    file = location(path)
    if not files.exists(file):
        raise StorageError(f"There is no reference at {path}. Build one with `tu reference` or BuildReference.")
    try:
        return from_bytes(files.read(file), file)
    except OSError as error:
        raise StorageError(f"Cannot read the reference {file} ({error}). Check its permissions.") from None


def from_bytes(content: bytes, file: str = "in memory") -> tuple[dict[str, Any], list[Row]]:
    """Return the manifest, as this release writes it, and the rows."""
    try:
        parquet = pq.ParquetFile(pa.BufferReader(content))
        metadata = {key.decode(): value.decode() for key, value in (parquet.metadata.metadata or {}).items()}
        if metadata.get("tu.format") != "reference":
            raise StorageError(f"{file} is not a reference. Build one with `tu reference` or BuildReference.")
        version = int(metadata["tu.format_version"])
        versions.require_known(file, version, FORMAT_VERSION)
        manifest = json.loads(metadata["tu.manifest"])
        table = parquet.read(use_threads=False)
        table.validate(full=True)
        rows = [_decode(table, index) for index in range(len(table))]
        if _checksum(manifest, rows) != metadata["tu.checksum"]:
            raise ValueError("its checksum does not match")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
        raise StorageError(f"The reference {file} is damaged ({error}). Copy or build it again.") from None
    if version == 1:
        _complete_version_1(manifest)
    if version < 3:
        rows = _rows_of_version_2(rows)
    return manifest, rows


def _complete_version_1(manifest: dict[str, Any]) -> None:
    """Version 1 knew only classifiers, and neither columns, labels nor seasons."""
    manifest["model"] |= {"class_names": [], "task": CLASSIFICATION, "inner": []}
    manifest |= {"season": None, "timezone": "UTC", "watched": [], "labels": None}
    manifest["outdated"] = "this reference is of format 1. Build it again to have columns named and accuracy estimated."


def _rows_of_version_2(rows: list[Row]) -> list[Row]:
    """Its history was a second sample of the calibration records, and it compared each cell only with the usual."""
    kept = [row for row in rows if not row.name.startswith("history/")]
    for row in rows:
        if row.name == "impact/changes":
            swaps = [np.abs(cells[:, None] - cells).mean(axis=(2, 3)) for cells in row.array]
            kept.append(Row("impact/swaps", np.minimum(np.array(swaps, np.float32), 1)))
    return kept


def check_target(path: PathLike) -> None:
    """Refuse to write a reference over a Parquet file that is something else."""
    file = location(path)
    if files.is_local(file) and files.exists(files.absolute(path)) and file != files.absolute(path):
        raise StorageError(f"{path} is a file. Give `output` a folder, or a name that ends in .parquet.")
    if files.exists(file):
        try:
            with files.open_file(file) as stream:
                foreign = (pq.read_metadata(stream).metadata or {}).get(b"tu.format") != b"reference"
        except (OSError, pa.ArrowException):
            foreign = False
        if foreign:
            raise StorageError(f"{file} holds data that is not a reference. Choose another `output`.")


def _encode(row: Row) -> dict[str, Any]:
    flat, kind = row.array.ravel(), row.array.dtype.kind
    content: dict[str, Any]
    if kind == "O":
        content = {"texts": [_as_bytes(item) for item in flat]}
    else:
        content = {"values": flat.astype(np.float64)} if kind == "f" else {"integers": flat.astype(np.int64)}
    labels = {"name": row.name, "layer": row.layer, "predicted_class": row.predicted_class, "count": row.count}
    return labels | {"dtype": row.array.dtype.name, "shape": row.array.shape} | content


def _decode(table: pa.Table, index: int) -> Row:
    name, layer, label, count, dtype, shape = (table[column][index].as_py() for column in _SCHEMA.names[:6])
    column = {"O": "texts", "f": "values"}.get(np.dtype(dtype).kind, "integers")
    array = table[column][index].values.to_numpy(zero_copy_only=False).astype(dtype).reshape(shape)
    return Row(name, array, layer, label, count)


def _checksum(manifest: dict[str, Any], rows: list[Row]) -> str:
    digest = hashlib.sha256(json.dumps(manifest).encode())
    for row in rows:
        array = row.array
        digest.update(json.dumps([row.name, row.layer, row.predicted_class, row.count, array.shape]).encode())
        digest.update(b"\0".join(map(_as_bytes, array.flat)) if array.dtype == object else array.tobytes())
    return digest.hexdigest()


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text
