"""Buckets on loopback for tests, behind a proxy that records requests and adds delay and faults."""

import contextlib
import email.utils
import json
import math
import os
import re
import socket
import struct
import subprocess
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import boto3
import botocore.config
import pytest

LOOPBACK = "127.0.0.1"
ACCESS_KEY = "ultar-test-access"
SECRET_KEY = "ultar-test-secret-5f3a9c"


@dataclass
class Exchange:
    """One request and its answer. A rule sees it before `status` and `body_bytes` are known."""

    method: str
    path: str  # Percent-decoded.
    query: str
    headers: dict
    range: tuple | None  # As in a slice: "bytes=5-" is (5, None), and "bytes=-5" is (-5, None).
    time: float  # Of arrival.
    status: int | None = None  # Stays None after a reset.
    body_bytes: int = 0


@dataclass
class Status:
    """Answers without asking the server."""

    code: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""


class Reset:
    """Resets the connection instead of answering."""


@dataclass
class Hang:
    """Says nothing for that long, and then answers."""

    seconds: float


class ShortBody:
    """Announces the whole body, sends half of it, and closes the connection."""


class IgnoreRange:
    """Answers with the whole object."""


class DropHeaders:
    """Leaves these headers out of the answer."""

    def __init__(self, *names):
        self.names = {name.lower() for name in names}


def window_limit(count, seconds, status=429, retry_after=True):
    """A rule that lets `count` requests through in any `seconds`; refused ones do not count."""
    passed, lock = deque(), threading.Lock()

    def rule(exchange):
        with lock:
            while passed and passed[0] <= exchange.time - seconds:
                passed.popleft()
            if len(passed) < count:
                passed.append(exchange.time)
                return None
            # The header holds whole seconds.
            wait = math.ceil(passed[0] + seconds - exchange.time)
        return Status(status, {"Retry-After": str(wait)} if retry_after else {})

    return rule


class Server(ThreadingHTTPServer):
    """Serves from threads for the length of a `with` block."""

    # A full backlog costs a client a second.
    request_queue_size = 1024

    def __init__(self, handler):
        super().__init__((LOOPBACK, 0), handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.connections = set()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        # Clients may hang up at any moment.
        with contextlib.suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, *arguments):
        pass

    def read_body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def send(self, status, headers, body):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def answer(self, status, headers, body=b""):
        self.send(status, {"content-length": len(body), **headers}, body)


def parse_range(header):
    match = re.fullmatch(r"bytes=(?:(\d+)-(\d*)|(-\d+))", header or "")
    if not match:
        return None
    first, last, suffix = match.groups()
    return int(first or suffix), int(last) + 1 if last else None


class Proxy(Server):
    """Forwards to `upstream_url`. Tests read `log`, and set `delay` and `rule` at any time.

    `rule` takes an `Exchange` and gives a fault or None. Several threads may call it at once.
    """

    def __init__(self, upstream_url):
        super().__init__(_ProxyHandler)
        self.upstream = urlsplit(upstream_url).netloc
        self.log = []
        self.delay = 0.0
        self.rule = None


