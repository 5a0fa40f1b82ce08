"""The plans that a streaming job on Kafka keeps in its output."""

from dataclasses import asdict, dataclass, field
from typing import Any

from tu_transforms.storage import files, versions

_VERSION = 3


@dataclass(frozen=True)
class Work:
    """A range of Kafka offsets, the output file that it belongs to, and the last window that is closed to it."""

    partition: int
    start: int
    stop: int
    file: str
    closed: int | None


@dataclass(kw_only=True)
class Progress:
    """All that the next plan depends on."""

    plan: int = 0
    offsets: dict[str, int] = field(default_factory=dict)
    topic_id: str | None = None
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

    def dumps(self) -> str:
        """Return the text that a runner keeps in its checkpoints."""
        return versions.dumps(asdict(self), _VERSION)

    @classmethod
    def loads(cls, text: str) -> "Progress":
        return cls(**versions.loads(text, "The job's saved progress", _VERSION))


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
        return cls(work, stored["complete"], Progress(**stored["after"]), stored.get("lost", []))

    def write(self, path: str) -> None:
        files.write(path, versions.dumps(asdict(self), _VERSION).encode())
