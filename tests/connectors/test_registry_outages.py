"""A registry that fails holds the reading up. Only a schema that it is sure to lack costs a record."""

import contextlib
import dataclasses
import json
import time
from decimal import Decimal

import pytest

from tests.connectors.broker import topic_of
from tests.connectors.registry import avro, record
from tests.monitor.log import judging_job
from tests.support import stream
from tu_transforms.alarms.watermark import Backlog
from tu_transforms.beam.elements import Ranges
from tu_transforms.beam.streaming.kafka import _ScoreRangeFn
from tu_transforms.beam.streaming.planner import Planner
from tu_transforms.connectors.kafka.schemas import registry as registry_module
from tu_transforms.connectors.kafka.source import KafkaSource, messages
from tu_transforms.connectors.kafka.topic import Topic
from tu_transforms.errors import SettingsError
from tu_transforms.output.folder import OutputFolder
from tu_transforms.records.limits import CHUNK_ROWS
from tu_transforms.runs.plans import Progress

pytestmark = pytest.mark.usefixtures("no_topic_ids")

SCHEMA = record(n="long")
REFUSAL = 401, json.dumps({"error_code": 40101, "message": "Unauthorized"})
FAILURES = [
    "hang up",
    REFUSAL,
    (403, json.dumps({"error_code": 40301, "message": "Forbidden"})),
    (404, json.dumps({"error_code": 404, "message": "HTTP 404 Not Found"})),
    (404, "<html>no backend</html>"),
    (500, json.dumps({"error_code": 50001, "message": "Error in the backend data store"})),
    (200, "<html>sign in</html>"),
    (200, "{}"),
]


@contextlib.contextmanager
def topic_with(registry, values):
    with topic_of(values) as address:
        yield dataclasses.replace(address, config=registry.config())


def polls_until(source, condition):
    polls, deadline = [source.poll(0.02)], time.monotonic() + 20
    while not condition(polls[-1]):
        assert time.monotonic() < deadline
        polls.append(source.poll(0.02))
    return polls


@pytest.mark.parametrize("failure", FAILURES, ids=str)
def test_a_failure_is_an_outage_and_no_fault_of_the_record(registry, decode, failure):
    known, new = (registry.add(SCHEMA) + b"\2" for _ in range(2))
    decode(known)
    registry.failure = failure
    with pytest.raises(ConnectionError, match=f"The schema registry {registry.url}"):
        decode(new)
    assert decode(known) == {"n": 1}


def test_each_schema_is_asked_for_once_whether_or_not_it_is_there(registry, decode):
    good, orphan = registry.add(SCHEMA), registry.add("Gone", references={"Gone": (8).to_bytes(5)})
    reasons = {
        (9).to_bytes(5): "schema 9: the registry does not have it",
        orphan: "schema 2: the registry does not have version 1 of 8, to which it refers",
        b"\0\xff\xff\xff\xff": "schema -1: no registry gives such a number",
    }
    for _ in range(3):
        assert decode(good + b"\2") == {"n": 1}
        for frame, reason in reasons.items():
            with pytest.raises(ValueError, match=reason):
                decode(frame + b"\2")
    assert len(registry.requests) == 4


def test_schemas_are_forgotten_in_the_end_and_a_missing_one_may_come(registry, monkeypatch):
    monkeypatch.setattr(registry_module, "_KEPT_SCHEMAS", 2)
    monkeypatch.setattr(registry_module, "_UNUSABLE_SECONDS", 0)
    with registry.opened() as opened:
        with pytest.raises(ValueError, match="does not have"):
            opened.decode((1).to_bytes(5) + b"\2")
        frames = [registry.add(SCHEMA) for _ in range(3)]
        assert [opened.decode(frame + b"\2") for frame in [*frames, frames[0]]] == [{"n": 1}] * 4
    assert [path[-1] for path, _ in registry.requests] == list("11231")


