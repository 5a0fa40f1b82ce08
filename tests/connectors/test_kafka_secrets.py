import pytest

from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.connectors.kafka.client import KafkaClient
from tu_transforms.connectors.kafka.properties import redacted
from tu_transforms.connectors.kafka.topic import Topic
from tu_transforms.errors import SettingsError

OPENERS = {
    "sink": lambda address: KafkaClient(address).producer({}),
    "source": lambda address: Topic(address, "g"),
}


@pytest.mark.parametrize("kind", OPENERS)
def test_a_refused_value_is_not_shown(tmp_path, kind):
    (tmp_path / "config").write_text("security.protocol=hush\n")
    with pytest.raises(SettingsError, match=r"security\.protocol") as error:
        OPENERS[kind](KafkaAddress("127.0.0.1:0", "t", str(tmp_path / "config")))
    assert "hush" not in str(error.value)


def test_a_secret_that_holds_another_is_hidden_whole():
    settings = {"SASL.Password": "hush", "ssl.key.pem": "hush-hush-now", "client.id": "me"}
    assert redacted("me: hush-hush-now, hush", settings) == "me: ***, ***"
