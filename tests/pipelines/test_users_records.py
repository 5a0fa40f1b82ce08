"""Records as users have them: nested, with gaps, as images, in any format and time zone, and damaged."""

import dataclasses
import gzip
import json
import time

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
import tensorflow as tf
from PIL import Image

from tests.support import WIDTH, Output, as_json, network, records, save, stream, table, tu
from tu_transforms import Model, Reference, Scorer, TuDriftError
from tu_transforms.model.tensorflow.export import export_mlp

pytestmark = pytest.mark.slow

NAMES = [f"f{index}" for index in range(WIDTH)]


def built(world, folder, source, *flags, model=None, status=0):
    model = model or world.model
    said = tu("reference", "--model", model, "--input", source, "--output", folder / "ref", *flags, status=status)
    return said.err if status else dataclasses.replace(world, model=model, reference=folder / "ref")


def export(path, specs, prepare):
    """The test network, behind a function of the given inputs."""
    module = tf.Module()
    module.weights = [[tf.Variable(np.float32(array)) for array in arrays] for arrays in network()]

    def serve(*inputs):
        x = prepare(*inputs)
        for index, (kernel, bias) in enumerate(zip(*module.weights, strict=True)):
            x = (tf.nn.relu(x) if index else x) @ kernel + bias
        return {"p": tf.nn.softmax(x)}

    tf.saved_model.save(module, str(path), signatures=tf.function(serve, autograph=False).get_concrete_function(*specs))
    return path


def expected_tu(world, x):
    return Scorer(**world.paths).score(x)["tu"].to_pylist()


def write_formats(folder, data):
    x, frame = np.array(data["x"].to_pylist(), np.float32), data.drop_columns("x").to_pandas()
    frame[NAMES] = x
    save(data, folder / "a.parquet")
    pyarrow.feather.write_feather(data, folder / "a.arrow")
    (folder / "a.jsonl").write_text(text := "\n".join(as_json(data)) + "\n")
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    frame.to_csv(folder / "a.csv", sep=";", decimal=",", encoding="utf-16", lineterminator="\r\n")
    frame.to_csv(folder / "a.tsv", sep="\t", index=False)
    frame.to_csv(folder / "a.csv.gz")
    np.savez(folder / "a.npz", x=x, id=frame["id"].to_numpy(str), timestamp=data["timestamp"].to_numpy())
    with tf.io.TFRecordWriter(str(folder / "a.tfrecord")) as writer:
        for row in data.to_pylist():
            example = tf.train.Example()
            example.features.feature["x"].float_list.value.extend(row["x"])
            for name in ("id", "timestamp"):
                example.features.feature[name].bytes_list.value.append(str(row[name]).encode())
            writer.write(example.SerializeToString())
    return sorted(folder.glob("a.*"))


def test_every_format_gives_the_same_scores_under_two_time_zones(world, tmp_path, monkeypatch):
    data, found = stream([0], per_minute=30), []
    sources = write_formats(tmp_path, data)
    with monkeypatch.context() as patch:
        for zone in ("Asia/Tokyo", "America/Denver"):
            patch.setenv("TZ", zone)
            time.tzset()
            for source in sources:
                found.append(world.run(source, tmp_path / "out", "--overwrite").scores)
    time.tzset()
    assert len(found) == 18 and len(found[0]["id"]) == 30
    assert found[0]["timestamp"][0].isoformat() == "2025-03-01T00:00:00+00:00"
    for scores in found:
        assert (scores["id"], scores["timestamp"]) == (found[0]["id"], found[0]["timestamp"])
        np.testing.assert_allclose(scores["score"], found[0]["score"], rtol=1e-3)


def test_damaged_input_is_accounted_for_or_refused_clearly(world, tmp_path):
    random, finished = np.random.default_rng(0), 0
    for source in write_formats(tmp_path, stream([0], per_minute=30)):
        content = source.read_bytes()
        for trial in range(3):
            damaged = bytearray(content[: random.integers(len(content))] if trial == 0 else content)
            for place in random.integers(len(content), size=trial**2):
                damaged[place] = random.integers(256)
            source.write_bytes(damaged)
            result = world.monitor(source, tmp_path / "out", "--overwrite", status=(0, 2))
            if result.status:
                assert source.name in result.err
                continue
            output, finished = Output(tmp_path / "out"), finished + 1
            places = [*output.scores["position"], *(row["position"] for row in output.rows("rejected"))]
            assert sorted(places) == list(range(len(places)))
            assert f"{len(places)} read" in result.out
    assert finished > 5


