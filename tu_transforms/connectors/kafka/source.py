"""A Kafka topic as a source, read by offsets that the reader keeps itself."""

import contextlib
import math
import threading
import time
from collections.abc import Collection, Generator
from typing import Any, NamedTuple

from tu_transforms.alarms.watermark import Backlog
from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.connectors.kafka.topic import Topic
from tu_transforms.connectors.source import Poll, Source, own_positions, parse_start
from tu_transforms.errors import InputError

_ASK_SECONDS, _FRESH_SECONDS = 0.25, 2
_GROUP, _PATIENCE_SECONDS = "tu-alerts", 10


class _Bounds(NamedTuple):
    """What the brokers last said: where to begin each partition that has no stored offset, and what each holds."""

    asked_at: float
    starts: dict[int, int]
    extents: dict[int, tuple[int, int]]
    topic_id: str | None = None


class KafkaSource(Source):
    """All the partitions of a topic.

    A thread with a connection of its own asks where the partitions end, so that an outage never holds up `poll`.
    """

    def __init__(
        self,
        address: KafkaAddress,
        *,
        positions: dict[str, Any] | None,
        start: str = "earliest",
        group: str,
        decodes: bool = True,
    ) -> None:
        self._name = address.key
        self._brokers = address.brokers
        stored = own_positions(positions, self._name)
        self._since: int | None = stored["since"] if stored else parse_start(start)
        self._next = {int(number): offset for number, offset in stored.get("offsets", {}).items()}
        self._bounds = _Bounds(-math.inf, dict(self._next), {})
        self._topic_id: str | None = stored.get("topic_id")
        self._lost_at: float | None = -math.inf
        """Since when the offsets are in doubt. Reading waits for a later answer from the brokers."""
        self._closing = threading.Event()
        with contextlib.ExitStack() as stack:
            self._asker = stack.enter_context(contextlib.closing(Topic(address, group, decodes=False)))
            self._reader = stack.enter_context(contextlib.closing(Topic(address, group, decodes=decodes)))
            if self._reader.registry:
                self._reader.registry.first_contact()
            if (extents := self._asker.first_contact()) is not None:
                if start == "latest" and not stored:  # Without an answer, `latest` stands for the time of opening.
                    self._since = None
                    self._bounds.starts.update({number: end for number, (_, end) in extents.items()})
                self._ask()
            self._connections = stack.pop_all()
        self._next = self._bounds.starts | self._next
        self.identity = self._bounds.topic_id or (self._asker.cluster and f"{self._asker.cluster}/{address.topic}")
        self._thread = threading.Thread(target=self._keep_asking, name="kafka-bounds", daemon=True)
        self._thread.start()

    def poll(self, timeout: float, paused: Collection[str] = ()) -> Poll:
        """Gather messages until the timeout, or until a few chunks are full."""
        bounds, reader = self._bounds, self._reader
        self._next = bounds.starts | self._next
        is_another = bounds.topic_id not in (None, self._topic_id)
        if is_another or (self._lost_at is not None and bounds.asked_at > self._lost_at):
            reader.assign({})
            self._next = reader.mended(self._next, bounds.extents, self._topic_id, bounds.topic_id)
            self._topic_id, self._lost_at = bounds.topic_id or self._topic_id, None
        # Pausing unassigns, which drops what was prefetched and has the end announced afresh on resuming.
        wanted = self._next if self._lost_at is None else {}
        reader.assign({number: at for number, at in wanted.items() if self._partition(number) not in paused})
        chunks = reader.gather_several(timeout)
        self._next |= reader.next | reader.lost
        if reader.lost:
            self._lost_at, reader.lost = time.monotonic(), {}
        bounds = self._bounds
        reachable = time.monotonic() - bounds.asked_at < _FRESH_SECONDS
        ends = {number: end for number, (_, end) in bounds.extents.items()} if reachable else {}
        lag = {number: max(end - max(self._next.get(number, 0), 0), 0) for number, end in ends.items()}
        drained = {number for number in reader.at_end if lag.get(number) == 0}
        numbers = {*self._next, *ends} or [0]
        return Poll(
            [(chunk.source, chunk) for chunk in chunks],
            {self._partition(number): Backlog.NONE if number in drained else Backlog.ORDERED for number in numbers},
            {self._partition(number): count for number, count in lag.items()},
            reachable and not reader.held_by,
            lost=reader.take_gone(),
        )

    def positions(self) -> dict[str, Any]:
        """Return each partition's next offset, and the time from which to read one that is not known yet."""
        offsets = {str(number): offset for number, offset in self._next.items()}
        topic = {"brokers": self._brokers, "topic_id": self._topic_id}
        return {"source": self._name, "since": self._since, "offsets": offsets} | topic

    def committed(self) -> None:
        self._reader.publish(self._next)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._connections.close()

    def _partition(self, number: int) -> str:
        return f"{self._name}/{number}"

    def _ask(self) -> None:
        with contextlib.suppress(ConnectionError):  # It was logged, and the bounds grow stale.
            asked_at, before, extents = time.monotonic(), self._bounds, self._asker.extents()
            topic_id = self._asker.identity() if extents else None
            known = {number: at for number, at in before.starts.items() if number in extents or not extents}
            starts = self._asker.starts({n: extent for n, extent in extents.items() if n not in known}, self._since)
            self._bounds = _Bounds(asked_at if extents else -math.inf, starts | known, extents, topic_id)

    def _keep_asking(self) -> None:
        while not self._closing.wait(_ASK_SECONDS):
            self._ask()
            self._asker.gather(0)  # The client's log piles up unless it is polled.


def messages(address: KafkaAddress, follow: bool) -> Generator[bytes, None, None]:
    """Yield a topic from its beginning. No offset is committed, so readers do not disturb each other."""
    if follow:
        with contextlib.closing(KafkaSource(address, positions=None, group=_GROUP, decodes=False)) as source:
            while True:
                yield from (raw for _, chunk in source.poll(0.2).chunks for raw in chunk.raw or ())
    try:
        with contextlib.closing(Topic(address, _GROUP, decodes=False)) as topic:
            if not (extents := topic.first_contact()):
                raise ConnectionError("no broker answers" if extents is None else "there is no such topic")
            ranges = {number: range(*extent) for number, extent in extents.items()}
            with contextlib.closing(topic.read(ranges, _PATIENCE_SECONDS)) as read:
                yield from (raw for _, chunk in read for raw in chunk.raw or ())
    except ConnectionError as error:
        raise InputError(f"Cannot read {address}: {str(error).rstrip('.')}. Check it and `kafka_config`.") from None
