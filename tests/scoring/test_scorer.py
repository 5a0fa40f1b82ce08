import numpy as np
import pytest

from tests.support import WIDTH, assert_close, records
from tu_transforms import Scorer, TuDriftError
from tu_transforms.records import slices


@pytest.fixture(scope="module")
def scorer(world):
    return Scorer(**world.paths)


def test_one_record_and_many_slices_give_the_same_rows(scorer, monkeypatch):
    x = records(150, 5)
    monkeypatch.setattr(slices, "_MOST_BYTES", 7 * WIDTH * 4)
    (table := scorer.score(x)).validate(full=True)
    assert table["id"].to_pylist() == [f"input#{row}" for row in range(150)]
    for row in (0, 77, 149):
        alone = scorer.score(x[[row]]).to_pylist()[0]
        assert_close(alone | {"id": f"input#{row}", "position": row}, table.to_pylist()[row])
    x[[140, 30]] = np.nan
    with pytest.raises(TuDriftError, match=r"Record 30 is invalid \(2 in all\)"):
        scorer.score(x)


def test_a_time_that_cannot_be_read_does_not_cost_the_score(scorer):
    scores = scorer.score({"x": records(2, 5), "timestamp": ["03/04/2025 10:00", "soon"]})
    assert scores["timestamp"].to_pylist() == [None, None]
    assert scores["tu"].null_count == 0
