"""Reading a Kafka topic by offsets. The live source, a cluster's workers and the reader of alerts all use this."""

import contextlib
import logging
import time
from collections.abc import Collection, Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, KafkaError, KafkaException, TopicCollection, TopicPartition

from tu_transforms import retry
from tu_transforms.connectors.addresses import KafkaAddress
from tu_transforms.connectors.kafka.client import KafkaClient
from tu_transforms.connectors.kafka.properties import Properties
from tu_transforms.errors import SettingsError
from tu_transforms.records.chunk import Chunk
from tu_transforms.records.formats.messages import Decoder, messages_chunk
from tu_transforms.records.limits import CHUNK_BYTES, CHUNK_ROWS, POLL_CHUNKS
from tu_transforms.threads import in_parallel
from tu_transforms.timestamps import NO_TIME

if TYPE_CHECKING:
    from tu_transforms.connectors.kafka.schemas.registry import Registry

_DEFAULTS = {
    "client.id": "tu-drift",
    "fetch.wait.max.ms": 50,
    "fetch.queue.backoff.ms": 10,
    "fetch.max.bytes": 8 << 20,
    "queued.max.messages.kbytes": 16 << 10,
    "queued.min.messages": 10_000,
    "reconnect.backoff.max.ms": 1000,
    "socket.keepalive.enable": True,
}
_FIXED = {
    "allow.auto.create.topics": False,
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
}
_AT_ONCE = 512
_REQUEST_SECONDS, _OPEN_SECONDS = 2, 5
_LOG = logging.getLogger(__name__)


