import pytest

from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.connectors.kafka.client import KafkaClient
from tu_transforms.connectors.kafka.properties import needs_msk_iam, redacted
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


@pytest.mark.parametrize("kind", OPENERS)
@pytest.mark.parametrize(
    "line", ["sasl.mechanism=AWS_MSK_IAM", "sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;"]
)
def test_amazons_iam_sign_in_is_refused_by_name(tmp_path, kind, line):
    (tmp_path / "config").write_text(f"security.protocol=SASL_SSL\n{line}\n")
    with pytest.raises(SettingsError, match=r"IAM sign-in.*SCRAM"):
        OPENERS[kind](KafkaAddress("127.0.0.1:0", "t", str(tmp_path / "config")))


def test_bearer_tokens_without_a_source_mean_iam_only_at_amazon():
    at_amazon = {"bootstrap.servers": "b-1.shop.c2.kafka.eu-west-1.amazonaws.com:9098"}
    assert needs_msk_iam(at_amazon | {"sasl.mechanisms": "OAUTHBEARER"})
    assert not needs_msk_iam(at_amazon | {"sasl.mechanism": "SCRAM-SHA-512"})
    assert not needs_msk_iam({"bootstrap.servers": "127.0.0.1:0", "sasl.mechanism": "OAUTHBEARER"})
