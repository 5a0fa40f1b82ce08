"""Arrow's file systems for S3 and GCS, set up from the environment and, in a pipeline, from Beam's options."""

import contextlib
import datetime
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

from pyarrow import fs

from tu_transforms.errors import StorageError

_PATIENCE_SECONDS = 60


@contextlib.contextmanager
def reach(path: str, doing: str) -> Iterator[tuple[fs.FileSystem, str]]:
    """Yield a path's file system and its name there, and turn that system's errors into a StorageError."""
    scheme, _, name = path.partition("://")
    bucket = name.partition("/")[0]
    try:
        yield file_system(scheme, bucket), name.rstrip("/")
    except (OSError, ValueError) as error:
        cause = str(error)[:300].rstrip(".")
        raise StorageError(
            f"Cannot {doing} {path}: {cause}. Check the path, the credentials and their rights."
        ) from error


def file_system(scheme: str, bucket: str) -> fs.FileSystem:
    if scheme == "s3":
        return _s3(bucket, _beam_options())
    if scheme == "gs":
        return _gcs(_beam_options())
    raise StorageError(f"Files cannot be at {scheme}://. Give a path on disk, or one at s3:// or gs://.")


def _beam_options() -> Any:
    """Return the options that a pipeline or a cluster's worker has left with Beam, if this process is either."""
    beam_files = sys.modules.get("apache_beam.io.filesystems")
    return beam_files and beam_files.FileSystems._pipeline_options


@functools.lru_cache
def _s3(bucket: str, options: Any) -> fs.FileSystem:
    stated: dict[str, Any] = {}
    if options is not None:
        from apache_beam.io.aws.clients.client_options import get_client_kwargs
        from apache_beam.options.pipeline_options import S3Options

        stated = get_client_kwargs(options, S3Options)
    endpoint = stated.get("endpoint_url") or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
    region = stated.get("region_name")
    if not (region or endpoint):
        region = fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(
        access_key=stated.get("aws_access_key_id"),
        secret_key=stated.get("aws_secret_access_key"),
        session_token=stated.get("aws_session_token"),
        region=region,
        endpoint_override=endpoint,
        scheme="https" if stated.get("use_ssl", True) else "http",
        tls_ca_file_path=stated.get("verify") or os.getenv("AWS_CA_BUNDLE"),
        connect_timeout=_PATIENCE_SECONDS,
        request_timeout=_PATIENCE_SECONDS,
        allow_delayed_open=True,  # A small file then takes one request, and not three.
    )


@functools.lru_cache
def _gcs(options: Any) -> fs.FileSystem:
    patience = datetime.timedelta(seconds=_PATIENCE_SECONDS)
    if emulator := os.getenv("STORAGE_EMULATOR_HOST"):
        scheme, _, host = emulator.rpartition("://")
        return fs.GcsFileSystem(
            anonymous=True, scheme=scheme or "http", endpoint_override=host, retry_time_limit=patience
        )
    account = None
    if options is not None:
        from apache_beam.options.pipeline_options import GoogleCloudOptions

        account = options.view_as(GoogleCloudOptions).impersonate_service_account
    return fs.GcsFileSystem(target_service_account=account, retry_time_limit=patience)