class Topic:
    """One connection, for one thread. It joins no group. While the brokers are away, requests raise ConnectionError.

    If it `decodes`, it uses the schema registry that the properties name. While that is away, reading stands still.
    """

    def __init__(self, address: KafkaAddress, group: str, *, decodes: bool = True) -> None:
        self.address, self._client = address, KafkaClient(address)
        self.registry = _registry(self._client.properties) if decodes else None
        # A group in the properties may be that of another program, whose offsets must not move.
        self._consumer = self._client.consumer(_DEFAULTS, _FIXED | {"group.id": group, "on_commit": self._on_commit})
        self._published: dict[int, int] = {}
        self._admin: Any = None
        self._gone: list[tuple[int, str]] = []
        self.cluster: str | None = None
        """The id of the cluster, once it has answered."""
        self.next: dict[int, int] = {}
        """The next offset of each assigned partition."""
        self.at_end: set[int] = set()
        self.lost: dict[int, int] = {}
        """The partitions whose next offset is gone, with that offset. They are no longer assigned."""

    @property
    def held_by(self) -> str | None:
        """The outage of the schema registry that reading waits for, if there is one."""
        return self.registry.outage if self.registry else None

    def first_contact(self) -> dict[int, tuple[int, int]] | None:
        """Return the extents, or None if no broker answers. Raise SettingsError if one refuses us."""

        def attempt() -> dict[int, tuple[int, int]]:
            try:
                return self.extents()
            except ConnectionError:
                if not self._client.refusal:
                    raise
            raise SettingsError(f"{self.address} refuses the connection: {self._client.refusal}. Check `kafka_config`.")

        with contextlib.suppress(ConnectionError):
            return retry.attempts(ConnectionError, _OPEN_SECONDS)(attempt)
        return None

    def extents(self) -> dict[int, tuple[int, int]]:
        """Return each partition's first offset, and the one after its last. A topic that does not exist has none."""
        with self._asking():
            found = self._consumer.list_topics(self.address.topic, _REQUEST_SECONDS)
            self.cluster = found.cluster_id
            topic = found.topics[self.address.topic]
            if topic.error and topic.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaException(topic.error)
        if not topic.partitions:
            self._client.outages.warn("topic", f"There is no topic {self.address} yet.")
        firsts, ends = (self._offsets(topic.partitions, when) for when in (OFFSET_BEGINNING, OFFSET_END))
        return {number: (firsts[number], ends[number]) for number in sorted(topic.partitions)}

    def identity(self) -> str | None:
        """Return the id that tells the topic from an earlier one of its name. Brokers before 2.8 have none."""
        self._admin = self._admin or self._client.admin()
        asked = self._admin.describe_topics(TopicCollection([self.address.topic]), request_timeout=_REQUEST_SECONDS)
        try:
            found = asked[self.address.topic].result().topic_id
        except KafkaException:
            return None
        finally:
            self._admin.poll(0)  # The client's log piles up unless it is polled.
        return str(found) if found.get_most_significant_bits() else None

    def mended(
        self, offsets: Mapping[int, int], extents: Mapping[int, tuple[int, int]], old_id: str | None, id: str | None
    ) -> dict[int, int]:
        """Return stored offsets, moved to where reading must go on if they are another topic's or no longer there."""
        if old_id and id and old_id != id:
            _LOG.error(
                "%s is another topic than the one that was being read, so it is read from its start.", self.address
            )
            return {number: first for number, (first, _) in extents.items()}
        mended = dict(offsets)
        for number in offsets.keys() & extents.keys():
            (first, end), offset = extents[number], offsets[number]
            if not first <= offset <= end:
                # What is left of a truncated partition was read. Without ids, it may as well be a new topic's.
                mended[number] = end if offset > end and old_id and id else first
                if offset > end:
                    text = "%s/%d now ends before offset %d. Reading goes on at %d."
                    _LOG.error(text, self.address, number, offset, mended[number])
                elif offset >= 0:  # A negative one, in positions of version 1, stands for the beginning.
                    self._note_gone(number, range(offset, first))
        return mended

    def take_gone(self) -> list[tuple[int, str]]:
        """Return the records that `mended` and `read` have found deleted since the last call: how many, and which."""
        gone = self._gone
        self._gone = []
        return gone

    def _note_gone(self, number: int, offsets: range) -> None:
        which = f"offsets {offsets[0]} to {offsets[-1]} of {self.address}/{number} are gone"
        _LOG.error("Records are lost: %s.", which)
        self._gone.append((len(offsets), which))

    def starts(self, extents: Mapping[int, tuple[int, int]], since: int | None) -> dict[int, int]:
        """Return where each partition begins for a reader that wants all from a time on, or all for None."""
        if since is None:
            return {number: first for number, (first, _) in extents.items()}
        found = self._offsets(extents, max(since // 1000, 0))
        return {number: found[number] if found[number] >= 0 else end for number, (_, end) in extents.items()}

    def assign(self, offsets: Mapping[int, int]) -> None:
        """Read those partitions and no others. One that is new starts at its offset, and the others go on."""
        if leaving := self.next.keys() - offsets.keys():
            self._consumer.incremental_unassign([TopicPartition(self.address.topic, number) for number in leaving])
        if joining := offsets.keys() - self.next.keys():
            self._consumer.incremental_assign([TopicPartition(self.address.topic, n, offsets[n]) for n in joining])
        self.next = {number: self.next.get(number, offset) for number, offset in offsets.items()}
        self.at_end -= leaving

    def gather(self, timeout: float, stops: Mapping[int, int] | None = None) -> dict[int, Chunk]:
        """Read until the timeout or until a chunk is full. With `stops`, end when a partition has reached its stop."""
        with self._undone_without_schema():
            return self._chunks(self._messages(timeout, stops))
        return {}

    def gather_several(self, timeout: float) -> list[Chunk]:
        """Go on for as long as chunks fill up, but for a few at most. Other threads parse them meanwhile."""

        def runs() -> Iterator[dict[int, list[Any]]]:
            deadline = time.monotonic() + timeout
            for _ in range(POLL_CHUNKS):
                yield (run := self._messages(deadline - time.monotonic(), None))
                if sum(map(len, run.values())) < CHUNK_ROWS:
                    return

        chunks = []
        with self._undone_without_schema():
            chunks = [chunk for run in in_parallel(self._chunks, runs()) for chunk in run.values()]
        return sorted(chunks, key=lambda chunk: chunk.source)

    @contextlib.contextmanager
    def _undone_without_schema(self) -> Iterator[None]:
        """Go back to the present offsets if the registry fails, so that the messages are read again later."""
        offsets, lost = dict(self.next), dict(self.lost)
        try:
            yield
        except ConnectionError:
            self.assign({})
            self.assign(offsets)
            self.lost = lost

    def _chunks(self, gathered: Mapping[int, list[Any]]) -> dict[int, Chunk]:
        decode = self.registry.decode if self.registry else None
        return {number: _chunk(f"{self.address.key}/{number}", run, decode) for number, run in gathered.items()}

    def _messages(self, timeout: float, stops: Mapping[int, int] | None) -> dict[int, list[Any]]:
        if self.held_by:
            time.sleep(max(timeout, 0))
            return {}
        gathered: dict[int, list[Any]] = {}
        deadline, count, size = time.monotonic() + timeout, 0, 0
        while count < CHUNK_ROWS and size < CHUNK_BYTES:
            if (first := self._consumer.poll(max(deadline - time.monotonic(), 0))) is None:
                break
            # Each call lets go of the GIL, and may wait long to get it back. So it takes many messages that are there.
            more = min(CHUNK_ROWS - count - 1, (CHUNK_BYTES - size) // max(len(first), 1), _AT_ONCE)
            for message in [first, *(self._consumer.consume(more, 0) if more else ())]:
                number = message.partition()
                if message.error():
                    self._on_event(message)
                elif number in self.next:
                    offset = message.offset()
                    if not stops or offset < stops[number]:
                        gathered.setdefault(number, []).append(message)
                    self.next[number] = offset + 1
                    self.at_end.discard(number)
                    count += 1
                    size += len(message)
            if stops and (self.lost or any(offset >= stops[number] for number, offset in self.next.items())):
                break
        return gathered

    def read(self, ranges: Mapping[int, range], patience: float) -> Generator[tuple[int, Chunk], None, None]:
        """Yield what is left of one range of each of some partitions, giving up after so many seconds without any."""
        stops, deadline = {number: offsets.stop for number, offsets in ranges.items()}, time.monotonic() + patience
        try:
            self.assign({number: offsets.start for number, offsets in ranges.items() if offsets})
            while self.next:
                if time.monotonic() > deadline:
                    raise ConnectionError(self.held_by or f"{self.address} has not answered for {patience:.0f} s.")
                for numbered in self.gather(0.5, stops).items():
                    yield numbered
                    deadline = time.monotonic() + patience
                offsets = self.next | self._after_lost(stops)
                self.assign({number: offset for number, offset in offsets.items() if offset < stops[number]})
        finally:
            self.assign({})

    def publish(self, offsets: Mapping[int, int]) -> None:
        """Commit offsets to the group without waiting, for the tools that show lag. They are never read back."""
        if (known := {number: at for number, at in offsets.items() if at >= 0}) and known != self._published:
            with contextlib.suppress(KafkaException):
                self._consumer.commit(offsets=[TopicPartition(self.address.topic, *place) for place in known.items()])
                self._published = known

    def _on_commit(self, error: Any, _: Any) -> None:
        if error:
            self._published = {}
            self._client.outages.warn("commit", f"Lag tools do not see the monitor: {self._client.explain(error)}.")

    def close(self) -> None:
        self._consumer.close()
        self._admin = None
        if self.registry:
            self.registry.close()

    def _after_lost(self, stops: Mapping[int, int]) -> dict[int, int]:
        """Go on with what retention has left of a range. One that lies past its partition's end is given up."""
        lost, self.lost = self.lost, {}
        firsts = self._offsets(lost, OFFSET_BEGINNING)
        resumed = {n: min(firsts[n], stops[n]) if firsts[n] > offset else stops[n] for n, offset in lost.items()}
        for number, offset in lost.items():
            if offset < resumed[number]:
                self._note_gone(number, range(offset, resumed[number]))
        return resumed

    def _on_event(self, event: Any) -> None:
        code, number = event.error().code(), event.partition()
        if code not in (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET):
            self._client.report(event.error())
        elif number in self.next and code == KafkaError._PARTITION_EOF:
            self.next[number] = max(self.next[number], event.offset())  # That is past any transaction marker.
            self.at_end.add(number)
        elif number in self.next:
            self.lost[number] = self.next[number]
            self.assign({other: offset for other, offset in self.next.items() if other != number})

    def _offsets(self, numbers: Collection[int], when: int) -> dict[int, int]:
        """Return each partition's offset at an epoch millisecond, OFFSET_BEGINNING or OFFSET_END."""
        asked = [TopicPartition(self.address.topic, number, when) for number in numbers]
        with self._asking():
            found = self._consumer.offsets_for_times(asked, _REQUEST_SECONDS) if asked else []
            if errors := [part.error for part in found if part.error]:
                raise KafkaException(errors[0])
        return {part.partition: part.offset for part in found}

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            if not self.next:  # Polling delivers the cause, which says more than the failed request does.
                self._consumer.poll(0.05)
            self._client.report(error)
            raise ConnectionError(f"{self.address} cannot be reached.") from None


def _registry(properties: Properties) -> "Registry | None":
    if not properties.registry.get("url"):
        return None
    try:
        from tu_transforms.connectors.kafka.schemas.registry import Registry
    except ImportError as error:
        raise SettingsError(
            f"A schema registry needs all of the `kafka` extra ({error}). Run: pip install 'tu-drift[kafka]'"
        ) from None
    return Registry(properties)


def _chunk(source: str, messages: list[Any], decode: Decoder | None) -> Chunk:
    stamps = (message.timestamp()[1] for message in messages)
    # The upper limit keeps a stamp in the wrong unit from overflowing, or passing for a date.
    times = [stamp * 1000 if 0 <= stamp < 2e14 else NO_TIME for stamp in stamps]
    values, offsets = [message.value() for message in messages], [message.offset() for message in messages]
    return messages_chunk(source, values, offsets, times, decode=decode)