def test_a_damaged_reference_is_refused_or_unharmed(world, tmp_path):
    content, random = (world.reference / "reference.parquet").read_bytes(), np.random.default_rng(0)
    x, refused = records(3, 0), 0
    for trial in range(60):
        damaged = bytearray(content[: random.integers(len(content))] if trial < 10 else content)
        damaged[-1 - random.integers(min(len(damaged), 6000 if trial % 2 else len(damaged)))] ^= 1 << trial % 8
        (tmp_path / "r.parquet").write_bytes(damaged)
        try:
            reference = Reference.read(tmp_path / "r.parquet")
        except TuDriftError:
            refused += 1
        else:
            assert Scorer(world.model, reference).score(x) == Scorer(**world.paths).score(x)
    assert refused > 30


def test_a_corrupt_file_among_good_ones_is_named(world, tmp_path):
    save(stream([0]), tmp_path / "in" / "a.parquet")
    (tmp_path / "in" / "b.npz").write_bytes(b"PK broken")
    assert "b.npz" in world.monitor(tmp_path / "in", tmp_path / "out", status=2).err
    assert not (tmp_path / "out" / "_SUCCESS").exists()


def test_a_flat_reference_serves_nested_events_in_local_time(world, tmp_path):
    flat = built(
        world, tmp_path, save(pa.table(dict(zip(NAMES, records(900, 1).T, strict=True))), tmp_path / "t.parquet")
    )
    x, lines = records(4, 2), []
    for index, (*others, last) in enumerate(x.tolist()):
        meta = {"key": f"00{index}", "at": f"0{index + 1}/07/2024 10:00", "site": "a"}
        lines.append(json.dumps({"meta": meta, "txn": {"amount": last}, **dict(zip(NAMES, others, strict=False))}))
    (source := tmp_path / "in.jsonl").write_text("\n".join(lines))
    flags = ["--id-column", "meta.key", "--time-column", "meta.at", "--segment-by", "meta.site"]
    assert "no column 'f11'" in flat.monitor(source, tmp_path / "out", *flags, status=2).err
    assert "'f12'" in flat.monitor(source, tmp_path / "out", *flags, "--column", "f12=txn.amount", status=2).err
    flags += ["--column", "f11=txn.amount"]
    assert "--time-format" in flat.monitor(source, tmp_path / "out", *flags, status=2).err
    scores = flat.run(
        source, tmp_path / "out", *flags, "--time-format=%d/%m/%Y %H:%M", "--timezone=Europe/Paris"
    ).scores
    assert (scores["id"][1], scores["segment"][1]) == ("001", "a")
    assert scores["timestamp"][1].isoformat() == "2024-07-02T08:00:00+00:00"
    assert scores["tu"] == pytest.approx(expected_tu(flat, x), rel=1e-4)


def test_missing_values_reach_a_model_that_imputes_them(world, tmp_path):
    def impute_first(x):
        return tf.concat([tf.where(tf.math.is_nan(x[:, :1]), 0.0, x[:, :1]), x[:, 1:]], 1)

    model = export(tmp_path / "model", [tf.TensorSpec([None, WIDTH], name="x")], impute_first)
    train = save(pa.table(dict(zip(NAMES, records(900, 1).T, strict=True))), tmp_path / "t.parquet")
    assert "'f99'" in built(world, tmp_path, train, "--allow-missing", "f99", model=model, status=2)
    lenient = built(world, tmp_path, train, "--allow-missing", "f0,f1", model=model)
    rows = ["0,1,1", ",1,1", "NA,1,1", "1,,1", "1,1,", "inf,1,1"]
    (tmp_path / "in.csv").write_text("\n".join([",".join(NAMES), *(row + ",1" * 9 for row in rows)]))
    output = lenient.run(tmp_path / "in.csv", tmp_path / "out", "--window", "10")
    assert output.scores["tu"] == pytest.approx([output.scores["tu"][0]] * 3)
    assert [row["cause"] for row in output.rows("rejected")] == ["model", "missing", "value"]


