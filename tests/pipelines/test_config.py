import json
import shutil

import pytest

from tests.support import Output, save, stream, tu
from tu_transforms.settings import as_flags


@pytest.fixture
def project(world, tmp_path):
    shutil.copytree(world.model, tmp_path / "model")
    shutil.copy(world.train, tmp_path)
    save(stream([0, 2.0]), tmp_path / "live" / "a.parquet")
    return tmp_path


def settings_of(folder):
    return json.loads((folder / "_state.json").read_text())["run"]


def test_one_file_serves_both_commands_from_any_folder_and_flags_win(project):
    (project / "tu.toml").write_text(
        """\ufeff
        model = "model"
        false-alarm-rate = 0.01
        [reference]
        input = "train.parquet"
        output = "ref"
        layers = ["dense_1", "dense_2"]
        [monitor]
        reference = "ref"
        input = ["live/*.parquet"]
        output = "out"
        window = 100
        min_effect = 0.5
        alerts = "sent.jsonl"
        fail-on-alarm = true
        column = { x = "x" }
        """.replace("\n", "\r\n")
    )
    assert "dense_1, dense_2" in tu("reference", "--config", project / "tu.toml").out
    tu("monitor", "--min-effect", "0.3", "--config", project / "tu.toml", status=3)
    run = settings_of(project / "out")
    assert (run["window"], run["min_effect"], run["false_alarm_rate"], run["quantile"]) == ("100", 0.3, 0.01, 0.99)
    assert run["reading"]["aliases"] == {"x": "x"}
    assert [json.loads((project / "sent.jsonl").read_text())] == Output(project / "out").alerts


def test_paths_within_pairs_are_relative_too(world, project):
    (project / "tu.toml").write_text(
        f'model = "model"\nreference = "{world.reference}"\ninput = "train.parquet"\njson = true\n'
        f'against = ["live=live"]\ncandidate = ["model={world.reference}"]'
    )
    assert json.loads(tu("evaluate", "--config", project / "tu.toml").out)["against"]["live"]["count"] == 200
    assert json.loads(tu("select", "--config", project / "tu.toml").out)["candidates"][0]["count"] == 3000


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('windw = "5m"', "unknown key 'windw'. Did you mean 'window'?"),
        ("[monitr]", "unknown key 'monitr'"),
        ("[reference]\nfollow = true", "unknown key 'follow'"),
        ('follow = "no"', "Give true or false"),
        ('window = ["5m"]', "Give one text or number"),
        ('quantile = "high"', "--quantile"),
        ("window = 5m", "line 1"),
        ('encoding = "klingon"', "no encoding 'klingon'"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(world, tmp_path, text, said):
    (tmp_path / "tu.toml").write_text(text)
    assert said in world.monitor(world.train, tmp_path / "out", "--config", tmp_path / "tu.toml", status=2).err


def test_a_named_encoding_is_believed(world, tmp_path):
    data = stream([0])
    rows = [",".join(["Łódź", row["timestamp"].isoformat(), *map(str, row["x"])]) for row in data.to_pylist()]
    header = ",".join(["city", "timestamp", *(f"f{index}" for index in range(12))])
    (tmp_path / "in.csv").write_text("\n".join([header, *rows]), encoding="cp1250")
    output = world.run(tmp_path / "in.csv", tmp_path / "out", "--encoding", "cp1250", "--segment-by", "city")
    assert output.scores["segment"] == ["Łódź"] * 100


def test_a_message_gets_flags_but_the_users_text_stays():
    message = "The model's `min_effect` and `window=5m`, not '`window`' or `gcp`."
    assert as_flags(message) == "The model's --min-effect and --window 5m, not '`window`' or `gcp`."
