"""A small dataset of many kinds of payloads, and the viewer's own process."""

import contextlib
import io
import json
import re
import signal
import subprocess
import sys
import wave
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from PIL import Image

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


@contextlib.contextmanager
def viewing(*words):
    command = [sys.executable, "-m", "ultar_dataloader", "view", *map(str, words), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            viewer = Viewer(*line.decode().split()[-1].split("?token="))
            cookie = viewer.get("/", token=viewer.token).headers["set-cookie"]
            yield viewer._replace(cookie=cookie.partition(";")[0])
        finally:
            process.send_signal(signal.SIGINT)
            complaints = process.communicate(timeout=30)[1]
        assert b"Traceback" not in complaints, complaints.decode()
