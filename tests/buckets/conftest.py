"""SeaweedFS as S3 and fake-gcs-server as GCS. Their clients look for credentials, so only loopback may exist."""

import contextlib
import os
import socket

import boto3
import botocore.exceptions
import pytest

from tests.live.servers import PROGRAMS, Server, free_port


class S3(Server):
    root = "s3://bucket"

    def start(self):
        os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{self.port}", AWS_EC2_METADATA_DISABLED="true")
        os.environ.update(AWS_ACCESS_KEY_ID="key", AWS_SECRET_ACCESS_KEY="secret", AWS_DEFAULT_REGION="us-east-1")
        command = [PROGRAMS / "seaweedfs" / "bin" / "weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        options = [f"-dir={self.folder}", f"-s3.port={self.port}", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
        # Its sockets in /tmp are named after its ports, so two servers need other ones even in two networks.
        options += [f"-{part}.port={free_port()}" for part in ("master", "volume", "filer")]
        return self._launch([*command, *options], self._has_bucket)

    def _has_bucket(self):
        with contextlib.suppress(botocore.exceptions.ClientError):
            return boto3.client("s3").create_bucket(Bucket="bucket")


class Gcs(Server):
    root = "gs://bucket"

    def start(self):
        os.environ["STORAGE_EMULATOR_HOST"] = f"http://127.0.0.1:{self.port}"
        return self._launch([PROGRAMS / "emulators", "gcs", str(self.port)], lambda: True)


@pytest.fixture(scope="session", params=[S3, Gcs])
def store(request, tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run these tests with `make test-buckets`."
    with request.param(tmp_path_factory.mktemp("store")) as server:
        yield server


@pytest.fixture
def bucket(store):
    return f"{store.root}/{free_port()}"
