"""From a framed message to its record. The frame is a zero, and the number of a schema in four bytes."""

import contextlib
import functools
import json
import math
import threading
from collections.abc import Callable, MutableMapping
from typing import Any

import cachetools

from tu_transforms import retry
from tu_transforms.connectors.kafka.properties import Properties
from tu_transforms.connectors.kafka.schemas import avro, protobuf
from tu_transforms.connectors.kafka.schemas.client import RegistryClient
from tu_transforms.records.formats.json_text import check_limits
from tu_transforms.records.limits import check_values

_FRAME = 5
_KEPT_SCHEMAS = 1000
_UNUSABLE_SECONDS = 30  # A schema may yet be copied to the registry.

_Reader = Callable[[bytes], Any]


class Registry:
    """Decodes messages on any thread, and asks for each schema once."""

    def __init__(self, properties: Properties) -> None:
        self.outage: str | None = None
        """Why the registry gave no answer, until a thread that keeps asking has one."""
        self._client, self._log = RegistryClient(properties), retry.OutageLog()
        self._reader = functools.lru_cache(_KEPT_SCHEMAS)(self._load)
        self._unusable: MutableMapping[int, str] = cachetools.TTLCache(_KEPT_SCHEMAS, _UNUSABLE_SECONDS)
        self._lock, self._closing = threading.Lock(), threading.Event()

    def first_contact(self) -> None:
        """Raise SettingsError if the registry refuses us. One that is down is only logged."""
        try:
            self._client.first_contact()
        except ConnectionError as error:
            self._log.failed(error)

    def decode(self, message: bytes) -> dict[str, Any]:
        """Return a message's record. Raise ValueError if it holds none, and ConnectionError if that cannot be told."""
        number = int.from_bytes(message[1:_FRAME], signed=True)
        try:
            record = self._reader(number)(message[_FRAME:])
            if not isinstance(record, dict):
                raise ValueError(f"the message is no record: found a {type(record).__name__}")
        except ValueError as error:
            raise ValueError(f"schema {number}: {error}") from None
        return record

    def close(self) -> None:
        self._closing.set()

    def _load(self, number: int) -> _Reader:
        if number < 0:
            raise ValueError("no registry gives such a number")
        with self._lock:
            if self.outage:
                raise ConnectionError(self.outage)
            if reason := self._unusable.get(number):
                raise ValueError(reason)
            try:
                return _reader(*self._client.schema(number))
            except ValueError as error:
                self._unusable[number] = str(error)
                raise
            except ConnectionError as error:
                self.outage = str(error)
                self._log.failed(error)
                threading.Thread(target=self._wait_out, args=[number], name="schema-registry", daemon=True).start()
                raise

    def _wait_out(self, number: int) -> None:
        attempts = retry.attempts(ConnectionError, math.inf, cancel=self._closing, on_failure=self._log.failed)
        with contextlib.suppress(ValueError, ConnectionError):
            attempts(self._client.schema, number)
        self.outage = None


def _reader(schema: Any, references: dict[str, str]) -> _Reader:
    if schema.schema_type == "JSON":
        return _read_json
    if schema.schema_type == "PROTOBUF":
        return protobuf.reader(schema.schema_str, references)
    return avro.reader(schema.schema_str, references)


def _read_json(body: bytes) -> Any:
    check_values(body)
    try:
        record = json.loads(body.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"damaged JSON: {error}") from None
    if isinstance(record, dict):
        check_limits(record, body)
    return record
