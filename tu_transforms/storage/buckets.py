"""Files on Beam's other file systems, with the same meaning of a glob as on disk, and errors that name the fix."""

import calendar
import contextlib
import fnmatch
import importlib.util
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from tu_transforms.errors import StorageError

_EXTRAS = {"gs": ("google.cloud.storage", "gcp"), "s3": ("boto3", "aws")}


@contextlib.contextmanager
def system(path: str, doing: str) -> Iterator[Any]:
    """Yield Beam's `FileSystems`, and turn its errors into a StorageError. It takes seconds to import."""
    from apache_beam.io.filesystems import FileSystems
    from apache_beam.options.pipeline_options import PipelineOptions

    if FileSystems._pipeline_options is None:  # S3 fails without any. A pipeline, and a worker, set their own.
        FileSystems.set_options(PipelineOptions([]))
    module, extra = _EXTRAS.get(path.partition(":")[0], ("apache_beam", ""))
    if not _is_installed(module):
        raise StorageError(
            f"{path} needs the `{extra}` extra. Where tu-drift is installed, run: pip install 'tu-drift[{extra}]'"
        )
    try:
        yield FileSystems
    except Exception as error:  # Each file system has errors of its own.
        cause = str(next(iter((getattr(error, "exception_details", None) or {}).values()), error))[:300]
        raise StorageError(
            f"Cannot {doing} {path}: {cause}. Check the path, the credentials and their rights."
        ) from error


def write(path: str, content: bytes) -> None:
    with system(path, "write") as systems:
        if path.startswith("s3://") and not content:  # Beam would finish an upload of no parts, which S3 refuses.
            from apache_beam.io.aws import s3io

            bucket, key = s3io.parse_s3_path(path)
            s3io.S3IO(options=systems._pipeline_options).client.client.put_object(Bucket=bucket, Key=key)
        else:
            with systems.create(path, compression_type="uncompressed") as file:
                file.write(content)


def move(source: str, target: str) -> None:
    with system(source, "move") as systems:
        _gcs(systems).rename(source, target) if source.startswith("gs://") else systems.rename([source], [target])


def remove(path: str) -> None:
    with system(path, "delete") as systems:
        _gcs(systems).delete(path) if path.startswith("gs://") else systems.delete([path])


def _gcs(systems: Any) -> Any:
    """Return the client for single files. `FileSystems` would take a name for a pattern, and send a batch."""
    from apache_beam.io.gcp.gcsio import GcsIO

    return GcsIO(pipeline_options=systems._pipeline_options)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def is_root(path: str) -> bool:
    """Say whether a path names a bucket and nothing in it."""
    return "/" not in path.partition("://")[2].rstrip("/")


def listing(prefix: str) -> list[tuple[str, int, float]]:
    """Return the path, size and time of each file whose path starts with a prefix, which is text and no pattern."""
    fixed = re.split(r"[*?\[]", prefix)[0]
    with system(prefix, "list") as systems:
        found = systems.match([f"{fixed}**"])[0].metadata_list
    files = (item for item in found if item.path.startswith(prefix) and not item.path.endswith("/"))
    return sorted((item.path, item.size_in_bytes, _seconds(item.path, item.last_updated_in_seconds)) for item in files)


def _seconds(path: str, reported: float) -> float:
    """Beam reads the UTC time of a file on GCS as a local one, and leaves out summer time when it corrects that."""
    if not path.startswith("gs://"):
        return reported
    return calendar.timegm(time.localtime(reported + time.timezone)) + reported % 1


def matched_parts(pattern: Sequence[str], path: Sequence[str]) -> int | None:
    """Return how many leading parts of a path a glob matches, as many as can be, or None if it matches none."""
    if not pattern:
        return 0
    if not path or (path[0].startswith(".") and not pattern[0].startswith(".")):
        return None
    options = [(pattern[1:], 1)] if fnmatch.fnmatchcase(path[0], pattern[0]) else []
    options += [(pattern, 1), (pattern[1:], 0)] if pattern[0] == "**" else []
    found = [step + rest for later, step in options if (rest := matched_parts(later, path[step:])) is not None]
    return max(found, default=None)
