"""Which files an input stands for, and what they are."""

import errno
import gzip

import pandas as pd
import pytest

from tests.support import as_json, records, save, stream, tu
from tu_transforms.connectors.files.source import FolderSource
from tu_transforms.errors import InputError
from tu_transforms.records.finding import find_files
from tu_transforms.settings import Stated
from tu_transforms.storage import files

LINES = ("\n".join(as_json(stream([0]))) + "\n").encode()


def test_format_says_what_a_file_is_and_the_refusal_names_it(world, tmp_path):
    save(stream([0]), tmp_path / "athena" / "20250301_101010_00001_abcde_0")
    (tmp_path / "athena" / "README.md").write_text("words")
    assert "--format" in world.monitor(tmp_path / "athena", tmp_path / "a", status=2).err
    assert len(world.run(tmp_path / "athena", tmp_path / "a", "--format", "parquet").scores["id"]) == 100
    (tmp_path / "lines.parquet").write_bytes(gzip.compress(LINES))
    assert "--format" in world.monitor(tmp_path / "lines.parquet", tmp_path / "b", status=2).err
    assert len(world.run(tmp_path / "lines.parquet", tmp_path / "b", "--format", "json").scores["id"]) == 100
    (tmp_path / "a.xlsx").write_bytes(b"PK")
    assert "as CSV" in world.monitor(tmp_path / "a.xlsx", tmp_path / "c", status=2).err


def test_format_holds_under_follow(tmp_path):
    (tmp_path / "0001").write_bytes(LINES)
    source = FolderSource(str(tmp_path), positions=None, stated=Stated("jsonl"), settle=0)
    assert sum(len(chunk) for _ in range(3) for _, chunk in source.poll(0.2).chunks) == 100


def test_a_guessed_encoding_is_said(world, tmp_path, caplog):
    frame = pd.DataFrame(records(30, 0)).add_prefix("f").assign(city="Zürich")
    frame.to_csv(tmp_path / "a.csv", index=False, encoding="cp1252")
    result = world.monitor(tmp_path / "a.csv", tmp_path / "out", "--window", "30", "--segment-by", "city")
    assert "cp1250" in result.err + caplog.text


def test_a_folder_means_the_same_by_name_and_by_glob(tmp_path):
    for name in ("in/day=1/a.csv", "in/_temporary/0/a.csv", "elsewhere/b.csv"):
        files.write(str(tmp_path / name), b"x\n1\n")
    for link, target in (("linked", "../elsewhere"), ("a-latest", "day=1"), ("day=1/up", "..")):
        (tmp_path / "in" / link).symlink_to(target)
    for pattern in ("in", "in/*", "in/*/*.csv"):
        found = find_files([str(tmp_path / pattern)])[0]
        assert found == [str(tmp_path / "in/day=1/a.csv"), str(tmp_path / "in/linked/b.csv")], pattern


@pytest.mark.parametrize(
    ("log", "data", "kind"),
    [
        ("_delta_log/0.json", "day=1", "Delta Lake"),
        (".hoodie/hoodie.properties", ".", "Hudi"),
        ("metadata/v1.metadata.json", "data/day=1", "Iceberg"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(tmp_path, log, data, kind):
    files.write(str(tmp_path / log), b"{}")
    save(stream([0]), tmp_path / data / "a.parquet")
    for pattern in (str(tmp_path), f"{tmp_path}/**/*.parquet"):
        with pytest.raises(InputError, match=kind):
            find_files([pattern])
    with pytest.raises(InputError, match=kind):
        FolderSource(str(tmp_path), positions=None)
    assert len(find_files([f"{tmp_path}/**/*.parquet"], "parquet")[0]) == 1


def test_an_order_that_looks_accidental_is_pointed_out(world, tmp_path):
    frame = pd.DataFrame(records(600, 0)).add_prefix("f")
    for name, data in (("meant", frame), ("sorted", frame.sort_index(axis=1))):
        data.to_parquet(source := tmp_path / f"{name}.parquet")
        said = tu("reference", "--model", world.model, "--input", source, "--output", tmp_path / name).out
        assert ("sorted as text" in said) == (name == "sorted")


def test_a_full_disk_gets_a_message(world, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files, "move", full)
    said = world.monitor(save(stream([0]), tmp_path / "a.parquet"), tmp_path / "out", status=2).err
    assert "No space left" in said and "Traceback" not in said
