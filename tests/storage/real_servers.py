"""Starts SeaweedFS, nginx and the emulators of Azure and GCS on loopback, with buckets."""

import base64
import contextlib
import email.utils
import hmac
import json
import os
import shutil
import sys
import time
import uuid
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import botocore.exceptions
import pytest
from remote_support import (
    ACCESS_KEY,
    LOOPBACK,
    SECRET_KEY,
    Bucket,
    FolderBucket,
    S3Bucket,
    free_ports,
    running,
    s3_client,
)

NGINX_REQUESTS_PER_SECOND = 50

# Azurite's one built-in account. Its key is a constant from Azurite's manual, not a secret.
AZURE_ACCOUNT = "devstoreaccount1"
AZURE_KEY = (
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
)


def _program(name):
    found = shutil.which(name)
    if found is None:
        # A skip in CI would hide a broken install step.
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"`{name}` is not on PATH")
    return found


@contextlib.contextmanager
def seaweedfs(folder):
    """Gives a boto3 client of an S3 server that checks signatures."""
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    settings = {
        **ports,
        "dir": ".",
        "ip": LOOPBACK,
        "ip.bind": LOOPBACK,
        "master.telemetry": "false",
        # Without peers it holds no election, which takes seconds.
        "master.peers": "none",
        # Each bucket takes a volume of its own.
        "master.volumeSizeLimitMB": 64,
        "volume.max": 1000,
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.ip.bind": LOOPBACK,
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = [_program("weed"), "server", *(f"-{k}={v}" for k, v in settings.items())]
    try:
        with running(command, port=ports["s3.port"], folder=folder) as url:
            client = s3_client(url)
            _wait_until_writable(client)
            yield client
    finally:
        # No option moves these sockets into the folder.
        for part in parts:
            Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(
                missing_ok=True
            )


def _wait_until_writable(client):
    """The S3 port opens early, and a new master refuses all writes but the first for 15 s."""
    client.create_bucket(Bucket="ready")
    deadline, written_count = time.monotonic() + 60, 0
    while written_count < 2:
        try:
            client.put_object(Bucket="ready", Key=str(written_count), Body=bytes(100_000))
            written_count += 1
        except botocore.exceptions.ClientError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


@contextlib.contextmanager
def nginx(folder):
    """Gives the URL at which `folder` is served as /open/ and, under `limit_req`, as /limited/."""
    (port,) = free_ports(1)
    # One process keeps the rights of whoever runs the tests, and leaves no worker when killed.
    (folder / "nginx.conf").write_text(f"""
        daemon off;
        master_process off;
        pid nginx.pid;
        events {{ worker_connections 1024; }}
        http {{
            access_log off;
            client_body_temp_path temp;
            fastcgi_temp_path temp;
            proxy_temp_path temp;
            scgi_temp_path temp;
            uwsgi_temp_path temp;
            limit_req_zone $bucket zone=buckets:1m rate={NGINX_REQUESTS_PER_SECOND}r/s;
            map $uri $bucket {{ ~^/limited/([^/]+)/ $1; }}
            server {{
                listen {LOOPBACK}:{port};
                location /open/ {{ alias "{folder}/"; }}
                location /limited/ {{
                    alias "{folder}/";
                    limit_req zone=buckets burst=10 nodelay;
                }}
            }}
        }}
    """)
    command = [_program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with running(command, port=port, folder=folder) as url:
        yield url


class NginxBucket(FolderBucket):
    """A new folder below nginx's. If limited, it has a limit of its own, enforced with 503."""

    def __init__(self, proxy, served, *, limited=False):
        name = uuid.uuid4().hex
        super().__init__(proxy, served / name, f"/{'limited' if limited else 'open'}/{name}/")

    def put(self, name, data):
        path = self.folder / name
        earlier = path.stat().st_mtime if path.exists() else None
        super().put(name, data)
        # nginx's ETag is the size and the time in whole seconds, so it misses a quick replacement.
        if earlier is not None and path.stat().st_mtime < earlier + 1:
            os.utime(path, (earlier + 1, earlier + 1))


@contextlib.contextmanager
def azurite(folder):
    """Gives the URL of an Azure Blob Storage emulator that checks signatures."""
    (port,) = free_ports(1)
    command = [_program("azurite-blob"), "--blobHost", LOOPBACK, "--blobPort", port]
    command += ["--disableTelemetry", "--inMemoryPersistence", "--silent", "--skipApiVersionCheck"]
    with running(command, port=port, folder=folder) as url:
        yield url


class AzureBucket(Bucket):
    """A new container on the Azurite behind `proxy`."""

    def __init__(self, proxy):
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        options = {
            "endpoint": f"{proxy.url}/{AZURE_ACCOUNT}",
            "account_name": AZURE_ACCOUNT,
            "account_key": AZURE_KEY,
        }
        super().__init__(proxy, f"az://{self.name}/", options)
        self._request("PUT", restype="container")

    def put(self, name, data):
        self._request("PUT", name, bytes(data))

    def get(self, name):
        return self._request("GET", name)

    def delete(self, name):
        self._request("DELETE", name)

    def names(self):
        listing = ElementTree.fromstring(self._request("GET", restype="container", comp="list"))
        return sorted(name.text for name in listing.iterfind("Blobs/Blob/Name"))

    def _request(self, method, name="", body=b"", **query):
        """Signs with Shared Key, which spares the tests Azure's SDK."""
        path = quote(f"/{AZURE_ACCOUNT}/{self.name}/{name}".removesuffix("/"))
        headers = {
            "x-ms-blob-type": "BlockBlob",
            "x-ms-date": email.utils.formatdate(usegmt=True),
            "x-ms-version": "2023-11-03",
        }
        # Of the eleven standard headers that are signed, only the third is sent: Content-Length.
        lines = [method, "", "", str(len(body) or ""), *[""] * 8]
        lines += [f"{key}:{value}" for key, value in sorted(headers.items())]
        lines += [f"/{AZURE_ACCOUNT}{path}", *(f"{k}:{v}" for k, v in sorted(query.items()))]
        digest = hmac.digest(base64.b64decode(AZURE_KEY), "\n".join(lines).encode(), "sha256")
        headers["authorization"] = f"SharedKey {AZURE_ACCOUNT}:{base64.b64encode(digest).decode()}"
        with contextlib.closing(HTTPConnection(self.proxy.upstream, timeout=60)) as connection:
            connection.request(method, f"{path}?{urlencode(query)}", body, headers)
            response = connection.getresponse()
            answer = response.read()
        assert response.status < 300, answer
        return answer


@contextlib.contextmanager
def gcs_emulator(folder):
    """Gives the URL of an emulator of Google Cloud Storage, which has the bucket `bucket`."""
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host", LOOPBACK]
    command += ["--port", port, "--in-memory", "--default-bucket", "bucket"]
    with running(command, port=port, folder=folder) as url:
        yield url


class GcsBucket(S3Bucket):
    """A bucket on an S3 server, as a `gs://` URL: the XML API of GCS is that of S3."""

    def __init__(self, proxy, client):
        super().__init__(proxy, client)
        self.url, self.options = f"gs://{self.name}/", {"endpoint": proxy.url, "token": "any"}
