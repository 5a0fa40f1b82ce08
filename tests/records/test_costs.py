"""A small file takes little memory, and a bucket gets few requests."""

import gzip
import tracemalloc
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, fs

from tu_pipelines.launch import preflight
from tu_transforms.records.limits import CHUNK_BYTES
from tu_transforms.records.parts import Part
from tu_transforms.settings import UNSTATED
from tu_transforms.storage import buckets


@pytest.mark.parametrize("nested", [False, True])
def test_a_text_that_is_stored_once_for_many_rows_comes_in_small_chunks(tmp_path, nested):
    note = pa.DictionaryArray.from_arrays(pa.array([0] * 300, pa.int32()), ["x" * 500_000])
    note = pa.ListArray.from_arrays(range(301), note) if nested else note
    pq.write_table(pa.table({"note": note}), tmp_path / "a.parquet", store_schema=False)
    sizes = [(len(chunk), chunk.columns["note"].nbytes) for chunk in Part(str(tmp_path / "a.parquet")).chunks()]
    assert sum(rows for rows, _ in sizes) == 300 and max(size for _, size in sizes) <= CHUNK_BYTES


def test_so_does_one_in_an_arrow_file(tmp_path):
    note = pa.DictionaryArray.from_arrays(pa.array([0] * 300, pa.int32()), ["x" * 500_000])
    feather.write_feather(pa.table({"note": note}), tmp_path / "a.arrow")
    assert max(chunk.columns["note"].nbytes for chunk in Part(str(tmp_path / "a.arrow")).chunks()) <= CHUNK_BYTES


def test_a_record_of_millions_of_objects_is_refused_unparsed(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b'{"n":1}\n{"n":[' + b"{}," * 3_000_000 + b"{}]}\n", 1))
    tracemalloc.start()
    (chunk,) = Part(str(tmp_path / "a.jsonl.gz")).chunks()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(chunk.faults) == [1] and "8,000,000 values" in chunk.faults[1].reason
    assert peak < 100e6


def test_a_bucket_is_listed_by_folder_and_each_small_file_is_fetched_once(tmp_path, monkeypatch):
    (tmp_path / "bucket" / "in").mkdir(parents=True)
    for number in range(100):
        pq.write_table(pa.table({"n": range(1000)}), tmp_path / "bucket" / "in" / f"{number}.parquet")
    bucket = mock.Mock(wraps=fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))
    monkeypatch.setattr(buckets, "file_system", lambda *_: bucket)
    parts = preflight.find_parts(["gs://bucket/in"], UNSTATED)
    assert preflight.fingerprint(parts) and not bucket.open_input_file.called
    assert bucket.get_file_info.call_count == 9  # All but one look for a table's log.
    assert sum(len(chunk) for part in parts for chunk in part.chunks()) == 100_000
    assert bucket.open_input_file.call_count == 100
