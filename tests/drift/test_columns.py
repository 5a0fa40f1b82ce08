import numpy as np
import pytest
from scipy import ndimage

from benchmarks.simulation import Population
from tu_transforms.alarms.judge import Judge
from tu_transforms.drift import examples, findings
from tu_transforms.drift.cells import ABOVE, BELOW, CELLS, INSIDE, MISSING, UNSEEN, Column
from tu_transforms.records.statistics import statistics

RANDOM = np.random.default_rng(0)


def test_numbers_fall_in_their_cells():
    values = RANDOM.normal(50, 1, 5000).astype(np.float32)
    column, (low, high) = Column.of_numbers("a", "0/0", values), (values.min(), values.max())
    assert set(column.cells(values)) == set(INSIDE)
    outside = np.array([np.nan, low - 20, low - 5, low - 1, high + 1, high + 5, high + 20], np.float32)
    assert column.cells(outside).tolist() == [MISSING, *BELOW, *ABOVE]
    for cell, value in column.examples().items():
        assert column.cells(np.array([value], float)) == [cell]


def test_a_code_between_the_known_ones_is_unseen():
    column = Column.of_numbers("a", "0/0", RANDOM.choice([0.1, 2, 7], 500).astype(np.float32))
    assert column.cells(np.float32([0.1, 2, 7, 1, 8])).tolist() == [*INSIDE[:3], UNSEEN, ABOVE[0]]


def test_text_is_the_same_as_bytes_and_ids_are_no_categories():
    column = Column.of_texts("a", "0/0", np.array(["é"] * 30 + [b"b"] * 20 + [""], object))
    texts = np.array(["é", "é".encode(), "b", "B", b"\xff", "", None], object)
    assert column.cells(texts).tolist() == [INSIDE[0], INSIDE[0], INSIDE[1], UNSEEN, UNSEEN, MISSING, MISSING]
    assert Column.of_texts("a", "0/0", np.array([f"user{k}" for k in range(100)], object)) is None


def test_influence_is_one_less_the_macro_f1_of_the_new_predictions():
    from sklearn.metrics import f1_score

    before = RANDOM.choice(3, 2000, p=[0.9, 0.08, 0.02])
    after = np.where(RANDOM.random(2000) < 0.1, RANDOM.choice(3, 2000), before)
    changes, counts = np.zeros((CELLS, 2, 3)), np.bincount(before)
    changes[MISSING] = [np.bincount(side[before != after], minlength=3) / counts for side in (before, after)]
    found = findings.influence(np.eye(CELLS)[MISSING], np.eye(CELLS)[INSIDE[0]], changes, counts / 2000)
    assert found == pytest.approx(1 - f1_score(before, after, average="macro"))


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_blur_lowers_sharpness_and_darkening_does_not(axes):
    images = RANDOM.integers(256, size=(5, 20, 24, 3), dtype=np.uint8)
    blurred = ndimage.gaussian_filter(images, 1, axes=(1, 2))
    plain, dark, soft = (statistics(x.transpose(axes)) for x in (images, images / 2, blurred))
    np.testing.assert_allclose(plain[:, :2].T, [images.mean((1, 2, 3)), images.std((1, 2, 3))], rtol=1e-4)
    np.testing.assert_allclose(dark, plain * [0.5, 0.5, 1], rtol=1e-4)
    assert (soft[:, 2] < 0.6 * plain[:, 2]).all()


def test_the_sample_of_logits_is_bounded_and_merges_in_any_order():
    draws = examples.draws(np.zeros(3000, np.uint64), np.arange(3000))
    rows = np.column_stack([draws, RANDOM.random(3000) < 0.01, RANDOM.normal(size=(3000, 2))]).astype(np.float32)
    one, other = (examples.logit_sample(part) for part in np.split(RANDOM.permutation(rows), [700]))
    np.testing.assert_array_equal(
        merged := (examples.Examples(logits=other) + examples.Examples(logits=one)).logits, examples.logit_sample(rows)
    )
    assert np.bincount(merged[:, 1].astype(int)).tolist() == [250, rows[:, 1].sum()]


@pytest.mark.parametrize("options", [{}, {"only_class": 1}])
def test_columns_and_seasons_keep_the_false_alarm_rate(options):
    random = np.random.default_rng(1)
    population, shifted = Population.synthetic(0, size=40_000).seasonal(random), []
    for _ in range(25):
        tester = population.judge(random, 10_000, false_alarm_rate=0.05, min_effect=0)
        for size in (20, 200, 2000, 100_000):
            window = next(population.windows(tester, random, size, **options))
            shifted.append(Judge(tester).judge(window).rows[0]["shifted"])
    assert None not in shifted
    assert sum(shifted) <= 9
