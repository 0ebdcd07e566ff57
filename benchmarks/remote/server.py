"""Serve a folder over HTTP behind a delay, and count what the server sends."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.model import UnavailableError
from benchmarks.harness.processes import find_program

LOOPBACK = "127.0.0.1"
DELAY_SECONDS = 0.02
LIMIT_REQUESTS = 1_000
LIMIT_SECONDS = 15

# Its timer delays a request inside nginx, so the bytes go out by sendfile and cross no proxy.
ECHO_MODULE = Path("/usr/lib/nginx/modules/ngx_http_echo_module.so")


@dataclass
class Server:
    """The counts are filled in when the server stops."""

    port: int
    payload_request_count: int = 0
    """GET requests for shards, as opposed to those for indexes or for an object's size."""
    payload_bytes: int = 0
    request_count: int = 0
    refused_count: int = 0

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}/"


def _configuration(folder: Path, *, port: int, limited: bool) -> str:
    limit = f"limit_req zone=everyone burst={LIMIT_REQUESTS - 1} nodelay;" if limited else ""
    temporary_paths = " ".join(
        f"{kind}_temp_path temp;" for kind in ("client_body", "fastcgi", "proxy", "scgi", "uwsgi")
    )
    # A single process keeps the user's right to read the workload, and leaves a core to the client.
    return f"""
        load_module {ECHO_MODULE};
        daemon off;
        worker_rlimit_nofile 16000;
        master_process off;
        pid nginx.pid;
        events {{ worker_connections 4000; }}
        http {{
            {temporary_paths}
            log_format counts "$request_method $status $body_bytes_sent $uri";
            access_log access.log counts;
            sendfile on;
            keepalive_requests 1000000;
            limit_req_zone $server_port zone=everyone:1m
                rate={LIMIT_REQUESTS * 60 // LIMIT_SECONDS}r/m;
            limit_req_status 429;
            server {{
                listen {LOOPBACK}:{port} backlog=4000;
                root "{folder}";
                location / {{ {limit} echo_sleep {DELAY_SECONDS}; echo_exec @files; }}
                location @files {{ log_not_found off; }}
            }}
        }}
    """


@contextmanager
def serving(folder: Path, *, limited: bool = False, port: int = 0) -> Iterator[Server]:
    """Each measurement has a server of its own, so no count and no limit carries over."""
    nginx = find_program("nginx")
    if not ECHO_MODULE.exists():
        raise UnavailableError("nginx's echo module (libnginx-mod-http-echo) is not installed")
    with socket.create_server((LOOPBACK, port)) as listener:
        port = listener.getsockname()[1]
    server = Server(port)
    with tempfile.TemporaryDirectory(prefix="ultar-nginx-") as name:
        home = Path(name)
        (home / "nginx.conf").write_text(_configuration(folder, port=port, limited=limited))
        command = [nginx, "-p", name, "-c", "nginx.conf", "-e", "error.log"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                # It writes this file once it listens.
                while not (home / "nginx.pid").exists():
                    if process.poll() is not None:
                        reason = (home / "error.log").read_text().strip()
                        raise UnavailableError(f"nginx does not start: {reason}")
                    time.sleep(0.01)
                yield server
                # A request is logged when it ends, and an abandoned one may still be waiting.
                time.sleep(5 * DELAY_SECONDS)
            finally:
                process.terminate()
        _count(server, home / "access.log")


def _count(server: Server, log: Path) -> None:
    for line in log.read_text().splitlines():
        method, status, body_bytes, path = line.split(maxsplit=3)
        server.request_count += 1
        server.refused_count += status == "429"
        if method == "GET" and path.endswith((".tar", ".bin", ".zip")) and int(body_bytes) > 1:
            server.payload_request_count += 1
            server.payload_bytes += int(body_bytes)
