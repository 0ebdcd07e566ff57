"""Ctrl-C, and time limits, while a server says nothing."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from remote_support import Hang, Reset, is_payload

import ultar_dataloader as ultar
from support import numbers_of, write_numbered
from ultar_dataloader import cli, decode
from ultar_dataloader.storage.location import locate_given
from ultar_dataloader.storage.remote.servers import bucket as bucket_module
from ultar_dataloader.storage.storage import Storage

pytestmark = [pytest.mark.usefixtures("cache"), pytest.mark.timeout(60)]

PATIENT = {"read_timeout": 600}
"""Only Ctrl-C can end a wait before the test's own time is up."""


@pytest.fixture
def local(tmp_path):
    ultar.index(folder := write_numbered(tmp_path / "local", [4, 4], padding=200_000), keys=True)
    return folder


@pytest.fixture(autouse=True)
def _ctrl_c_raises():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def stall(proxy, is_meant=bool, *, process_id=None, number=signal.SIGINT):
    """From the first request that is meant, answer nothing; and send the signal, once."""
    first = threading.Lock()

    def rule(exchange):
        if not (first.locked() or is_meant(exchange)):
            return None
        if first.acquire(blocking=False):
            os.kill(process_id or os.getpid(), number)
        proxy.closing.wait()
        return Reset()

    proxy.rule = rule


CALLS = {
    "a row": lambda dataset: dataset[5],
    "a lookup": lambda dataset: dataset.get("000005"),
    "a listing of indexes": lambda dataset: dataset.sizes("txt"),
    "a file": lambda dataset: dataset.open(5, "txt").read(),
    "threads": lambda dataset: list(dataset.stream(threads=2, transform=dict, on_error="skip")),
}


@pytest.mark.parametrize("call", CALLS)
def test_ctrl_c_ends_a_call_and_the_dataset_works_afterwards(http, local, call):
    http.upload(local)
    dataset = ultar.Dataset(http.url, storage_options=PATIENT)
    dataset.get("000000")
    stall(http.proxy)
    with pytest.raises(KeyboardInterrupt):
        CALLS[call](dataset)
    # The request that hangs may hold a lock that the next one needs.
    http.proxy.rule = None
    http.proxy.closing.set()
    assert numbers_of([dataset.get("000006"), *dataset]) == [6, *range(8)]


def test_ctrl_c_ends_a_lookup_that_waits_behind_another_threads(http, local):
    http.upload(local)
    dataset = ultar.Dataset(http.url, storage_options=PATIENT)
    dataset.get("000000")
    is_stalled = threading.Event()
    http.proxy.rule = lambda _: is_stalled.set() or Hang(600)
    (other := threading.Thread(target=dataset.get, args=["000005"])).start()
    is_stalled.wait()
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        dataset.get("000001")
    http.proxy.closing.set()
    other.join()


def test_ctrl_c_is_not_lost_inside_ffmpeg(tmp_path):
    media = pytest.importorskip("media_support")
    media.write_video(tmp_path / "a.mp4", 20)

    class Interrupted:
        def __init__(self, file):
            self.seek, self.tell, self.read_count = file.seek, file.tell, 0

        def read(self, size):
            self.read_count += 1
            raise KeyboardInterrupt

    with open(tmp_path / "a.mp4", "rb") as file, pytest.raises(KeyboardInterrupt):
        decode.Clip(2)(interrupted := Interrupted(file))
    assert interrupted.read_count == 1


def test_the_handler_of_another_signal_runs_within_a_wait(http, local):
    http.upload(local)
    previous = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(7))
    stall(http.proxy, number=signal.SIGUSR1)
    with pytest.raises(SystemExit, match="7"):
        ultar.Dataset(http.url + "0000.tar", storage_options=PATIENT)
    signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("size", [10, 1000], ids=["whole", "in parts"])
def test_ctrl_c_ends_an_upload(s3, monkeypatch, size):
    monkeypatch.setattr(bucket_module, "_PART_BYTES", 100)
    stall(s3.proxy, lambda x: x.method == "PUT")
    with pytest.raises(KeyboardInterrupt):
        locate_given(s3.url + "a", Storage(storage_options=s3.options | PATIENT)).write(bytes(size))


