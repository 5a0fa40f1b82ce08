"""The steps that follow Dataflow's Pub/Sub source, on a test stream."""

import json
import time

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms.window import TimestampedValue

from tests.support import Output, records
from tu_transforms.beam.job import MonitorJob, ScoringJob
from tu_transforms.beam.streaming.outputs import MonitorStream
from tu_transforms.beam.streaming.pubsub import ScoreMessages
from tu_transforms.connectors.delivery import Route
from tu_transforms.connectors.outbox import take_over
from tu_transforms.drift.policy import AlarmPolicy
from tu_transforms.output.folder import OutputFolder

HOUR = 3600


def test_late_records_are_marked_silence_is_raised_and_a_drain_writes_everything(world, tmp_path):
    zero = (int(time.time()) // HOUR - 4) * HOUR

    def at(hour, count, shift=0.0):
        rows = records(count, count, shift).tolist()
        return [TimestampedValue(json.dumps({"x": x}).encode(), zero + hour * HOUR + 1) for x in rows]

    events = (
        Stream()
        .add_elements([*at(0, 40), TimestampedValue(b"junk", zero + 5)])
        .advance_watermark_to(zero + HOUR + 10)
        .add_elements(at(0, 3))
        .add_elements(at(1, 50, shift=2))
        .advance_watermark_to(zero + 3 * HOUR + 10)
        .advance_watermark_to_infinity()
    )
    scoring = ScoringJob(model=str(world.model), reference=str(world.reference), detector="combined", quantile=0.99)
    job, output = MonitorJob(scoring, AlarmPolicy(window="1h")), Output(tmp_path / "out")
    routes = [Route("alerts", str(tmp_path / "sent.jsonl")), Route("scores", str(tmp_path / "flags.jsonl"))]
    take_over(OutputFolder(str(output.path)), routes, None)
    with beam.Pipeline("BundleBasedDirectRunner", PipelineOptions([], streaming=True)) as pipeline:
        elements = pipeline | events | ScoreMessages(source="test", job=job, shards=1)
        _ = elements | MonitorStream(job, OutputFolder(str(output.path)), routes)
    assert [(row["count"], row["invalid"]) for row in output.windows] == [(40, 1), (50, 0)]
    assert (len(output.scores["id"]), sum(output.scores["late"]), len(output.rows("rejected"))) == (93, 3, 1)
    assert [alert["data"]["kind"] for alert in output.alerts] == ["shift", "silence"]
    assert [json.loads(line) for line in (tmp_path / "sent.jsonl").read_text().splitlines()] == output.alerts
    assert len((tmp_path / "flags.jsonl").read_text().splitlines()) == sum(output.scores["ood"]) > 0
