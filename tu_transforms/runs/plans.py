"""The plans that a streaming job on Kafka keeps in its output.

They know the job's first topic as "" and its partitions by their numbers. Another topic goes by its key, and its
partitions by `KEY/NUMBER`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tu_transforms.storage import files, versions

_VERSION = 4


def partition_name(topic: str, number: int | str) -> str:
    return f"{topic}/{number}" if topic else str(number)


def topic_of(partition: str) -> str:
    return partition.rpartition("/")[0]


def number_of(partition: str) -> int:
    return int(partition.rpartition("/")[2])


@dataclass(frozen=True)
class Work:
    """A range of Kafka offsets, the output file that it belongs to, and the last window that is closed to it."""

    partition: int
    start: int
    stop: int
    file: str
    closed: int | None
    topic: str = ""
    topic_id: str | None = None

    @property
    def name(self) -> str:
        """That of its partition."""
        return partition_name(self.topic, self.partition)


@dataclass(kw_only=True)
class Progress:
    """All that the next plan depends on."""

    plan: int = 0
    offsets: dict[str, int] = field(default_factory=dict)
    topic_ids: dict[str, str] = field(default_factory=dict)
    watermark: dict[str, Any] = field(default_factory=dict)
    closed: int | None = None
    planned_at: float = 0
    file: int = 0
    file_ranges: int = 0
    file_records: int = 0
    file_opened_at: float = 0
    file_added_at: float = 0
    written: int = 0
    """The files before this one are known to be written."""
    watch: dict[str, Any] = field(default_factory=dict)
    """The `Watch` for windows that do not close."""

    def offsets_of(self, topic: str) -> dict[int, int]:
        return {number_of(name): offset for name, offset in self.offsets.items() if topic_of(name) == topic}

    def place(self, topic: str, offsets: Mapping[Any, int], topic_id: str | None) -> None:
        """Replace a topic's offsets, which are given by the numbers of its partitions."""
        self.offsets = {name: offset for name, offset in self.offsets.items() if topic_of(name) != topic}
        self.offsets |= {partition_name(topic, number): offset for number, offset in offsets.items()}
        if topic_id:
            self.topic_ids[topic] = topic_id

    def dumps(self) -> str:
        """Return the text that a runner keeps in its checkpoints."""
        return versions.dumps(vars(self), _VERSION)

    @classmethod
    def loads(cls, text: str) -> "Progress":
        return cls.from_json(versions.loads(text, "The job's saved progress", _VERSION))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Progress":
        """Up to version 3, a job had one topic."""
        fields = dict(stored)
        if topic_id := fields.pop("topic_id", None):
            fields["topic_ids"] = {"": topic_id}
        return cls(**fields)


@dataclass(frozen=True)
class Plan:
    """Work, the files that it completes with their numbers of ranges, and the progress after it."""

    work: list[Work]
    complete: dict[str, int]
    after: Progress
    lost: list[tuple[int, str]] = field(default_factory=list)
    """The records that Kafka had deleted before any plan reached them: how many, and which."""

    @classmethod
    def read(cls, path: str) -> "Plan":
        stored = versions.loads(files.read(path), path, _VERSION)
        work = [Work(**work) for work in stored["work"]]
        return cls(work, stored["complete"], Progress.from_json(stored["after"]), stored.get("lost", []))

    def write(self, path: str) -> None:
        stored = vars(self) | {"work": list(map(vars, self.work)), "after": vars(self.after)}
        files.write(path, versions.dumps(stored, _VERSION).encode())
