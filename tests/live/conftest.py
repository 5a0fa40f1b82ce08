import pytest

from tests.live.servers import Kafka, PubSub


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture(scope="session")
def pubsub(tmp_path_factory):
    with PubSub(tmp_path_factory.mktemp("pubsub")) as server:
        yield server
