"""Small ranges of many partitions travel, and are scored and summarised, together."""

import functools

import numpy as np

from tests.formats.steps import MESSAGES, Job
from tu_transforms.beam.elements import Ranges
from tu_transforms.drift.summary import WindowSummary
from tu_transforms.runs.plans import Work
from tu_transforms.scoring.scored import summaries


def test_ranges_are_joined_up_to_a_size_and_within_one_file_and_topic():
    work = [Work(number, 0, 10, str(number // 100), None, "b" * (number >= 150)) for number in range(256)]
    work.append(Work(255, 10, 12, "2", None, "b"))
    joined = [ranges.work for ranges in Ranges.of(work, 400)]
    assert [len(part) for part in joined] == [40, 40, 20, 40, 10, 40, 10, 40, 16, 1]
    assert [one for part in joined for one in part] == work


def test_batches_that_are_summarised_together_give_the_windows_that_they_give_one_by_one(world, tmp_path):
    job = Job(world, tmp_path, {})
    parts = [[b"{", *MESSAGES[start::4]] for start in range(3)] + [[b"["], [*MESSAGES[3::4], b""]]
    batches = [job.score(part) for part in parts]
    summariser, windowing = job.job.summariser(), job.job.policy.windowing
    batches[1] = batches[1].late_after(int(batches[1].own_times[0]) // windowing.size, windowing)

    def merged(windows):
        indices = sorted({window.index for window in windows})
        return [functools.reduce(WindowSummary.merged, [w for w in windows if w.index == i]) for i in indices]

    together = summaries(batches, summariser, windowing)
    alone = [window for batch in batches for window in batch.windows(summariser, windowing)]
    assert len(together) < len(alone)
    for one, other in zip(merged(together), merged(alone), strict=True):
        assert (one.index, one.mark()) == (other.index, other.mark())
        np.testing.assert_array_equal(one.overall.tallies, other.overall.tallies)
        assert one.overall.examples.reasons == other.overall.examples.reasons
        for name, sums in other.overall.sums.items():
            np.testing.assert_allclose(one.overall.sums[name], sums, atol=1e-9)
