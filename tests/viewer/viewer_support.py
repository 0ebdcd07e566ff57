"""A small dataset of many kinds of payloads, and the viewer's own process."""

import contextlib
import html
import io
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import wave
from collections.abc import Callable
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import pytest
from PIL import Image

from storage import remote_support
from support import flip_bit_in, run_index, write_tar
from ultar_dataloader.cli import main

SCRIPT = "<script>window.owned=1</script><img src=x onerror='window.owned=1'>"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg" onload="window.owned=1"/>'
ODD_KEY = "\"><img src=x onerror=owned=1>'"


def jpeg(number):
    Image.new("RGB", (60 + number, 40), (2 * number, 90, 200)).save(out := io.BytesIO(), "JPEG")
    return out.getvalue()


def sound(seconds):
    with wave.open(out := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(range(250)) * 128 * seconds)
    return out.getvalue()


def write_data(folder):
    """Rows 0 to 119 are pictures, less the deleted key 000007. Then come the odd ones."""

    def pictures(numbers):
        for n in numbers:
            yield f"{n:06d}.jpg", jpeg(n)
            yield f"{n:06d}.txt", f"caption number {n}.".encode()
            yield f"{n:06d}.json", json.dumps({"width": 60 + n}).encode()

    write_tar(folder / "a.tar", pictures(range(60)))
    write_tar(folder / "b.tar", pictures(range(60, 121)))
    odd = [(f"{ODD_KEY}.html", SCRIPT.encode()), (f"{ODD_KEY}.svg", SVG), ("speech.wav", sound(90))]
    odd += [
        ("blob.bin", bytes(range(256))),
        ("cut.jpg", jpeg(0)[:300]),
        ("caf\udce9.txt", b"\x1b["),
    ]
    write_tar(folder / "c.tar", odd)
    assert run_index(folder, "--meta-rule", ".json:.width", "--checksums").returncode == 0
    (table := folder.parent / "fix.csv").write_text("key,txt\n000002,mended\n")
    for words in (["commit"], ["tag", "raw"], ["delete", "000007"], ["commit", "--overlay", table]):
        assert main([words[0], str(folder), *map(str, words[1:])]) == 0
    flip_bit_in(folder / "a.tar", b"caption number 4.")
    return folder


class Answer(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def ticks(self):
        return re.findall(r'name="tick" value="([^"]*)"', self.text)

    @property
    def keys(self):
        return [html.unescape(x) for x in re.findall(r'class="key".*?key=([^&]*)', self.text)]

    def link(self, label):
        return html.unescape(re.search(rf'href="([^"]*)"[^>]*>{label}', self.text)[1])

    @property
    def rows(self):
        return [int(x) for x in re.findall(r'data-row="(\d+)"', self.text)]


class Viewer(NamedTuple):
    url: str
    token: str
    cookie: str = ""

    def get(self, path, headers=(), body=None, **query):
        with contextlib.closing(HTTPConnection(urlsplit(self.url).netloc, timeout=60)) as client:
            target = f"{path}?{urlencode(query, errors='surrogateescape')}" if query else path
            client.request(
                "POST" if body else "GET", target, body, {"Cookie": self.cookie, **dict(headers)}
            )
            answer = client.getresponse()
            return Answer(answer.status, answer.headers, answer.read())

    def follow(self, path, **query):
        answer = self.get(path, **query)
        return self.get(answer.headers["location"]) if answer.status == 303 else answer

    def post(self, path, ticks, **query):
        return self.get(path, body=urlencode([("tick", x) for x in ticks]), **query)


REMOTE_KINDS = ["bucket", "store", "hub"]


class Place(NamedTuple):
    url: str
    options: dict
    """For `Dataset`."""
    publish: Callable
    """It sends the folder there as it now stands."""

    @property
    def words(self):
        pairs = self.options.get("storage_options", {}).items()
        return [self.url, *(f"--storage-option={name}={value}" for name, value in pairs)]


@contextlib.contextmanager
def served(kind, folder, tmp_path, monkeypatch):
    """A folder with versions, as a store or on a server on loopback."""
    remote_support.forget_clouds(monkeypatch)
    with contextlib.ExitStack() as stack:
        if kind == "store":
            url = str(tmp_path / "store")
            place = Place(url, {}, lambda: main(["push", str(folder), url]))
        elif kind == "bucket":
            moto = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, False)
            moto.start()
            stack.callback(moto.stop)
            url = "http://{}:{}".format(*moto.get_host_and_port())
            proxy = stack.enter_context(remote_support.Proxy(url))
            bucket = remote_support.S3Bucket(proxy, remote_support.s3_client(url))
            options = {"storage_options": bucket.options}
            place = Place(bucket.url + "data/", options, lambda: bucket.upload(folder, "data/"))
        else:
            constants = pytest.importorskip("huggingface_hub.constants")
            monkeypatch.syspath_prepend(remote_support.__file__.rpartition("/")[0])
            from hub_support import Hub

            (blobs := tmp_path / "blobs").mkdir()
            hub = stack.enter_context(Hub(blobs).serving())
            monkeypatch.setenv("HF_ENDPOINT", hub.api.url)
            monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
            monkeypatch.setattr(constants, "ENDPOINT", hub.api.url)
            monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "hub/token"))
            place = Place("hf://datasets/owner/name", {}, lambda: hub.commit("owner/name", folder))
        place.publish()
        yield place


@contextlib.contextmanager
def viewing(*words):
    command = [sys.executable, "-m", "ultar_dataloader", "view", *map(str, words), "--port", "0"]
    # A pipe that is full of complaints would stop the viewer.
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            line = process.stdout.readline()
            assert line, os.pread(log.fileno(), 1 << 16, 0)
            viewer = Viewer(*line.decode().split()[-1].split("?token="))
            cookie = viewer.get("/", token=viewer.token).headers["set-cookie"]
            yield viewer._replace(cookie=cookie.partition(";")[0])
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(20)
            finally:
                process.kill()
        complaints = os.pread(log.fileno(), 1 << 16, 0)
        assert b"Traceback" not in complaints, complaints.decode()
