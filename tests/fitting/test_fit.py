"""`Reference.fit` against `tu reference`."""

import pickle
import subprocess
import sys

import numpy as np
import pandas
import pyarrow.parquet as pq
import pytest

from tests.support import CENTRES, records, save, stream, tu
from tu_transforms import Model, Reference, Scorer
from tu_transforms.errors import InputError, SettingsError, StorageError
from tu_transforms.records.memory import as_chunk

X = records(50, 9)
FORMS = {
    "path": lambda path: path,
    "glob": lambda path: str(path).replace(".parquet", ".par*"),
    "paths": lambda path: [str(path)],
    "table": pq.read_table,
    "frame": pandas.read_parquet,
    "dicts": lambda path: pq.read_table(path).to_pylist(),
    "array": lambda path: np.stack(pandas.read_parquet(path)["x"]),
    "arrays": lambda path: {"x": np.stack(pandas.read_parquet(path)["x"])},
}


@pytest.fixture(scope="module")
def model(world):
    return Model.load(world.model)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_records_in_any_form_give_the_reference_of_the_command(world, model, form):
    fitted = Reference.fit(model, form(world.train), calibration=form(world.calibration))
    built = Reference.read(world.reference)
    assert fitted.manifest == built.manifest
    np.testing.assert_allclose(*(Scorer(model, one).score(X)["score"] for one in (fitted, built)), rtol=1e-4)


def test_settings_are_the_flags_of_the_command(world, tmp_path):
    rows = stream([0] * 12).to_pandas().assign(shop=["a", "b"] * 600)
    rows["label"] = np.linalg.norm(np.stack(rows.x)[:, None] - CENTRES, axis=2).argmin(axis=1)
    rows.to_parquet(path := tmp_path / "rows.parquet")
    flags = ["--window", "1m", "--segment-by", "shop", "--layers", "dense_1", "--detector", "adversarial"]
    tu("reference", "--model", world.model, "--input", path, "--calibration", path, "--output", tmp_path / "r", *flags)
    settings = {"window": "1m", "segment_by": "shop", "layers": ["dense_1"], "detectors": "adversarial"}
    fitted = Reference.fit(world.model, rows, calibration=rows, **settings)
    assert fitted.manifest == Reference.read(tmp_path / "r").manifest


def test_mistakes_are_named(world, model, tmp_path):
    with pytest.raises(SettingsError, match=r"no setting 'segmentby'\. Did you mean 'segment_by'"):
        Reference.fit(model, X, segmentby="shop")
    with pytest.raises(InputError, match="no valid record to fit"):
        Reference.fit(model, [])
    with pytest.raises(InputError, match="no valid record to calibrate"):
        Reference.fit(model, X, calibration=pandas.DataFrame())
    with pytest.raises(InputError, match="No file matches"):
        Reference.fit(model, tmp_path / "absent.csv")
    with pytest.raises(StorageError, match="not a reference"):
        Reference.read(world.reference).write(save(stream([0]), tmp_path / "records.parquet"))


def test_bad_records_are_counted_at_their_places(model):
    rows = [{"x": row} for row in records(3000, 1)]
    rows[0], rows[2500] = "text", {"x": [1]}
    counted = Reference.fit(model, rows).manifest["fit_records"]
    assert counted["rejected"] == {"malformed": 1, "shape": 1}
    assert [example.partition(":")[0] for example in counted["examples"]] == ["input#0", "input#2500"]


def test_it_imports_no_beam(world):
    script = "import sys; sys.modules['apache_beam'] = None\n"
    script += "from tu_transforms import Reference; print(Reference.fit(*sys.argv[1:]))"
    done = subprocess.run([sys.executable, "-c", script, world.model, world.train], capture_output=True, text=True)
    assert done.stdout.startswith("<Reference"), done.stderr


def test_a_reference_that_has_been_used_can_be_pickled(world, model):
    scorer = Scorer(model, world.reference)
    scores = scorer.score(X)
    assert Scorer(model, pickle.loads(pickle.dumps(scorer.reference))).score(X) == scores


def test_no_records_and_a_lone_one(world, model):
    scorer = Scorer(model, world.reference)
    for nothing in ([], pandas.DataFrame(), pandas.DataFrame({"other": []}), X[:0], stream([0])[:0]):
        assert len(as_chunk(nothing, "x")) == len(scorer.score(nothing)) == 0
    assert len(as_chunk({"a": 1, "b": "text"}, "x")) == 1
    assert scorer.score({"id": "one", "x": X[0].tolist()})["id"].to_pylist() == ["one"]
