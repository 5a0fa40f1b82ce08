"""Confluent's client of a schema registry. Its errors tell a missing schema from an outage, and show no secret."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError

from tu_transforms.connectors.kafka.properties import Properties, redacted
from tu_transforms.errors import SettingsError

_TIMEOUT_SECONDS = 5
_LOGIN_IN_URL = re.compile(r"(?<=://)((?:(?!://).)*)@")
_ONLY_FOR_JAVA = re.compile(r"ssl\.(trust|key)store\.(type|password)")
_AS_DESCRIPTOR = "serialized"


class RegistryClient:
    """Fetches schemas. It raises ValueError for one that the registry lacks, and ConnectionError for all else."""

    def __init__(self, properties: Properties) -> None:
        self._settings = _settings(properties)
        self._name = f"The schema registry {self._settings['url']}"
        try:
            self._client = _connect(self._settings)
        except (OSError, TypeError, ValueError) as error:
            why = redacted(str(error), self._settings)
            if isinstance(error, OSError):
                why = f"its certificates and keys must be PEM files that it can read, and not JKS or PKCS12 ({why})"
            raise SettingsError(
                f"The schema registry's client refuses its settings: {why}. Check `kafka_config`."
            ) from None

    def first_contact(self) -> None:
        """Raise SettingsError if the registry refuses the login, or has a certificate that is not trusted."""
        try:
            with contextlib.suppress(ValueError):
                self.schema(1)
        except _Refusal as refusal:
            raise SettingsError(f"{refusal}. Check `kafka_config`.") from None

    def schema(self, number: int) -> tuple[Any, dict[str, str]]:
        """Return a schema, and by name the texts of all that it refers to, each after those that it needs itself."""
        with self._asking("it"):
            schema = self._by_number(number, None)
            form = _AS_DESCRIPTOR if schema.schema_type == "PROTOBUF" else None
            if form:  # Only Protobuf has that form, and the first answer was the text of a .proto file.
                schema = self._by_number(number, form)
        references: dict[str, str] = {}
        self._add_references(schema, form, references)
        return schema, references

    def _by_number(self, number: int, form: str | None) -> Any:
        self._client.clear_caches()  # They have no bound, and do not tell one form from another.
        schema = self._client.get_schema(number, fmt=form)
        if not schema.schema_str:
            raise ValueError("its answer holds no schema")
        return schema

    def _add_references(self, schema: Any, form: str | None, found: dict[str, str]) -> None:
        for reference in schema.references or ():
            if reference.name not in found:
                with self._asking(f"version {reference.version} of {reference.subject}, to which it refers"):
                    inner = self._client.get_version(reference.subject, reference.version, True, form).schema
                self._add_references(inner, form, found)
                found[reference.name] = inner.schema_str

    @contextlib.contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        """No body of an answer is quoted, since a proxy may repeat the request's headers in it."""
        try:
            yield
        except SchemaRegistryError as error:
            status, code = error.http_status_code, str(error.error_code)
            # A wrong path or a proxy gives a 404 too, but without a code of five digits.
            if re.fullmatch(r"404\d\d", code):
                raise ValueError(f"the registry does not have {what}") from None
            if re.fullmatch(r"422\d\d", code):
                raise ValueError(f"the registry calls it invalid, with error {code}") from None
            # A registry that grants rights by subject may forbid one schema and serve the others.
            kind = _Refusal if status == 401 else ConnectionError
            says = "refuses the credentials" if status in (401, 403) else "gives no schema"
            raise kind(f"{self._name} {says}: HTTP {status}") from None
        except Exception as error:  # Those of HTTP, TLS, OAuth and JSON have no base in common.
            why = redacted(str(error), self._settings)[:200] or type(error).__name__
            kind = _Refusal if "CERTIFICATE_VERIFY_FAILED" in why else ConnectionError
            raise kind(f"{self._name} cannot be reached: {why}") from None


class _Refusal(ConnectionError):
    """An outage that only other settings are likely to end."""


def _settings(properties: Properties) -> dict[str, str]:
    """Return the settings as the Python client spells them. A login leaves the URL, which the client logs."""
    settings = {key: value for key, value in properties.registry.items() if not _ONLY_FOR_JAVA.fullmatch(key)}
    if login := _LOGIN_IN_URL.search(settings["url"]):
        settings.setdefault("basic.auth.user.info", unquote(login[1]))
        settings["url"] = _LOGIN_IN_URL.sub("", settings["url"])
    if not all(url.strip().startswith(("http://", "https://")) for url in settings["url"].split(",")):
        raise SettingsError("In `kafka_config`, each address in schema.registry.url starts with http:// or https://.")
    source = settings.pop("basic.auth.credentials.source", "USER_INFO").upper()
    user, password = (properties.brokers.get(f"sasl.{part}") for part in ("username", "password"))
    if source == "SASL_INHERIT" and user and password:
        settings["basic.auth.user.info"] = f"{user}:{password}"
    elif source not in ("URL", "USER_INFO"):
        raise SettingsError(
            "In `kafka_config`, basic.auth.credentials.source is USER_INFO, URL, or SASL_INHERIT with "
            "sasl.username and sasl.password."
        )
    if "bearer.auth.token" in settings:
        settings.setdefault("bearer.auth.credentials.source", "STATIC_TOKEN")
    if bearer := settings.get("bearer.auth.credentials.source"):  # Java's client does without what follows.
        settings.setdefault("bearer.auth.logical.cluster", "")
        if bearer == "OAUTHBEARER":
            settings.setdefault("bearer.auth.scope", "")
    return settings


def _connect(settings: dict[str, str]) -> Any:
    """The client takes certificates and keys only as files, which it reads at once."""
    given: dict[str, Any] = settings | {"timeout": float(settings.get("timeout", _TIMEOUT_SECONDS)), "max.retries": 0}
    with tempfile.TemporaryDirectory() as folder:
        for key in [key for key in settings if key.endswith(".pem")]:
            path = Path(folder, key)
            path.write_text(given.pop(key), "utf-8")
            given[key.removesuffix("pem") + "location"] = str(path)
        return SchemaRegistryClient(given)
