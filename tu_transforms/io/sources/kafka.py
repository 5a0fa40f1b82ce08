"""A Kafka topic, read by offsets that the monitor stores itself."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, KafkaError, KafkaException, TopicPartition

from tu_transforms.detect.windowing import NO_TIME
from tu_transforms.io.addresses import KafkaAddress
from tu_transforms.io.readers import CHUNK_BYTES, CHUNK_ROWS
from tu_transforms.io.sources.base import Backlog, Poll
from tu_transforms.io.sources.kafka_client import Client
from tu_transforms.io.sources.outages import OutageLog
from tu_transforms.io.sources.start import own_positions, parse_start
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.messages import messages_chunk

_SURVEY_SECONDS = 0.25
_DISCOVERY_SECONDS = 2
_FRESH_SECONDS = 2
_LOG = logging.getLogger(__name__)


class _Survey(NamedTuple):
    """What the brokers last said: where to begin each partition that has no stored offset, and where each ends."""

    asked_at: float
    starts: dict[int, int]
    ends: dict[int, int]


def kafka_chunk(source: str, messages: list[Any]) -> Chunk:
    """Return consecutive messages of one partition as a chunk."""
    stamps = (message.timestamp()[1] for message in messages)
    # The upper limit keeps a stamp in the wrong unit from overflowing, or passing for a date.
    times = [stamp * 1000 if 0 <= stamp < 2e14 else NO_TIME for stamp in stamps]
    values, offsets = [message.value() for message in messages], [message.offset() for message in messages]
    return messages_chunk(source, values, offsets, times)


class KafkaSource:
    """All the partitions of a topic. It joins no group, and commits nothing to Kafka.

    A thread with a connection of its own asks where the partitions end, so that an outage never holds up `poll`.
    """

    def __init__(
        self,
        address: KafkaAddress,
        *,
        positions: dict[str, Any] | None,
        start: str = "earliest",
        group: str,
    ) -> None:
        self._topic, self._name = address.topic, address.key
        stored = own_positions(positions, self._name)
        self._since: int | None = stored["since"] if stored else parse_start(start)
        self._next = {int(number): offset for number, offset in stored.get("offsets", {}).items()}
        self._assigned: set[int] = set()
        self._at_end: set[int] = set()
        self._survey = _Survey(-math.inf, dict(self._next), {})
        self._closing = threading.Event()
        outages = OutageLog(_LOG)
        with contextlib.ExitStack() as stack:
            self._surveyor = Client(address, group, outages)
            stack.callback(self._surveyor.consumer.close)
            if (numbers := self._surveyor.first_contact()) is not None:
                self._first_survey(numbers, latest=start == "latest" and not stored)
            self._reader = Client(address, group, outages)
            stack.callback(self._reader.consumer.close)
            self._clients = stack.pop_all()
        self._next = self._survey.starts | self._next
        self._thread = threading.Thread(target=self._keep_surveying, name="kafka-survey", daemon=True)
        self._thread.start()

    def poll(self, timeout: float, paused: Collection[str] = ()) -> Poll:
        """Gather messages until the timeout, or until there are CHUNK_ROWS or CHUNK_BYTES of them."""
        self._next = self._survey.starts | self._next
        self._assign({number for number in self._next if self._partition(number) not in paused})
        chunks = [kafka_chunk(self._partition(number), messages) for number, messages in self._gather(timeout).items()]
        survey = self._survey
        reachable = time.monotonic() - survey.asked_at < _FRESH_SECONDS
        ends = survey.ends if reachable else {}
        lag = {number: max(end - max(self._next.get(number, 0), 0), 0) for number, end in ends.items()}
        drained = {number for number in self._at_end if lag.get(number) == 0}
        numbers = {*self._next, *ends} or [0]
        return Poll(
            [(chunk.source, chunk) for chunk in chunks],
            {self._partition(number): Backlog.NONE if number in drained else Backlog.ORDERED for number in numbers},
            {self._partition(number): count for number, count in lag.items()},
            reachable,
        )

    def positions(self) -> dict[str, Any]:
        """Return each partition's next offset, and the time from which to read one that is not known yet."""
        offsets = {str(number): offset for number, offset in self._next.items()}
        return {"source": self._name, "since": self._since, "offsets": offsets}

    def committed(self) -> None:
        """Do nothing: Kafka needs no acknowledgement."""

    def close(self) -> None:
        """Stop the thread, and close both connections."""
        self._closing.set()
        self._thread.join()
        self._clients.close()

    def _partition(self, number: int) -> str:
        return f"{self._name}/{number}"

    def _assign(self, wanted: set[int]) -> None:
        """Pause by unassigning, which drops what was prefetched and has the end announced afresh on resuming."""
        if leaving := self._assigned - wanted:
            self._reader.consumer.incremental_unassign([TopicPartition(self._topic, number) for number in leaving])
        if joining := wanted - self._assigned:
            parts = [TopicPartition(self._topic, number, self._next[number]) for number in joining]
            self._reader.consumer.incremental_assign(parts)
        self._assigned = wanted
        self._at_end &= wanted

    def _gather(self, timeout: float) -> dict[int, list[Any]]:
        gathered: dict[int, list[Any]] = {}
        deadline, count, size = time.monotonic() + timeout, 0, 0
        while count < CHUNK_ROWS and size < CHUNK_BYTES:
            message: Any = self._reader.consumer.poll(max(deadline - time.monotonic(), 0))
            if message is None:
                break
            if message.error():
                self._on_event(message)
            elif (number := message.partition()) in self._assigned:
                gathered.setdefault(number, []).append(message)
                self._next[number] = message.offset() + 1
                self._at_end.discard(number)
                count, size = count + 1, size + len(message)
        return gathered

    def _on_event(self, event: Any) -> None:
        code, number = event.error().code(), event.partition()
        if code == KafkaError._PARTITION_EOF:
            if number in self._assigned:  # Its offset is past any transaction marker or compacted gap.
                self._next[number] = max(self._next[number], event.offset())
                self._at_end.add(number)
        elif code == KafkaError._AUTO_OFFSET_RESET and number in self._assigned:
            _LOG.error(
                "Records may be lost: offset %d of %s is gone, to retention or with its topic. "
                "Reading goes on from the earliest that is left.",
                self._next[number],
                self._partition(number),
            )
            self._next[number] = OFFSET_BEGINNING
            self._assign(self._assigned - {number})
        else:
            self._reader.report(event.error())

    def _first_survey(self, numbers: list[int], *, latest: bool) -> None:
        """Fix the starts. If that fails, `latest` is left to mean the time of opening."""
        for _ in range(10):  # A new topic's partitions take a moment to get their leaders.
            try:
                self._take_survey(numbers, latest=latest)
            except KafkaException as error:
                if error.args[0].code() == KafkaError._TIMED_OUT:
                    return
                time.sleep(0.2)
            else:
                self._since = None if latest else self._since
                return

    def _take_survey(self, numbers: list[int], *, latest: bool = False) -> None:
        asked_at, known = time.monotonic(), self._survey.starts
        ends = self._surveyor.offsets(numbers, OFFSET_END)
        starts = {number: end for number, end in ends.items() if number not in known}
        if not latest:
            when = OFFSET_BEGINNING if self._since is None else max(self._since // 1000, 0)
            starts |= {number: at for number, at in self._surveyor.offsets(starts, when).items() if at >= 0}
        self._survey = _Survey(asked_at if numbers else -math.inf, starts | known, ends)

    def _keep_surveying(self) -> None:
        numbers: list[int] = []
        discovered_at = -math.inf
        while not self._closing.wait(_SURVEY_SECONDS):
            try:
                if not numbers or time.monotonic() - discovered_at > _DISCOVERY_SECONDS:
                    numbers, discovered_at = self._surveyor.partitions(), time.monotonic()
                self._take_survey(numbers)
            except KafkaException as error:
                self._surveyor.report(error.args[0])
            self._surveyor.consumer.poll(0)
