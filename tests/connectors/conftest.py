import pytest

from tu_transforms.connectors.kafka.topic import Topic


@pytest.fixture
def no_topic_ids(monkeypatch):
    """The mock broker has none, and takes seconds to say so."""
    monkeypatch.setattr(Topic, "identity", lambda topic: None)
