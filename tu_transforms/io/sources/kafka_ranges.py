"""A Kafka topic by ranges of offsets, which any worker can read, and read again."""

import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, KafkaError, KafkaException, TopicPartition

from tu_transforms.io.addresses import KafkaAddress
from tu_transforms.io.readers import CHUNK_BYTES, CHUNK_ROWS
from tu_transforms.io.sources.kafka import kafka_chunk
from tu_transforms.io.sources.kafka_client import Client
from tu_transforms.io.sources.outages import OutageLog
from tu_transforms.records.chunk import Chunk

_LOG = logging.getLogger(__name__)


class KafkaRanges:
    """One connection, for one thread. While the brokers are away its methods raise ConnectionError."""

    def __init__(self, address: KafkaAddress, group: str) -> None:
        self._address = address
        self._client = Client(address, group, OutageLog(_LOG))

    def extents(self) -> dict[int, tuple[int, int]]:
        """Return each partition's first offset, and the one after its last."""
        try:
            numbers = self._client.partitions()
            firsts, ends = (self._client.offsets(numbers, when) for when in (OFFSET_BEGINNING, OFFSET_END))
        except KafkaException as error:
            raise self._away(error) from None
        return {number: (firsts[number], ends[number]) for number in numbers}

    def offsets_at(self, numbers: list[int], micros: int) -> dict[int, int]:
        """Return the first offset at or after a time, for the partitions that have one."""
        try:
            return {n: at for n, at in self._client.offsets(numbers, max(micros // 1000, 0)).items() if at >= 0}
        except KafkaException as error:
            raise self._away(error) from None

    def read(self, ranges: Mapping[int, range], patience: float) -> Iterator[tuple[int, Chunk]]:
        """Yield the messages in one range of each of some partitions, giving up after so many seconds without any."""
        consumer, left = self._client.consumer, dict(ranges)
        gathered: dict[int, list[Any]] = {number: [] for number in ranges}
        self._assign(left)
        try:
            deadline, size = time.monotonic() + patience, 0
            while left:
                if time.monotonic() > deadline:
                    raise ConnectionError(f"{self._address} has not answered for {patience:.0f} s.")
                message: Any = consumer.poll(0.5)
                if message is None or (number := self._take(message, left, gathered)) is None:
                    continue
                size += len(message)
                if gathered[number] and (
                    number not in left or len(gathered[number]) >= CHUNK_ROWS or size >= CHUNK_BYTES
                ):
                    yield number, kafka_chunk(f"{self._address.key}/{number}", gathered[number])
                    gathered[number], size = [], 0
                deadline = time.monotonic() + patience
        finally:
            consumer.unassign()

    def close(self) -> None:
        """Close the connection."""
        self._client.consumer.close()

    def _take(self, message: Any, left: dict[int, range], gathered: dict[int, list[Any]]) -> int | None:
        """File a message or an event under its partition, and return that if it made progress."""
        number, code = message.partition(), message.error() and message.error().code()
        if number not in left or code not in (None, KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET):
            if code and code != KafkaError._PARTITION_EOF:
                self._client.report(message.error())
            return None
        if code == KafkaError._AUTO_OFFSET_RESET:
            self._skip_lost(number, left)
            return int(number)
        if not code and message.offset() in left[number]:
            gathered[number].append(message)
            left[number] = range(message.offset() + 1, left[number].stop)
        # An end of partition reports the next offset, which is past any transaction marker.
        if message.offset() + (not code) >= left[number].stop:
            del left[number]
        return int(number)

    def _skip_lost(self, number: int, left: dict[int, range]) -> None:
        """Go on with what retention has left of a range. One that lies past its partition's end is given up."""
        try:
            first = self._client.offsets([number], OFFSET_BEGINNING)[number]
        except KafkaException as error:
            raise self._away(error) from None
        lost = left.pop(number)
        if lost.start < first < lost.stop:
            lost, left[number] = range(lost.start, first), range(first, lost.stop)
            self._assign(left)
        _LOG.error("Records are lost: %s of partition %d of %s is gone.", lost, number, self._address)

    def _assign(self, ranges: Mapping[int, range]) -> None:
        parts = [TopicPartition(self._address.topic, number, offsets.start) for number, offsets in ranges.items()]
        self._client.consumer.assign(parts)

    def _away(self, error: KafkaException) -> ConnectionError:
        self._client.report(error.args[0])
        self._client.consumer.poll(0)
        return ConnectionError(f"{self._address} cannot be reached.")