class _ProxyHandler(Handler):
    HOP_HEADERS = frozenset({"connection", "expect", "keep-alive", "transfer-encoding"})

    def handle(self):
        self.upstream = HTTPConnection(self.server.upstream, timeout=60)
        with contextlib.closing(self.upstream):
            super().handle()

    def relay(self):
        proxy = self.server
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        span = parse_range(headers.get("range"))
        exchange = Exchange(self.command, unquote(path), query, headers, span, time.monotonic())
        payload = self.read_body()
        rule = proxy.rule
        fault = rule(exchange) if rule else None
        if isinstance(fault, Reset):
            proxy.log.append(exchange)
            self.reset()
            return

        exchange.status, headers, body = self.answer_for(fault, headers, payload)
        exchange.body_bytes = 0 if self.command == "HEAD" else len(body)
        proxy.log.append(exchange)
        proxy.closing.wait(proxy.delay + (fault.seconds if isinstance(fault, Hang) else 0))
        self.send(exchange.status, headers, body)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PROPFIND = do_PUT = relay

    def answer_for(self, fault, request_headers, payload):
        if isinstance(fault, Status):
            status, body = fault.code, fault.body
            headers = {name.lower(): value for name, value in fault.headers.items()}
        else:
            dropped = self.HOP_HEADERS | ({"range"} if isinstance(fault, IgnoreRange) else set())
            status, headers, body = self.forward(_without(request_headers, dropped), payload)
        headers = {"content-length": len(body), **_without(headers, self.HOP_HEADERS)}
        if isinstance(fault, DropHeaders):
            headers = _without(headers, fault.names)
        if isinstance(fault, ShortBody):
            body = body[: len(body) // 2]
        if isinstance(fault, ShortBody) or "content-length" not in headers:
            self.close_connection = True
        return status, headers, body

    def forward(self, headers, payload):
        # The Host header goes through unchanged, since signatures cover it.
        def ask():
            self.upstream.request(self.command, self.path, payload or None, headers)
            return self.upstream.getresponse()

        try:
            response = ask()
        except (ConnectionError, HTTPException):
            # The server may have closed an idle connection.
            self.upstream.close()
            response = ask()
        answered = {name.lower(): value for name, value in response.getheaders()}
        return response.status, answered, response.read()

    def reset(self):
        # Closing with a linger time of zero sends RST rather than FIN.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()
        self.close_connection = True


def _without(headers, names):
    return {name: value for name, value in headers.items() if name not in names}


class Service(Server):
    """Answers every request with the `Status` that `respond(handler)` gives."""

    def __init__(self, respond):
        super().__init__(_ServiceHandler)
        self.respond = respond


class _ServiceHandler(Handler):
    def do_GET(self):
        self.body = self.read_body()
        status = self.server.respond(self)
        self.answer(status.code, status.headers, status.body)

    do_HEAD = do_POST = do_PUT = do_GET


def json_status(value, code=200, headers=()):
    body = json.dumps(value).encode()
    return Status(code, {"content-type": "application/json", **dict(headers)}, body)


def s3_error(code, name, headers=()):
    return Status(code, dict(headers), f"<Error><Code>{name}</Code></Error>".encode())


def first_times(count, fault, is_meant=bool):
    """A rule that gives `fault` to the first `count` requests that are meant."""
    left = [fault] * count
    return lambda x: left.pop() if is_meant(x) and left else None


def is_payload(exchange):
    """Whether it reads a shard. A web server is asked for a size by a GET of one byte."""
    return exchange.method == "GET" and exchange.path.endswith(".tar") and exchange.range != (0, 1)


class FileServer(Server):
    """Serves a folder, read-only and without listings, as a static web server does."""

    def __init__(self, folder):
        super().__init__(_FileHandler)
        self.folder = folder


class _FileHandler(Handler):
    def do_GET(self):
        path = self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if not path.is_file():
            return self.answer(404, {})
        with path.open("rb") as file:
            stat = os.fstat(file.fileno())
            headers = {
                "etag": f'"{stat.st_ino:x}-{stat.st_mtime_ns:x}-{stat.st_size:x}"',
                "last-modified": email.utils.formatdate(stat.st_mtime, usegmt=True),
                "accept-ranges": "bytes",
            }
            if self.headers.get("If-Match", "*") not in ("*", headers["etag"]):
                return self.answer(412, {})
            span = parse_range(self.headers.get("Range"))
            if span is None:
                return self.answer(200, headers, file.read())
            start, stop, _ = slice(*span).indices(stat.st_size)
            if start >= stop:
                return self.answer(416, {"content-range": f"bytes */{stat.st_size}"})
            headers["content-range"] = f"bytes {start}-{stop - 1}/{stat.st_size}"
            return self.answer(206, headers, os.pread(file.fileno(), stop - start, start))

    do_HEAD = do_GET

    def refuse(self):
        self.read_body()
        self.answer(405, {"allow": "GET, HEAD"})

    do_DELETE = do_POST = do_PROPFIND = do_PUT = refuse


class Bucket:
    """Objects that Ultar reaches through `proxy`, at `url` with `options`.

    `put`, `upload`, `get`, `delete` and `names` bypass the proxy, so its log holds only Ultar's
    requests. `is_writable` says whether Ultar can write here.
    """

    is_writable = True

    def __init__(self, proxy, url, options):
        self.proxy, self.url, self.options = proxy, url, options

    def upload(self, folder, prefix=""):
        """Put each file below `folder` at `prefix` followed by its relative path."""
        for name in _files_below(Path(folder)):
            self.put(prefix + name, Path(folder, name).read_bytes())


def _files_below(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


class FolderBucket(Bucket):
    """A folder that a web server shows at `path`."""

    is_writable = False

    def __init__(self, proxy, folder, path="/"):
        super().__init__(proxy, proxy.url + path, {})
        self.folder = folder

    def put(self, name, data):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renaming replaces the object at once and gives it a new inode, hence a new ETag.
        partial = path.with_name(uuid.uuid4().hex)
        partial.write_bytes(data)
        partial.replace(path)

    def get(self, name):
        return (self.folder / name).read_bytes()

    def delete(self, name):
        (self.folder / name).unlink()

    def names(self):
        return _files_below(self.folder)


class S3Bucket(Bucket):
    """A new bucket on the server that `client` talks to."""

    def __init__(self, proxy, client):
        self.client, self.name = client, f"test{uuid.uuid4().hex[:12]}"
        options = {
            "endpoint": proxy.url,
            "access_key_id": ACCESS_KEY,
            "secret_access_key": SECRET_KEY,
            "region": "us-east-1",
        }
        super().__init__(proxy, f"s3://{self.name}/", options)
        client.create_bucket(Bucket=self.name)

    def put(self, name, data):
        self.client.put_object(Bucket=self.name, Key=name, Body=bytes(data))

    def get(self, name):
        return self.client.get_object(Bucket=self.name, Key=name)["Body"].read()

    def delete(self, name):
        self.client.delete_object(Bucket=self.name, Key=name)

    def names(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return sorted(entry["Key"] for page in pages for entry in page.get("Contents", []))


def forget_clouds(monkeypatch):
    """Hide the credentials and proxies of whoever runs the tests, and the metadata services."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "HF_TOKEN")) or name.lower().endswith(
            "_proxy"
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "/nonexistent/credentials")
    monkeypatch.setenv("AWS_CONFIG_FILE", "/nonexistent/config")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
    monkeypatch.setenv("CLOUDSDK_CONFIG", "/nonexistent/gcloud")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    # Should a test miss its endpoint, the request ends here, where nothing listens.
    for scheme in ("http", "https"):
        monkeypatch.setenv(f"{scheme}_proxy", f"http://{LOOPBACK}:9")
    monkeypatch.setenv("no_proxy", f"{LOOPBACK},localhost")


def s3_client(endpoint):
    # Session fixtures are set up before the fixture that cleans each test's environment.
    with pytest.MonkeyPatch.context() as monkeypatch:
        forget_clouds(monkeypatch)
        session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1")
        config = botocore.config.Config(
            retries={"total_max_attempts": 1}, request_checksum_calculation="when_required"
        )
        return session.client("s3", endpoint_url=endpoint, config=config)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


@contextlib.contextmanager
def running(command, *, port, folder):
    """Run a server in `folder`, and give its URL once it listens on `port`."""
    log = folder / "server.log"
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    with log.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + 60
        while not _listens(port):
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"{command[0]} did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.05)
        yield f"http://{LOOPBACK}:{port}"
    finally:
        # The data is disposable, and a graceful stop takes some servers many seconds.
        process.kill()
        process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
