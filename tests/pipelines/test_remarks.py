import numpy as np
import pytest

from tests.support import records, save, table, tu
from tu_transforms import Reference, Scorer


def build(world, source, output, *flags, status=0):
    return tu("reference", "--model", world.model, "--input", source, "--output", output, *flags, status=status)


def test_empty_is_the_distance_to_the_empty_diagram(world, tmp_path):
    build(world, world.train, tmp_path, "--detector", "empty")
    scorer, x = Scorer(world.model, tmp_path, detector="empty"), records(20, 3)
    expected = np.mean([np.sqrt((found**2).mean(axis=1)) for found in scorer.model.diagrams(x).values()], axis=0)
    np.testing.assert_allclose(scorer.score(x)["score"], expected, rtol=1e-5)


def test_a_sample_thins_the_fit_alone_whatever_the_order(world, tmp_path):
    backwards = save(table(records(3000, 1)[::-1]), tmp_path / "backwards.parquet")
    for name, source in (("one", world.train), ("other", backwards)):
        build(world, source, tmp_path / name, "--sample", "0.25")
    one, other = Reference.read(tmp_path / "one"), Reference.read(tmp_path / "other")
    assert one.id == other.id
    assert one.fit_counts.sum() == pytest.approx(3000 * 0.8 * 0.25, rel=0.15)
    assert one.calibration_counts.sum() == pytest.approx(3000 * 0.2, rel=0.15)


@pytest.mark.parametrize("share", ["0", "1.5", "nan", "1e-12"])
def test_a_sample_of_nothing_or_too_much_is_refused(world, tmp_path, share):
    assert "--sample" in build(world, world.train, tmp_path, "--sample", share, status=2).err
