import time

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.ml.inference.base import RunInference
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms.window import TimestampedValue

from tests.beam.collected import Collected
from tests.support import START, assert_close, records, save, story, stream, table
from tu_transforms import BuildReference, DetectShift, Reference, Score, Scorer, TuDriftError, TUModelHandler

ZERO = int(START.astype("datetime64[s]").astype(int))


def run_stream(world, folder, events, **settings):
    found = Collected(folder)
    with beam.Pipeline("BundleBasedDirectRunner", PipelineOptions([], streaming=True)) as pipeline:
        judge = DetectShift(reference=world.reference, name="tu-drift", **settings)
        shifts = pipeline | events | Score(**world.paths) | judge
        found.add("windows", shifts.windows)
        found.add("alerts", shifts.alerts)
        found.add("late", shifts.scores | beam.FlatMap(lambda scores: scores["late"].to_pylist()))
    return found


def at(seconds, count=1):
    return [TimestampedValue({"x": x}, ZERO + seconds) for x in records(count, int(seconds))]


def counts(found):
    return [(int(row["start"][14:16]), row["count"]) for row in found["windows"]]


def test_a_record_on_a_border_belongs_to_the_later_window(world, tmp_path):
    events = Stream().add_elements(at(60) + at(59.999999, 2) + at(0, 4) + at(119.999, 8) + at(120, 16))
    assert counts(run_stream(world, tmp_path, events.advance_watermark_to_infinity())) == [(0, 6), (1, 9), (2, 16)]


def test_a_window_waits_for_the_allowed_lateness_and_is_judged_once(world, tmp_path):
    events = (
        Stream()
        .add_elements(at(10, 3) + at(70, 5))
        .advance_watermark_to(ZERO + 89)
        .add_elements(at(20, 4))
        .advance_watermark_to(ZERO + 90)
        .add_elements(at(30, 50) + at(80, 1))
        .advance_watermark_to_infinity()
    )
    found = run_stream(world, tmp_path, events, allowed_lateness="30s")
    assert counts(found) == [(0, 7), (1, 6)]
    assert (len(found["late"]), sum(found["late"])) == (63, 50)


def test_silence_is_raised_although_no_record_follows(world, tmp_path):
    hours_ago = (int(time.time()) // 3600 - 3) * 3600 - ZERO
    events = Stream().add_elements(at(hours_ago, 40)).advance_watermark_to(ZERO + hours_ago + 7300)
    found = run_stream(world, tmp_path, events.advance_watermark_to_infinity(), window="1h")
    assert [(alert["subject"], alert["type"]) for alert in found["alerts"]] == [("silence", "tu.alarm.firing")]


def test_a_disordered_stream_gives_what_the_files_give(world, tmp_path):
    data = stream([0, 1.0, 0, 0, 0, 1.0], per_minute=40)
    expected = world.run(save(data, tmp_path / "in.parquet"), tmp_path / "out")
    rows, events = data.to_pylist(), Stream()
    for half, watermark in ((range(120), 180), (range(120, 240), 360)):
        for group in np.array_split(np.random.default_rng(0).permutation(half), 3):
            events.add_elements([TimestampedValue(rows[row], ZERO + row * 1.5) for row in group])
        events.advance_watermark_to(ZERO + watermark)
    found = run_stream(world, tmp_path, events.advance_watermark_to_infinity())
    assert_close(found["windows"], expected.windows)
    assert story(found["alerts"]) == expected.story
    assert [change for _, change, _ in expected.story] == ["firing", "resolved", "firing"]


def test_dicts_and_arrow_batches_build_the_same_reference_as_files(world, tmp_path):
    with beam.Pipeline("FnApiRunner") as pipeline:
        held_out = pipeline | "Held out" >> beam.Create(table(records(2000, 2)).to_batches(700))
        training = pipeline | beam.Create([{"x": x.tolist(), "label": 1} for x in records(3000, 1)])
        _ = training | BuildReference(model=world.model, output=tmp_path / "ref", calibration=held_out)
    built, expected = Reference.read(tmp_path / "ref"), Reference.read(world.reference)
    assert built.id == expected.id
    assert built.tu_quantiles == pytest.approx(expected.tu_quantiles, rel=1e-4)


def test_score_accounts_for_every_element(world, tmp_path):
    found = Collected(tmp_path)
    elements = [{"x": x, "id": index} for index, x in enumerate(records(5, 0))] + [{"x": "junk"}, {}, 7]
    with beam.Pipeline("FnApiRunner") as pipeline:
        scored = pipeline | beam.Create(elements) | Score(**world.paths)
        found.add("ids", scored.scores | beam.FlatMap(lambda scores: scores["id"].to_pylist()))
        found.add("causes", scored.rejected | beam.Map(lambda row: row["cause"]))
    assert sorted(found["ids"]) == list("01234")
    assert sorted(found["causes"]) == ["malformed", "missing", "value"]


def test_run_inference_gives_prediction_and_tu(world, tmp_path):
    x, found = records(4, 0), Collected(tmp_path)
    with beam.Pipeline("FnApiRunner") as pipeline:
        results = pipeline | beam.Create([*x, x[0, :3]]) | RunInference(TUModelHandler(**world.paths))
        found.add("tu", results | beam.Map(lambda result: result.inference.get("tu", -1)))
    expected = Scorer(**world.paths).score(x)["tu"].to_pylist()
    assert sorted(found["tu"]) == pytest.approx(sorted([*expected, -1]), rel=1e-4)


def test_detect_shift_needs_the_result_of_score(world):
    with pytest.raises(TuDriftError, match="whole result of Score"):
        _ = beam.Pipeline("FnApiRunner") | beam.Create([1]) | DetectShift(reference=world.reference)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda paths: Score(**paths, quantile=2), "`quantile` is 2"),
        (lambda paths: Score(**paths, detector="nearest"), "`detectors=nearest`"),
        (lambda paths: DetectShift(reference=paths["reference"], min_effect=-1), "`min_effect` is -1"),
        (lambda paths: DetectShift(reference=paths["reference"], window="soon"), "`window=soon`"),
        (lambda paths: BuildReference(model=paths["model"], output="unused", sample=0), "`sample` is 0"),
    ],
)
def test_an_error_names_the_argument_and_no_flag(world, make, said):
    with pytest.raises(TuDriftError, match=said) as error:
        make(world.paths)
    assert "--" not in str(error.value)


def test_a_users_subclass_keeps_its_own_constructor(world):
    class Strict(Score):
        def __init__(self, paths):
            super().__init__(**paths, quantile=0.9)

    class Stricter(Strict):
        pass

    assert Stricter(world.paths).job.quantile == 0.9