def test_images_get_no_guessed_scale_or_size(world, tmp_path):
    spec = tf.TensorSpec([None, 2, 2, 3], name="picture")
    model = export(tmp_path / "model", [spec], lambda x: tf.reshape(x, [-1, WIDTH]))
    pictures = np.random.default_rng(0).integers(256, size=(120, 6, 5, 3), dtype=np.uint8)
    for index, picture in enumerate(pictures):
        (folder := tmp_path / "in" / f"cam{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{1_700_000_000 + index}.png")
    flags = ["--calibration", tmp_path / "in"]
    assert "--image-scale" in built(world, tmp_path, tmp_path / "in", *flags, model=model, status=2)
    flags += ["--image-scale", "0..1"]
    assert "--resize" in built(world, tmp_path, tmp_path / "in", *flags, model=model, status=2)
    seeing = built(world, tmp_path, tmp_path / "in", *flags, "--resize", "bilinear", model=model)
    (folder / "1700000500.png").write_bytes(b"\x89PNG and no more")
    Image.new("1", (10_000, 10_000)).save(folder / "1700000501.png")
    pattern = ["--path-pattern", "{camera}/{timestamp}.png", "--segment-by", "camera"]
    output = seeing.run(tmp_path / "in", tmp_path / "out", *pattern)
    assert (output.scores["id"][0], output.scores["segment"][0]) == ("cam0/1700000000.png", "cam0")
    assert output.scores["timestamp"][0].timestamp() == 1_700_000_000
    assert ["limit" in row["reason"] for row in output.rows("rejected")] == [False, True]
    resized = tf.image.resize(np.concatenate([pictures[::2], pictures[1::2]]), (2, 2)).numpy()
    assert output.scores["tu"] == pytest.approx(expected_tu(seeing, resized), rel=1e-3)
    loaded = Scorer(**seeing.paths).model
    assert output.scores["confidence"] == pytest.approx(loaded.forward(resized / 255).confidence, rel=1e-4)


def test_a_function_is_named_on_each_command_and_checked(world, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "users_code.py").write_text(
        "def half(r):\n    return [v / 2 for v in r['x']]\ndef third(r):\n    return [v / 3 for v in r['x']]\n"
    )
    doubled = save(table(records(900, 1) * 2), tmp_path / "t.parquet")
    own = built(world, tmp_path, doubled, "--preprocess", "users_code:half")
    source, x = tmp_path / "in.jsonl", records(2, 5)
    source.write_text("\n".join([*as_json(table(x * 2)), '{"y": 1}']))
    assert "--preprocess" in own.monitor(source, tmp_path / "out", status=2).err
    assert "not the function" in own.monitor(source, tmp_path / "out", "--preprocess=users_code:third", status=2).err
    output = own.run(source, tmp_path / "out", "--preprocess=users_code:half", "--window=5")
    assert output.scores["confidence"] == pytest.approx(Scorer(**world.paths).score(x)["confidence"].to_pylist())
    assert "half failed" in output.rows("rejected")[0]["reason"]


def test_ordinary_columns_feed_a_model_that_takes_examples(world, tmp_path):
    def parse(examples):
        features = {"x": tf.io.FixedLenFeature([WIDTH], tf.float32), "boost": tf.io.FixedLenFeature([1], tf.int64, [1])}
        parsed = tf.io.parse_example(examples, features)
        return parsed["x"] * tf.cast(parsed["boost"], tf.float32)

    model = export(tmp_path / "model", [tf.TensorSpec([None], tf.string, name="examples")], parse)
    parsing, x = built(world, tmp_path, world.train, "--calibration", world.calibration, model=model), records(3, 5)
    source = save(table(x, boost=[None, 1, 2]), tmp_path / "in.parquet")
    output = parsing.run(source, tmp_path / "out", "--window", "5")
    assert output.scores["tu"] == pytest.approx(expected_tu(world, x * [[1], [1], [2]]), rel=1e-3)


def test_the_decision_threshold_is_stored(world, tmp_path):

    (*hidden, last), biases = network()
    export_mlp(tmp_path / "m", [*hidden, last[:, :1] / 3], [*biases[:2], [-1.0]], output="sigmoid")
    fraud, x = built(world, tmp_path, world.train, "--decision-threshold", "0.3", model=tmp_path / "m"), records(300, 5)
    chance = Model.load(fraud.model).forward(x).probabilities[:, 1]
    assert ((chance >= 0.3) != (chance >= 0.5)).any()
    for model in (fraud.model, Model.load(fraud.model)):
        assert Scorer(model, fraud.reference).score(x)["predicted_class"].to_pylist() == list(chance >= 0.3)
