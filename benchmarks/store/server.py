"""moto's S3 on loopback, whose log counts the requests."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.model import UnavailableError
from benchmarks.harness.processes import require_module

HOST = "127.0.0.1"
BUCKET = "benchmark"
REGION = "us-east-1"
KEY = "benchmark"
"""Both the key's id and its secret. A client without any would look for a cloud's."""

_START_SECONDS = 60


@dataclass(frozen=True)
class Server:
    endpoint: str
    log: Path

    def request_count(self) -> int:
        """A request is logged before it is answered."""
        return self.log.read_bytes().count(b" HTTP/1.")


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[Server]:
    require_module("moto.server")
    import boto3

    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    server = Server(f"http://{HOST}:{port}", folder / "moto.log")
    command = [sys.executable, "-u", "-m", "moto.server", "--host", HOST, "--port", str(port)]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TMPDIR": str(folder)}
    with (
        open(server.log, "wb") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while b"Running on" not in server.log.read_bytes():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise UnavailableError(f"moto did not start: {server.log.read_text()[-500:]}")
                time.sleep(0.05)
            client = boto3.client(
                "s3",
                endpoint_url=server.endpoint,
                region_name=REGION,
                aws_access_key_id=KEY,
                aws_secret_access_key=KEY,
            )
            client.create_bucket(Bucket=BUCKET)
            yield server
        finally:
            process.kill()
