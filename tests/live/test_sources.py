import contextlib
import json

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

from tests.connectors.events import alert
from tests.formats.steps import MESSAGES, Job
from tests.formats.steps import read as places_of
from tests.live.servers import Kafka, wait_for
from tu_transforms import read_alerts
from tu_transforms.alarms.watermark import Backlog
from tu_transforms.connectors import addresses
from tu_transforms.connectors.kafka.source import KafkaSource
from tu_transforms.connectors.kafka.topic import Topic
from tu_transforms.connectors.opening import open_sink, open_source
from tu_transforms.errors import SettingsError
from tu_transforms.runs.plans import Progress


def opened(address, positions=None, start="earliest", config=None):
    positions = json.loads(json.dumps(positions))
    return contextlib.closing(
        open_source(addresses.parse(address, config), positions=positions, start=start, group="g")
    )


def values(*numbers):
    return [b'{"n": %d}' % number for number in numbers]


def read(source, count):
    """Return all that comes until there are `count` messages and no backlog."""
    found = []

    def drained():
        poll = source.poll(0.1)
        found.extend(raw for _, chunk in poll.chunks for raw in chunk.raw)
        return len(found) >= count and set(poll.backlog.values()) == {Backlog.NONE}

    wait_for(drained, 40)
    return found


def test_kafka_start_modes_and_positions(kafka):
    topic = kafka.topic(2)
    address = kafka.address(topic)
    kafka.produce(topic, [*values(0, 1), None], 0, [1_700_000_000_000 + 1000 * step for step in range(3)])
    with opened(address) as source:
        assert read(source, 3) == [*values(0, 1), b""]
    with opened(address, start="1700000001") as source:
        assert read(source, 2) == [*values(1), b""]
    with opened(address, start="latest") as source:
        positions = source.positions()
    assert positions["offsets"] == {"0": 3, "1": 0}
    kafka.produce(topic, values(2), 1)
    with opened(address, positions, start="latest") as source:
        assert read(source, 1) == values(2)


def test_kafka_pauses_and_finds_new_partitions(kafka):
    topic, admin = kafka.topic(), kafka.admin()
    kafka.produce(topic, values(*range(20_000)))
    with opened(kafka.address(topic)) as source:
        chunks = wait_for(lambda: source.poll(0.2).chunks)
        [name], first = {name for name, _ in chunks}, [raw for _, chunk in chunks for raw in chunk.raw]
        poll = source.poll(0.2, paused=[name])
        assert max(len(chunk) for _, chunk in chunks) <= 2048
        assert not poll.chunks and poll.backlog == {name: Backlog.ORDERED}
        assert first + read(source, 20_000 - len(first)) == values(*range(20_000))
        source.poll(0.1, paused=[name])
        assert read(source, 0) == []
        admin.create_partitions([NewPartitions(topic, 2)])[topic].result(30)
        wait_for(lambda: len(source.poll(0.1).backlog) == 2)
        kafka.produce(topic, values(7), 1)
        assert read(source, 1) == values(7)


def test_kafka_gets_past_lost_offsets_and_transaction_markers(kafka, caplog):
    topic, admin = kafka.topic(), kafka.admin()
    with opened(kafka.address(topic)) as source:
        positions = source.positions()
    producer = Producer(kafka.settings | {"transactional.id": topic})
    producer.init_transactions(30)
    producer.begin_transaction()
    for value in values(0, 1, 2):
        producer.produce(topic, value)
    producer.commit_transaction(30)
    for future in admin.delete_records([TopicPartition(topic, 0, 2)]).values():
        future.result(30)
    with opened(kafka.address(topic), positions) as source:
        assert read(source, 1) == values(2)
    assert "offsets 0 to 1 of" in caplog.text


