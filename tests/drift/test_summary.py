import functools
import json

import numpy as np
import pytest

from tests.support import assert_close, stream
from tu_transforms import Scorer
from tu_transforms.drift import quantile_sketch
from tu_transforms.drift.summary import WindowSummary
from tu_transforms.drift.windowing import Windowing
from tu_transforms.records.layout import Layout
from tu_transforms.records.memory import as_chunk
from tu_transforms.scorer import Reading


def plain(window):
    return {
        name: [part.tallies.tolist(), part.examples.to_json(), {k: v.tolist() for k, v in part.sums.items() if v.any()}]
        for name, part in window.parts().items()
    }


@pytest.mark.parametrize(("seed", "sites"), [(0, 1), (1, 5), (2, 150)])
def test_parts_merge_to_the_summary_of_all_in_any_order(world, seed, sites):
    random, scorer = np.random.default_rng(seed), Scorer(**world.paths)
    rows = [row | {"site": f"s{random.integers(sites)}"} for row in stream([1.0], per_minute=600).to_pylist()]

    def summary(chosen):
        (batch,) = scorer.batches([as_chunk(chosen, "x")], Reading(Layout(segment_column="site")))
        for row in batch.rejected:  # More kinds of reason than a summary keeps apart.
            row["reason"] = "bad " + "x" * (int(row["id"][1:]) % 80)
        (window,) = batch.windows(scorer.reference.summariser, Windowing.parse("1m"))
        return WindowSummary.from_json(json.loads(json.dumps(window.to_json())))

    for row in rows[::3]:
        row["x"] = None
    parts = [summary([rows[row] for row in own]) for own in np.array_split(random.permutation(600), 9)]
    while len(parts) > 1:
        one, other = (parts.pop(random.integers(len(parts))) for _ in range(2))
        parts.append(one.merged(other))
    assert_close(plain(parts[0]), plain(summary(rows)))


def test_sums_of_another_reference_count_but_are_never_added(world, retrained):
    windows = []
    for one in (world, retrained):
        scorer = Scorer(**one.paths)
        (batch,) = scorer.batches([as_chunk(stream([0]), "x")], Reading(Layout()))
        windows += batch.windows(scorer.reference.summariser, Windowing.parse("1m"))
    merged = functools.reduce(WindowSummary.merged, windows)
    assert (merged.reference_id, merged.overall.count, merged.records) == (scorer.reference.id, 100, 200)
    np.testing.assert_array_equal(merged.overall.sums["vector"], windows[1].overall.sums["vector"])


def test_quantiles_are_within_half_a_percent():
    values = np.append(np.random.default_rng(0).lognormal(0, 3, 5000), np.zeros(100))
    sums = quantile_sketch.tally(quantile_sketch.buckets(values), np.zeros(len(values), int), 1)
    found = quantile_sketch.quantiles({name: block[0] for name, block in sums.items()})
    np.testing.assert_allclose(list(found.values()), np.quantile(values, quantile_sketch.LEVELS), rtol=0.005)
