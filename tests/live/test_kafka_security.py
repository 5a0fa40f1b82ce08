import confluent_kafka
import pytest

from tests.live.monitor import Monitor
from tests.live.servers import Kafka
from tests.support import as_json, stream
from tu_transforms import read_alerts

LOGIN = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.username=ann\nsasl.password=word\n"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("broker"), sasl="ann:word", tls=True) as server:
        yield server


@pytest.mark.parametrize("inline", [False, True])
def test_tls_and_sasl_with_a_private_authority_and_the_lag_of_the_monitors_group(world, broker, tmp_path, inline):
    certificate, name = (broker.folder / "ca.pem").read_text(), f"checkout-{inline}"
    (tmp_path / "authority.pem").write_text(certificate)
    trust = "ssl.ca.pem=" + certificate.replace("\n", "\\n") if inline else "ssl.ca.location=authority.pem"
    (tmp_path / "client.properties").write_text(f"{LOGIN}{trust}\nmessage.max.bytes=20000000\n")
    topic, alerts = broker.topic(), broker.topic()
    source, sink, config = broker.address(topic), broker.address(alerts), tmp_path / "client.properties"
    broker.produce(topic, as_json(stream([1.0, 0])))
    group = confluent_kafka.Consumer(broker.settings | {"group.id": name})
    flags = "--alerts", sink, "--name", name, "--kafka-config", config
    with Monitor(world.flags, source, tmp_path / "out", *flags) as monitor:
        assert next(read_alerts(sink, follow=True, kafka_config=config)).kind == "shift"
        monitor.until(lambda: group.committed([confluent_kafka.TopicPartition(topic, 0)], 10)[0].offset == 200)
    group.close()