@pytest.mark.parametrize("count", [2, 9], ids=["shorter", "longer"])
def test_a_recreated_topic_is_read_from_its_start_on_one_machine_and_on_a_cluster(world, kafka, tmp_path, count):
    kafka.produce(name := kafka.topic(), MESSAGES[:5])
    address, planner = addresses.parse(kafka.address(name)), Job(world, tmp_path, {}).planner
    places, positions = places_of(KafkaSource(address, positions=None, group="g"), 5)
    with contextlib.closing(Topic(address, "g")) as topic:
        progress = planner.next([topic], Progress()).after
    assert places == list(range(5)) and positions["topic_id"] == progress.topic_ids[""] is not None
    admin = kafka.admin()
    admin.delete_topics([name])[name].result(30)
    wait_for(lambda: name not in admin.list_topics(timeout=10).topics)
    kafka.produce(kafka.topic(name=name), MESSAGES[:count])
    assert places_of(KafkaSource(address, positions=positions, group="g"), count)[0] == list(range(count))
    with contextlib.closing(Topic(address, "g")) as topic:
        assert [(work.start, work.stop) for work in planner.next([topic], progress).work] == [(0, count)]


def test_an_offset_past_the_end_of_the_same_topic_rereads_nothing(kafka):
    kafka.produce(name := kafka.topic(), MESSAGES[:5])
    address = addresses.parse(kafka.address(name))
    positions = places_of(KafkaSource(address, positions=None, group="g"), 5)[1] | {"offsets": {"0": 50}}
    source = KafkaSource(address, positions=positions, group="g")
    assert not source.poll(0.2).chunks
    kafka.produce(name, MESSAGES[:2])
    assert places_of(source, 2)[0] == [5, 6]


def test_kafka_with_a_password_and_a_restart(tmp_path, caplog):
    config = tmp_path / "client.properties"
    login = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=ann\nsasl.password="
    with Kafka(tmp_path / "broker", sasl="ann:right-word") as broker:
        topic = broker.topic()
        for text in (login + "wrong-word", "security.protocol=wrong-word", "sasl.jaas.config=wrong-word"):
            config.write_text(text)
            with pytest.raises(SettingsError) as refusal:
                opened(broker.address(topic), config=config)
            assert "wrong-word" not in str(refusal.value) + caplog.text
        config.write_text(login + "right-word")
        with opened(broker.address(topic), config=config) as source:
            broker.produce(topic, values(0))
            assert read(source, 1) == values(0)
            broker.kill()
            wait_for(lambda: not source.poll(0.1).reachable)
            assert set(source.poll(0.1).backlog.values()) == {Backlog.ORDERED}
            broker.start()
            broker.produce(topic, values(1))
            assert read(source, 1) == values(1)
        assert broker.consume(topic, 2) == values(0, 1)


def test_pubsub_acknowledges_only_what_is_stored(pubsub):
    topic, subscription = pubsub.topic()
    with opened(subscription) as source:
        pubsub.publish(topic, values(0))
        assert read(source, 1) == values(0)
        source.positions()
        pubsub.publish(topic, values(1))
        assert read(source, 1) == values(1)
        source.committed()
    assert pubsub.consume(subscription, 2, timeout=1.5) == values(1)


def test_pubsub_drops_what_was_stored_but_not_acknowledged(pubsub, monkeypatch):
    topic, subscription = pubsub.topic()
    pubsub.publish(topic, values(0, 1))
    with opened(subscription) as source:
        read(source, 2)
        positions = source.positions()
    pubsub.publish(topic, values(2))
    monkeypatch.setattr("tu_transforms.connectors.pubsub.source.LEASE_SECONDS", 1)
    with opened(subscription, positions) as source:
        assert read(source, 1) == values(2)
        assert source.positions()["count"] == 3
        source.committed()
    assert pubsub.consume(subscription, 1, timeout=0.5) == []
    with pytest.raises(SettingsError, match="no subscription"):
        opened(subscription + "-other")


def test_alerts_come_in_order_from_a_subscription_with_ordering(pubsub):
    topic, _ = pubsub.topic()
    subscription = topic.replace("topics", "subscriptions") + "-ordered"
    paths = {"name": addresses.parse(subscription).path, "topic": addresses.parse(topic).path}
    pubsub.subscriber.create_subscription(paths | {"enable_message_ordering": True})
    with contextlib.closing(open_sink(addresses.parse(topic))) as sink:
        sink.send([alert(place) for place in range(20)])
    assert [found.event for found in read_alerts(subscription)] == [alert(place) for place in range(20)]