@pytest.mark.parametrize(
    ("command", "request_part"),
    [("index URL --force", "list-type"), ("commit URL", "probe"), ("push LOCAL URLs", "packs/")],
)
def test_ctrl_c_ends_a_command_that_would_tidy_up_on_the_server(s3, local, command, request_part):
    s3.upload(local)
    assert cli.main(["commit", str(local)]) == 0
    words = command.replace("URL", s3.url).replace("LOCAL", str(local)).split()
    words += [
        f"--storage-option={k}={v}" for k, v in (s3.options | {"read_timeout": "10m"}).items()
    ]
    stall(s3.proxy, lambda x: request_part in x.path + x.query)
    assert cli.main(words) == 130


@contextlib.contextmanager
def started(*words):
    command = [sys.executable, "-m", "ultar_dataloader", *map(str, words)]
    command.append("--storage-option=read_timeout=10m")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_process_exits_while_its_threads_wait(http, local, tmp_path):
    for words in (["commit", local], ["push", local, tmp_path / "store"]):
        assert cli.main(list(map(str, words))) == 0
    http.upload(tmp_path / "store")
    with started("pull", http.url, tmp_path / "back") as process:
        stall(http.proxy, lambda x: "packs/" in x.path, process_id=process.pid)
        assert (process.wait(), process.stderr.read()) == (130, b"")


def test_the_viewer_ends_while_a_page_waits(http, local):
    pytest.importorskip("starlette")
    http.upload(local)
    with started("view", http.url, "--port=0") as process:
        address = urlsplit(process.stdout.readline().decode().split()[-1])
        stall(http.proxy, process_id=process.pid)
        cookie = f"ultar-token-{address.port}={address.query.partition('=')[2]}"
        (client := HTTPConnection(address.netloc)).request("GET", "/", headers={"Cookie": cookie})
        assert process.wait(20) in (0, 130) and b"Traceback" not in process.stderr.read()
        client.close()


@pytest.mark.skipif(not os.access("/dev/fuse", os.W_OK), reason="there is no FUSE")
def test_a_mount_ends_while_a_read_waits(http, local, tmp_path):
    pytest.importorskip("mfusepy")
    http.upload(local)
    with started("mount", http.url, at := tmp_path / "at") as process:
        try:
            while not os.path.ismount(at):
                assert process.poll() is None
                threading.Event().wait(0.02)
            stall(http.proxy, is_payload, process_id=process.pid)
            with subprocess.Popen(["cat", at / "000005.txt"], stderr=subprocess.DEVNULL):
                try:
                    assert process.wait(10) == 0 and not os.path.ismount(at)
                finally:
                    process.kill()
        finally:
            subprocess.run(["fusermount3", "-uzq", at])


def test_queued_reads_do_not_each_wait_for_a_server_that_has_gone_silent(http, tmp_path):
    ultar.index(folder := write_numbered(tmp_path / "many", [1] * 40))
    http.upload(folder)
    options = {"read_timeout": 0.3, "max_retries": 0, "max_concurrency": 2}
    dataset = ultar.Dataset(http.url, storage_options=options)
    http.proxy.log.clear()
    http.proxy.rule = lambda _: Hang(600)
    with pytest.raises(ultar.UnavailableError, match="no answer came in time"):
        dataset.take(range(40))
    assert len(http.proxy.log) <= 6
    http.proxy.rule = None
    assert numbers_of(dataset.take([3, 30])) == [3, 30]


def test_a_login_that_hangs_has_a_time_limit(http):
    options = {"read_timeout": 0.05, "connect_timeout": 0.05, "max_retries": 0}
    options |= {"endpoint": http.url, "credential_provider": http.proxy.closing.wait}
    with pytest.raises(ultar.UnavailableError, match="login gave no credentials in time"):
        ultar.Dataset("gs://bucket/0000.tar", storage_options=options)
