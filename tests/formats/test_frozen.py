"""What earlier versions stored must open whole."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest

from tests.follow.log import follow
from tests.formats.freeze import MESSAGES
from tests.support import Output, World, records, save, stream
from tu_transforms import Scorer
from tu_transforms.io.outputs import OutputFolder

VERSIONS = sorted(Path(__file__).parent.glob("v[0-9]*"))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def frozen(request):
    return request.param


def test_there_is_a_sample():
    assert VERSIONS


def test_a_reference_gives_the_scores_it_gave(frozen):
    scores = Scorer(frozen / "model", frozen / "reference").score(records(5, 3))
    for column, expected in json.loads((frozen / "expected.json").read_text()).items():
        assert scores[column].to_pylist() == pytest.approx(expected, rel=1e-3)


def test_an_output_opens(frozen):
    output = Output(frozen / "output")
    assert (len(output.scores["id"]), len(output.windows), len(output.rows("rejected"))) == (120, 2, 1)
    assert output.story == [("shift", "firing", 1)]
    jsonschema.validate(output.alerts[0], json.loads((frozen.parents[2] / "docs/alert.schema.json").read_text()))
    assert OutputFolder(str(output.path)).read_state()["totals"]["read"] == 121
    assert list(OutputFolder(str(output.path)).read_cursors().popitem()[1].values()) == [[0, 1]]


def test_a_run_goes_on_from_an_earlier_ones_state(frozen, tmp_path):
    world, source = World(frozen / "model", frozen / "reference", None, None), tmp_path / "in.parquet"
    output = world.run(save(stream([None, None, 0, 0]), source), tmp_path / "out", "--state-in", frozen / "output")
    assert output.story == [("shift", "resolved", 3)]


def test_a_checkpoint_resumes_with_its_open_window(frozen, tmp_path):
    world = World(frozen / "model", frozen / "reference", None, None)
    output = follow(world, shutil.copytree(frozen / "checkpoint", tmp_path / "out"), MESSAGES)
    assert [row["count"] for row in output.windows] == [60] * 4
    assert output.story == [("shift", "firing", 1), ("shift", "resolved", 3)]
