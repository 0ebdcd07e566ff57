"""The indexer among signals, limits, sandboxes and other processes."""

import contextlib
import errno
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
from handmade import END, files_under, index_of, member, put

import ultar_dataloader as ultar
from sandboxes import refusing_io_uring
from support import BINARY, index_reports, numbers_of, run_index, write_numbered, write_tar
from ultar_dataloader.util.temporaries import _host, held


def slow_shard(path, size):
    """Every zero after the end marker must be read, and a sparse file has many for nothing."""
    os.truncate(put(path, member("a.x"), END), size)
    return path


@contextlib.contextmanager
def started(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([BINARY, *arguments], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until_scanning(process):
    """Wait until a process on the thread pool has read more than any shard's first page."""
    while int(Path(f"/proc/{process.pid}/io").read_text().split()[1]) < 2**20:
        assert process.poll() is None
        time.sleep(0.001)


def limited(kind, value):
    return lambda: resource.setrlimit(kind, (value, value))


@pytest.mark.parametrize("name", ["EPERM", "ENOSYS", "ENOMEM", "EINVAL"])
def test_without_io_uring_auto_falls_back_and_uring_says_why(tmp_path, name):
    write_numbered(tmp_path, [3])
    sandbox = refusing_io_uring(getattr(errno, name))
    result = run_index(tmp_path, "--io", "uring", preexec_fn=sandbox)
    assert result.returncode == 1
    assert "io_uring cannot run" in result.stderr
    assert "threads" in result.stderr
    (report,) = index_reports(tmp_path, preexec_fn=sandbox)
    assert (report["status"], report["io"], report["rows"]) == ("indexed", "threads", 3)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_and_leaves_only_whole_indexes(tmp_path, number, backend):
    write_numbered(tmp_path, [1] * 60)
    slow_shard(tmp_path / "z.tar", 2**40)
    with started(tmp_path, "--json", "--io", backend) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == -number
    indexed = [path.with_suffix("") for path in tmp_path.glob("*.utix")]
    assert len(files_under(tmp_path)) == 61 + len(indexed)
    assert {report["status"] for report in index_reports(*indexed)} == {"current"}


@pytest.mark.parametrize(
    "change",
    [
        lambda shard: os.utime(shard, (1, 1)),
        lambda shard: os.truncate(shard, 2048),
        lambda shard: os.truncate(shard, 2**30),
        lambda shard: put(shard.with_name("new"), END).replace(shard),
        os.remove,
    ],
    ids=["written", "cut", "grown", "replaced", "removed"],
)
def test_a_shard_that_changes_during_its_scan_fails(tmp_path, change):
    shard = slow_shard(tmp_path / "a.tar", 2**29)
    with started(shard, "--io", "threads") as process:
        wait_until_scanning(process)
        change(shard)
        assert f"{shard}: it changed while" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert not index_of(shard).exists()


def test_many_shards_need_few_open_files(tmp_path, backend):
    write_numbered(tmp_path, [1] * 200)
    options = [tmp_path, "--io", backend, "--queue-depth", 256]
    for status in ["indexed", "current"]:
        reports = index_reports(*options, preexec_fn=limited(resource.RLIMIT_NOFILE, 32))
        assert [report["status"] for report in reports] == [status] * 200


def test_a_write_that_fails_keeps_the_old_index_and_no_partial_one(tmp_path, backend):
    shard = write_numbered(tmp_path, [300]) / "0000.tar"
    index_reports(shard)
    before = index_of(shard).read_bytes()
    limit = limited(resource.RLIMIT_FSIZE, 1000)
    (report,) = index_reports(shard, "--force", "--io", backend, status=1, preexec_fn=limit)
    assert "0000.tar.utix cannot be written" in report["error"]
    assert files_under(tmp_path) == ["0000.tar", "0000.tar.utix"]
    assert index_of(shard).read_bytes() == before


def test_two_indexers_may_run_on_one_folder_at_once(tmp_path):
    write_numbered(tmp_path, [5] * 80)
    with started(tmp_path, "--force") as one, started(tmp_path, "--force") as other:
        assert (one.wait(60), other.wait(60)) == (0, 0)
    assert len(files_under(tmp_path)) == 2 * 80 + 1
    assert numbers_of(ultar.Dataset(tmp_path, build_index=False)) == list(range(400))


def test_a_run_removes_the_temporary_files_of_the_dead_and_only_those(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("a.x", b"")])
    dead, foreign, old = (
        tmp_path / f".ultar-{host}-{number:016x}.tmp"
        for number, host in enumerate([_host(), "00000001", "00000001"])
    )
    for path in (dead, foreign, old):
        path.touch()
    os.utime(old, (0, 0))
    with held(tmp_path) as live:
        assert run_index(shard).returncode == 0
        assert set(map(str, tmp_path.glob(".ultar-*"))) == {live.name, str(foreign)}
