"""A real Kafka broker, and test servers for a schema registry and Pub/Sub, on loopback, for the live tests."""

import contextlib
import os
import random
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import confluent_kafka
import confluent_kafka.admin
import numpy as np
import pytest

BROKER_SCRIPT = Path(__file__).parents[2] / "deploy" / "kafka" / "run.sh"
PROGRAMS = Path(__file__).parents[2] / ".cache"  # The Makefile puts them there.


# Below the range from which the system hands out ports, so that nothing takes one before its server starts.
_PORTS = iter(random.SystemRandom().sample(range(10_000, 32_000), 2000))


def free_port():
    for port in _PORTS:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free")


def wait_for(condition, timeout=30):
    """Return the first true result of `condition()`, or fail."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition.__qualname__} was still false after {timeout} s"
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, folder=None):
        self.folder = Path(folder or tempfile.mkdtemp(prefix="tu-server-"))
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        if self.process:
            self.process.terminate()
            try:
                self.process.wait(30)
            except subprocess.TimeoutExpired:
                self.kill()

    def _launch(self, command, ready):
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

        def started():
            if self.process.poll() is not None:
                pytest.fail(f"{command[0]} ended:\n{log.read_text()[-3000:]}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0 and ready()

        try:
            wait_for(started, 300)
        except BaseException:
            self.kill()
            raise
        return self


class Kafka(Server):
    """One broker. `start` after `kill` or `stop` resumes on the same port and data. `sasl` is USER:PASSWORD."""

    def __init__(self, folder=None, sasl=None, tls=False):
        super().__init__(folder)
        self.brokers = f"127.0.0.1:{self.port}"
        self.settings = {"bootstrap.servers": self.brokers, "log_level": 0}
        self._command = [BROKER_SCRIPT, "--port", str(self.port), "--data", self.folder]
        self._command += ["--controller-port", str(free_port())]
        if sasl:
            user, _, password = sasl.partition(":")
            self._command += ["--sasl", sasl]
            self.settings |= {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
            self.settings |= {"sasl.username": user, "sasl.password": password}
        if tls:
            self._command += ["--tls"]
            self.settings["security.protocol"] = "SASL_SSL" if sasl else "SSL"
            self.settings["ssl.ca.location"] = str(self.folder / "ca.pem")

    def start(self):
        return self._launch(self._command, self._answers)

    def admin(self):
        return confluent_kafka.admin.AdminClient(self.settings)

    def topic(self, partitions=1, name=None):
        name, admin = name or f"t-{uuid.uuid4().hex[:12]}", self.admin()
        # Tests stamp messages with dates long past, which retention would otherwise delete.
        new = confluent_kafka.admin.NewTopic(name, partitions, 1, config={"retention.ms": "-1"})
        admin.create_topics([new])[name].result(30)
        wait_for(lambda: name in admin.list_topics(timeout=10).topics)
        return name

    def address(self, topic):
        return f"kafka://{self.brokers}/{topic}"

    def produce(self, topic, values, partition=None, timestamps=None):
        """Send bytes, text or None (a tombstone), and wait for delivery. `timestamps` are epoch milliseconds."""
        producer = confluent_kafka.Producer(self.settings | {"message.max.bytes": 32 << 20, "enable.idempotence": True})
        errors, values = [], list(values)
        partitions = np.broadcast_to(-1 if partition is None else partition, len(values))
        for row, value in enumerate(values):
            while len(producer) >= 50_000:
                producer.poll(0.01)
            producer.produce(
                topic,
                value,
                partition=int(partitions[row]),
                timestamp=0 if timestamps is None else int(timestamps[row]),
                on_delivery=lambda error, _: error and errors.append(error),
            )
        assert producer.flush(60) == 0 and not errors, errors

    def consume(self, topic, count, timeout=30):
        """Return the topic's first `count` values, or as many as came in time."""
        consumer = confluent_kafka.Consumer(self.settings | {"group.id": "tests", "enable.auto.commit": False})
        values, deadline = [], time.monotonic() + timeout
        try:
            numbers = consumer.list_topics(topic, 30).topics[topic].partitions
            first = confluent_kafka.OFFSET_BEGINNING
            consumer.assign([confluent_kafka.TopicPartition(topic, number, first) for number in numbers])
            while len(values) < count and time.monotonic() < deadline:
                messages = consumer.consume(min(count - len(values), 10_000), 0.05)
                values += [message.value() for message in messages if not message.error()]
        finally:
            consumer.close()
        return values

    def _answers(self):
        try:
            found = self.admin().list_topics(timeout=1)
        except confluent_kafka.KafkaException:
            return False
        parts = [part for topic in found.topics.values() for part in topic.partitions.values()]
        return bool(found.brokers) and all(part.leader >= 0 for part in parts)


class SchemaRegistry(Server):
    """franz-go's `srfake`, which has the interface of Confluent's registry."""

    login = "ann:hush"

    def start(self):
        self.url = f"http://127.0.0.1:{self.port}"
        return self._launch([PROGRAMS / "emulators", "registry", str(self.port)], lambda: True)


class PubSub(Server):
    """PUBSUB_EMULATOR_HOST stays set after it ends, so that no client ever turns to the cloud."""

    def start(self):
        self.host = os.environ["PUBSUB_EMULATOR_HOST"] = f"127.0.0.1:{self.port}"
        self._launch([PROGRAMS / "emulators", "pubsub", str(self.port)], lambda: True)
        from google.cloud import pubsub_v1

        self.publisher, self.subscriber = pubsub_v1.PublisherClient(), pubsub_v1.SubscriberClient()
        return self

    def topic(self):
        """Return the addresses of a new topic and of a subscription to it."""
        name = f"t-{uuid.uuid4().hex[:12]}"
        topic, subscription = f"pubsub://tests/topics/{name}", f"pubsub://tests/subscriptions/{name}"
        self.publisher.create_topic(name=_path(topic))
        self.subscriber.create_subscription(name=_path(subscription), topic=_path(topic), ack_deadline_seconds=10)
        return topic, subscription

    def publish(self, topic, values, **attributes):
        """Send bytes or text to a topic's address, and return the message ids."""
        encoded = (value.encode() if isinstance(value, str) else value for value in values)
        futures = [self.publisher.publish(_path(topic), value, **attributes) for value in encoded]
        return [future.result(60) for future in futures]

    def consume(self, subscription, count, timeout=30):
        """Take and acknowledge `count` values from a subscription's address, or as many as came in time."""
        values, deadline = [], time.monotonic() + timeout
        while len(values) < count and time.monotonic() < deadline:
            request = {"subscription": _path(subscription), "max_messages": min(count - len(values), 1000)}
            if received := self.subscriber.pull(request | {"return_immediately": True}).received_messages:
                values += [item.message.data for item in received]
                self.subscriber.acknowledge(subscription=_path(subscription), ack_ids=[i.ack_id for i in received])
            else:
                time.sleep(0.05)
        return values


def _path(address):
    return address.replace("pubsub://", "projects/")
