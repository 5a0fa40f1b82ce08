import contextlib
import socket

import confluent_kafka
import pytest
from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event

from tests.connectors.events import alert, flag
from tu_transforms import TuDriftError, read_alerts
from tu_transforms.connectors.addresses import parse
from tu_transforms.connectors.kafka import sink as kafka_sink
from tu_transforms.connectors.opening import open_sink
from tu_transforms.connectors.sink import SinkError


def send(address, events):
    with contextlib.closing(open_sink(parse(address))) as sink:
        sink.send(events)


def test_kafka_keeps_each_alarm_in_order_and_repeats_are_dropped(kafka):
    topic = kafka.topic(3)
    assert not list(read_alerts(kafka.address(topic)))
    sent = [alert(place, segment=f"é\n{place % 4}") for place in range(20)]
    kafka.produce(topic, [None, b"\xff"])
    send(kafka.address(topic), [*sent, flag(), *sent])
    read = [item.event for item in read_alerts(kafka.address(topic))]
    assert sorted(read, key=lambda event: event["subject"]) == sorted(sent, key=lambda event: event["subject"])


def test_kafka_is_followed_and_its_messages_are_cloudevents(kafka):
    topic = kafka.topic()
    with contextlib.closing(read_alerts(kafka.address(topic), follow=True)) as reader:
        for place in range(2):
            send(kafka.address(topic), [alert(place)])
            assert next(reader).event == alert(place)
    with contextlib.closing(confluent_kafka.Consumer(kafka.settings | {"group.id": "tests"})) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
        message = consumer.poll(10)
    assert message.key() == b"shop/shift"
    event = from_kafka_event(KafkaMessage(dict(message.headers()), message.key(), message.value()))
    assert event.get_id() == alert()["id"]


def test_a_broker_that_is_down_fails_each_attempt_and_is_logged_once(monkeypatch, caplog, capfd):
    monkeypatch.setattr(kafka_sink, "_SECONDS", 0.5)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with contextlib.closing(open_sink(parse(f"kafka://127.0.0.1:{deaf.getsockname()[1]}/t"))) as sink:
            for _ in range(2):
                with pytest.raises(SinkError):
                    sink.send([alert()])
    assert len(caplog.records) == 1
    assert "|FAIL|" not in capfd.readouterr().err  # As librdkafka writes when it logs by itself.


def test_pubsub_carries_attributes(pubsub):
    topic, subscription = pubsub.topic()
    send(topic, [alert(segment="é" * 1000)])
    [received] = pubsub.subscriber.pull(subscription=parse(subscription).path, max_messages=1).received_messages
    attributes = received.message.attributes
    assert set(attributes) == {"id", "type", "subject", "time", "content-type"}
    assert len(attributes["subject"].encode()) <= 1024


def test_pubsub_is_acknowledged_only_once_an_alert_is_taken(pubsub):
    topic, subscription = pubsub.topic()
    send(topic, [alert(place) for place in range(3)])
    with contextlib.closing(read_alerts(subscription, follow=True)) as reader:
        taken, _ = next(reader), next(reader)
    rest = [item.id for item in read_alerts(subscription)]
    assert sorted([taken.id, *rest]) == sorted(alert(place)["id"] for place in range(3))


def test_pubsub_names_that_do_not_exist(pubsub):
    with pytest.raises(SinkError, match="404"):
        send("pubsub://tests/topics/missing", [alert()])
    with pytest.raises(TuDriftError, match="404"):
        list(read_alerts("pubsub://tests/subscriptions/missing"))
