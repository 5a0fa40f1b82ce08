"""The properties file of Kafka's clients, and the secrets in it."""

import os
import posixpath
import re
from collections.abc import Mapping
from typing import NamedTuple

from tu_transforms.errors import SettingsError
from tu_transforms.storage import files

_SECRET = re.compile(r"password|passphrase|secret|token|pem|jaas|oauthbearer\.config|user\.info|proxy", re.IGNORECASE)
_MSK_HOST = re.compile(r"\.kafka(-serverless)?\.[\w-]+\.amazonaws\.com")
_REGISTRY = "schema.registry."
_OF_REGISTRY = (_REGISTRY, "basic.auth.", "bearer.auth.")
_FROM_JAVA = {"ssl.truststore.location": "ssl.ca.location", "ssl.keystore.location": "ssl.certificate.location"}


class Properties(NamedTuple):
    """The settings of librdkafka, and those of a schema registry's client without their `schema.registry.`."""

    brokers: dict[str, str]
    registry: dict[str, str]


def read_properties(path: str | None) -> Properties:
    """Return the settings in a file, or none if no file is named."""
    found = Properties({}, {})
    if not path:
        return found
    for key, value in _settings(path).items():
        if key.startswith(_OF_REGISTRY):
            name = key.removeprefix(_REGISTRY)
            found.registry[_FROM_JAVA.get(name, name)] = value
        else:
            found.brokers[key] = value
    for settings in found:
        _take_in_files(settings, posixpath.dirname(path))
    return found


def needs_msk_iam(settings: Mapping[str, str]) -> bool:
    """Say whether settings ask for Amazon MSK's IAM sign-in, as Java's clients write it or as librdkafka's do."""
    mechanism = settings.get("sasl.mechanism", settings.get("sasl.mechanisms", "")).upper()
    if mechanism == "AWS_MSK_IAM" or any("software.amazon.msk" in value for value in settings.values()):
        return True
    has_tokens = any(key.startswith("sasl.oauthbearer.") for key in settings)
    return mechanism == "OAUTHBEARER" and not has_tokens and bool(_MSK_HOST.search(settings["bootstrap.servers"]))


def redacted(text: str, settings: Mapping[str, str]) -> str:
    """Return a message of a client without the secrets among its settings, or a value that it refuses."""
    secrets = [value for key, value in settings.items() if value and _SECRET.search(key)]
    for secret in sorted(secrets, key=len, reverse=True):  # One may be a part of another.
        text = text.replace(secret, "***")
    return re.sub(r'value ".*" for', "value for", text)


def _settings(path: str) -> dict[str, str]:
    if not files.exists(path):
        raise SettingsError(f"There is no file {path}. Check `kafka_config`.")
    settings = {}
    for number, line in enumerate(files.read(path).decode("utf-8-sig", errors="replace").splitlines(), 1):
        if (line := line.strip()) and not line.startswith(("#", "!")):
            key, equals, value = (part.strip() for part in line.partition("="))
            if not equals:
                raise SettingsError(f"Line {number} of {path} is not of the form key=value.")
            settings[key] = value.replace("\\n", "\n") if key.endswith(".pem") else value
    return settings


def _take_in_files(settings: dict[str, str], folder: str) -> None:
    """Put in the text of the certificates and keys beside the properties, which reach every worker that those reach."""
    for kind in ("ca", "certificate", "key"):
        name = settings.get(f"ssl.{kind}.location")
        beside = name and files.located(name, folder)
        if name and beside and not os.path.exists(name) and files.exists(beside):
            del settings[f"ssl.{kind}.location"]
            settings[f"ssl.{kind}.pem"] = files.read(beside).decode(errors="replace")
