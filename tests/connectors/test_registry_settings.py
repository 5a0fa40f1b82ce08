"""The ways in which properties name a schema registry, and that their secrets stay hidden."""

import base64
import contextlib
import logging
import ssl
import subprocess

import pytest

from tests.connectors.registry import FakeRegistry, record
from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.connectors.kafka.client import KafkaClient
from tu_transforms.connectors.kafka.source import KafkaSource
from tu_transforms.errors import SettingsError

BASIC = "Basic " + base64.b64encode(b"ann:hush@1").decode()
OAUTH = "bearer.auth.credentials.source=OAUTHBEARER\nbearer.auth.issuer.endpoint.url=http://HOST/token\n"
LOGINS = {
    "basic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=ann:hush@1": BASIC,
    "schema.registry.basic.auth.user.info=ann:hush@1": BASIC,
    "basic.auth.credentials.source=URL\nschema.registry.url=http://ann:hush%401@HOST": BASIC,
    "schema.registry.url=http://ann:hush@1@127.0.0.1:0, http://ann:hush@1@HOST/": BASIC,
    "basic.auth.credentials.source=SASL_INHERIT\nsasl.username=ann\nsasl.password=hush@1": BASIC,
    "bearer.auth.credentials.source=STATIC_TOKEN\nbearer.auth.token=hush": "Bearer hush",
    OAUTH + "bearer.auth.client.id=ann\nbearer.auth.client.secret=hush": "Bearer issued",
}


@pytest.mark.parametrize("lines", LOGINS)
def test_a_login_reaches_the_registry_and_neither_librdkafka_nor_the_log(registry, caplog, lines):
    caplog.set_level(logging.DEBUG)
    given = lines.replace("HOST", registry.url.removeprefix("http://"))
    with registry.opened(given) as opened:
        assert opened.decode(registry.add(record(a="long")) + b"\2") == {"a": 1}
        assert registry.requests == [("/schemas/ids/1", LOGINS[lines])]
        registry.failure = 401, '{"error_code": 401, "message": "ann:hush@1 is wrong"}'
        with pytest.raises(SettingsError, match="refuses the credentials: HTTP 401") as error:
            opened.first_contact()
    assert "hush" not in caplog.text + str(error.value)
    assert KafkaClient(KafkaAddress("127.0.0.1:0", "t", registry.config(given))).producer({}) is not None


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("schema.registry.url=ann:hush@127.0.0.1:0", "starts with http"),
        ("basic.auth.user.info=hush", "must be in the form"),
        ("basic.auth.credentials.source=SASL_INHERIT", "with sasl.username"),
        ("schema.registry.pasword=hush", "Unrecognized properties: pasword"),
        ("schema.registry.ssl.ca.location=absent.pem", "must be PEM files"),
        ("schema.registry.ssl.truststore.location=trust.jks", "not JKS"),
    ],
)
def test_wrong_settings_stop_the_start(registry, tmp_path, line, reason):
    (tmp_path / "trust.jks").write_bytes(b"\xfe\xed\xfe\xed\0\0\0\2")
    with pytest.raises(SettingsError, match=reason) as error:
        KafkaSource(KafkaAddress("127.0.0.1:0", "t", registry.config(line)), positions=None, group="g")
    assert "hush" not in str(error.value)


def test_tls_with_a_private_authority_and_a_certificate_of_our_own(tmp_path):
    certificate, key = tmp_path / "own.pem", tmp_path / "own.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=registry"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    (tmp_path / "both.pem").write_text(key.read_text() + certificate.read_text())
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    as_python = "ca.location=own.pem", f"certificate.location={certificate}", "key.location=own.key"
    as_java = "truststore.type=PEM", "truststore.location=own.pem", "keystore.location=both.pem"
    with FakeRegistry(tmp_path, tls) as registry, contextlib.ExitStack() as stack:
        message = registry.add(record(a="long")) + b"\2"
        for lines in (as_python, as_java):
            opened = stack.enter_context(registry.opened(*(f"schema.registry.ssl.{line}" for line in lines)))
            assert opened.decode(message) == {"a": 1}
        with pytest.raises(SettingsError, match="certificate verify failed"):
            stack.enter_context(registry.opened()).first_contact()
