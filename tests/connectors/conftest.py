import pytest

from tests.connectors.registry import FakeRegistry
from tests.connectors.services import running
from tu_transforms.connectors.kafka.topic import Topic


@pytest.fixture
def no_topic_ids(monkeypatch):
    """The mock broker has none, and takes seconds to say so."""
    monkeypatch.setattr(Topic, "identity", lambda topic: None)


@pytest.fixture
def registry(tmp_path):
    with FakeRegistry(tmp_path) as server:
        yield server


@pytest.fixture
def decode(registry):
    with registry.opened() as opened:
        yield opened.decode


@pytest.fixture
def services():
    with running() as server:
        yield server
