"""Buckets for the tests of remote shards."""

import sys

import pytest
from remote_support import (
    LOOPBACK,
    FileServer,
    FolderBucket,
    Proxy,
    S3Bucket,
    forget_clouds,
    free_ports,
    running,
    s3_client,
)


@pytest.fixture(autouse=True)
def _no_real_clouds(monkeypatch):
    forget_clouds(monkeypatch)


@pytest.fixture(scope="session")
def moto_client(tmp_path_factory):
    pytest.importorskip("moto")
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "moto.server", "--host", LOOPBACK, "--port", port]
    with running(command, port=port, folder=tmp_path_factory.mktemp("moto")) as url:
        yield s3_client(url)


@pytest.fixture
def s3(moto_client):
    """A new bucket on moto, which accepts any credentials."""
    with Proxy(moto_client.meta.endpoint_url) as proxy:
        yield S3Bucket(proxy, moto_client)


@pytest.fixture
def http(tmp_path_factory):
    """A new folder on a web server."""
    folder = tmp_path_factory.mktemp("served")
    with FileServer(folder) as server, Proxy(server.url) as proxy:
        yield FolderBucket(proxy, folder)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A user's cache folder that no other test has filled."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"
