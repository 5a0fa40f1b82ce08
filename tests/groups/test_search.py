"""The sample of a window and the search of it, against simulation."""

import functools
import json
import operator

import numpy as np
import pytest

from tu_transforms.detectors.measures import sketches
from tu_transforms.drift.groups import words
from tu_transforms.drift.groups.candidates import SIZE, Candidates, unit
from tu_transforms.drift.groups.search import Search

TOPICS = np.random.default_rng(0).normal(size=(21, 32))


def drawn(random, topics):
    return sketches.of_directions(TOPICS[topics] + 0.7 * random.normal(size=(len(topics), 32)))


def measures(random, topics, p_values=None):
    count = len(topics)
    return {
        "direction": drawn(random, topics),
        "content": random.integers(2**63, size=count).astype(np.uint64),
        "p_value": random.random(count) if p_values is None else p_values,
        "draw": random.integers(2**24, size=count).astype(np.float32),
        "id": np.arange(count).astype(str).astype(object),
    }


def sample_of(found, rows=None):
    rows = np.arange(len(found["id"])) if rows is None else rows
    return Candidates.of(0, found, rows, np.full(len(rows), None))


@pytest.fixture(scope="module")
def search():
    random = np.random.default_rng(1)
    return Search(drawn(random, random.integers(20, size=3000)), [""] * 3000)


def groups(search, sample, level=0.001):
    return search.find(sample, level, np.zeros(len(sample), bool))


def test_a_sample_is_the_same_however_its_parts_are_merged():
    random = np.random.default_rng(2)
    found = measures(random, np.zeros(3000, int))
    parts = [sample_of(found, rows) for rows in np.split(random.permutation(3000), [1, 50, 700, 2900])]
    stored = [Candidates.from_json(json.loads(json.dumps(part.to_json()))) for part in parts]
    whole = sample_of(found)
    assert len(whole) == SIZE
    assert functools.reduce(operator.add, stored[::-1]).to_json() == whole.to_json()


def test_counts_are_unbiased_for_strange_records_and_for_usual_ones():
    random = np.random.default_rng(3)
    p_values = np.linspace(0, 1, 5000)
    samples = [sample_of(measures(random, np.zeros(5000, int), p_values)) for _ in range(40)]
    strange = np.mean([one.counts[one.rows["p_value"] < 0.02].sum() for one in samples])
    usual = np.mean([one.counts[one.rows["p_value"] > 0.5].sum() for one in samples])
    assert (strange, usual) == pytest.approx((100, 2500), rel=0.05)


@pytest.mark.parametrize("size", [40, 300, 5000])
def test_clean_windows_have_a_group_no_more_often_than_stated(search, size):
    random = np.random.default_rng(size)
    windows = (sample_of(measures(random, random.integers(20, size=size))) for _ in range(100))
    assert sum(bool(groups(search, sample, 0.05)) for sample in windows) <= 8


@pytest.mark.parametrize(("size", "members"), [(300, 12), (20_000, 200)])
def test_a_new_topic_is_one_group_of_about_its_size(search, size, members):
    random = np.random.default_rng(4)
    topics = np.append(np.full(members, 20), random.integers(20, size=size - members))
    sample = sample_of(measures(random, topics, random.random(size) * np.where(topics == 20, 0.02, 1)))
    (group,) = groups(search, sample)
    assert np.mean(sample.rows["id"][group.rows].astype(int) < members) >= 0.9
    assert sample.counts[group.rows].sum() == pytest.approx(members, rel=0.35)


def test_a_known_topic_that_takes_over_is_no_group(search):
    random = np.random.default_rng(5)
    for _ in range(10):
        topics = np.append(np.full(200, 3), random.integers(20, size=100))
        assert not groups(search, sample_of(measures(random, topics)))


def test_wide_vectors_keep_their_angles():
    random = np.random.default_rng(6)
    wide = unit(random.normal(size=(50, 4)) @ random.random((4, 3000)) + random.normal(size=(50, 3000)))
    folded = unit(sketches.of_directions(wide))
    assert folded.shape == (50, 384)
    assert np.abs(folded @ folded.T - wide @ wide.T).mean() < 0.05


def test_only_plain_words_of_several_different_texts_are_quoted():
    texts = [f"My card was DECLINED, {name}! Write to kim@example.org, 4111111111111111" for name in ("Al", "Bo", "Cy")]
    members = [words.of_texts(text) for text in [*texts, *["Zelda's secret is swordfish"] * 9]]
    others = [words.of_texts(f"my {noun} was fine, write to me".encode()) for noun in ["film", "book"] * 50]
    assert words.apart(members, others) == ["card", "declined"]