def test_a_source_stands_still_while_the_registry_is_away_and_then_misses_nothing(registry, caplog):
    frame, count = registry.add(SCHEMA), 2 * CHUNK_ROWS
    values = [b'{"n": %d}' % n if n < count - 5 else frame + avro("long", n) for n in range(count)]
    registry.failure = "hang up"
    with (
        topic_with(registry, values) as address,
        contextlib.closing(KafkaSource(address, positions=None, group="g")) as source,
    ):
        polls = polls_until(source, lambda poll: not poll.reachable)
        for poll in (source.poll(0.02) for _ in range(5)):
            assert (poll.reachable, poll.chunks, set(poll.backlog.values())) == (False, [], {Backlog.ORDERED})
        assert source.positions()["offsets"]["0"] == sum(len(chunk) for poll in polls for _, chunk in poll.chunks)
        registry.failure = None
        polls += polls_until(source, lambda poll: poll.reachable and not any(poll.lag.values()))
    chunks = [chunk for poll in polls for _, chunk in poll.chunks]
    assert [int(str(n)) for chunk in chunks for n in chunk.columns["n"]] == list(range(count))
    assert not any(chunk.faults for chunk in chunks)
    assert f"The schema registry {registry.url} cannot be reached" in caplog.text


def test_refused_credentials_stop_a_monitors_start_and_not_a_reader_of_alerts(registry):
    registry.failure = REFUSAL
    with topic_with(registry, [b"{}"]) as address:
        with pytest.raises(SettingsError, match="refuses the credentials"):
            KafkaSource(address, positions=None, group="g")
        assert list(messages(address, follow=False)) == [b"{}"]


def test_without_a_registry_the_reason_names_the_setting():
    with topic_of([(1).to_bytes(5) + b"\2"]) as address, contextlib.closing(Topic(address, "g")) as topic:
        ((_, chunk),) = topic.read({0: range(1)}, 20)
    assert "schema.registry.url" in chunk.faults[0].reason


def test_a_range_gives_up_with_the_cause_and_is_whole_afterwards(registry):
    frame = registry.add(SCHEMA)
    registry.failure = 503, ""
    with topic_with(registry, [frame + b"\2"] * 3) as address, contextlib.closing(Topic(address, "g")) as topic:
        topic.first_contact()
        with pytest.raises(ConnectionError, match="gives no schema: HTTP 503"):
            list(topic.read({0: range(3)}, 1))
        registry.failure = None
        assert [n for _, chunk in topic.read({0: range(3)}, 20) for n in chunk.columns["n"]] == [1] * 3


def test_a_cluster_plans_and_scores_avro_as_it_does_json(world, registry, tmp_path):
    job = judging_job(world)
    rows = [row | {"x": [Decimal(f"{x:.4f}") for x in row["x"]]} for row in stream([0, 0, 0]).to_pylist()]
    decimals = {"type": "array", "items": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 4}}
    schema = record(id="string", x=decimals, timestamp={"type": "long", "logicalType": "local-timestamp-micros"})
    frame, found = registry.add(schema), {}
    lines = [json.dumps(row | {"timestamp": row["timestamp"].isoformat()}, default=float) for row in rows]
    for name, values in {"json": lines, "avro": [frame + avro(schema, row) for row in rows]}.items():
        planner = Planner(job=job, folder=OutputFolder(str(tmp_path / name)), start="earliest", idle_after=0, workers=1)
        with topic_with(registry, values) as address, contextlib.closing(Topic(address, "g")) as topic:
            plan, step = planner.next([topic], Progress()), _ScoreRangeFn([address], planner)
            step.setup()
            (piece,) = step.process(Ranges(plan.work))
            step.teardown()
        found[name] = plan.after.closed, [row for batch in piece.batches for row in batch.scores.to_pylist()]
    assert found["avro"] == found["json"]
    assert found["avro"][0] is not None and len(found["avro"][1]) == len(rows)
