"""Windows gives paths with backslashes, and takes both kinds. Here the storage layer meets a system that does so."""

import glob
import ntpath
import os
import types

import pytest

from tests.support import Output, save, stream
from tu_transforms.storage import files


def windows_like(function):
    def slashed(value):
        return value.replace("\\", "/") if isinstance(value, str) else value

    def call(*arguments, **options):
        result = function(*map(slashed, arguments), **options)
        if isinstance(result, types.GeneratorType):
            return ((root.replace("/", "\\"), *rest) for root, *rest in result)
        if isinstance(result, list):
            return [path.replace("/", "\\") for path in result]
        return result.replace("/", "\\") if isinstance(result, str) else result

    return call


def module_like(module, names, **others):
    return types.SimpleNamespace(
        **vars(module) | {name: windows_like(getattr(module, name)) for name in names} | others
    )


@pytest.fixture
def windows(monkeypatch):
    path = module_like(os.path, ["abspath", "realpath", "isfile", "isdir", "islink"], join=ntpath.join)
    system = module_like(os, ["walk", "stat", "replace", "remove"], path=path, sep="\\")
    monkeypatch.setattr(files, "os", system)
    monkeypatch.setattr(files, "glob", module_like(glob, ["glob"]))
    monkeypatch.setattr(files, "open", windows_like(open), raising=False)


def test_nights_find_each_other_and_their_alerts_are_delivered(world, tmp_path, windows):
    sink = tmp_path / "sent.jsonl"
    for night, minutes in (("a", [1.0, 1.0]), ("b", [None, None, 0, 0, 0])):
        save(stream(minutes), tmp_path / "in" / night / "day.parquet")
        save(stream([0]), tmp_path / "in" / night / "_temporary" / "day.parquet")
        pattern = f"{tmp_path}\\in\\{night}*"
        world.monitor(pattern, tmp_path / "out" / night, "--state-in", tmp_path / "out", "--alerts", sink)
    assert Output(tmp_path / "out/b").story == [("shift", "resolved", 3)]
    assert len(Output(tmp_path / "out/b").scores["id"]) == 300
    assert len(sink.read_text().splitlines()) == 2


def test_a_path_in_a_config_file_may_have_a_drive(windows):
    assert files.located("D:\\models\\v1", "C:/project") == "D:/models/v1"
    assert files.located("models\\v1", "C:/project") == "C:/project/models/v1"
