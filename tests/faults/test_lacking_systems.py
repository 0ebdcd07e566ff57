"""File systems and kernels that lack a rename, hard links, flock or statx."""

import contextlib
import errno
import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from fault_support import COMMAND, output_of, python

import ultar_dataloader as ultar
from sandboxes import STATX, refusing
from support import numbers_of, text_of, write_numbered


@contextlib.contextmanager
def mounted(folder, *lacks):
    pytest.importorskip("mfusepy")
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("FUSE is not available")
    mount = folder.with_name("mount")
    mount.mkdir()
    script = Path(__file__).with_name("lacking_fs.py")
    with subprocess.Popen([sys.executable, script, folder, mount, *lacks]) as server:
        try:
            while not mount.is_mount():
                assert server.poll() is None
                time.sleep(0.02)
            yield mount
        finally:
            subprocess.run(["fusermount3", "-uz", mount])
            server.kill()


def write_rows(folder):
    with ultar.ShardWriter(folder, shard_size=4096) as writer:
        for n in range(6):
            writer.write({"__key__": f"{n:06d}", "txt": text_of(n, 2000)})


def test_without_rename_the_shards_are_scanned_once_and_nothing_is_left(tmp_path):
    data = write_numbered(tmp_path / "data", [2, 2, 2])
    code = "assert numbers_of(ultar.Dataset(sys.argv[1])) == list(range(6))"
    cache = Path(os.environ["XDG_CACHE_HOME"], f"ultar/indexes{tmp_path}")
    with mounted(data, "rename", "link") as mount:
        output_of(python(code, mount))
        indexes = {path: path.stat().st_ino for path in cache.rglob("*.utix")}
        created = (tmp_path / "data.created").read_text()
        output_of(python(code, mount))
    assert len(indexes) == 3 and all(path.stat().st_ino == x for path, x in indexes.items())
    assert (tmp_path / "data.created").read_text() == created
    assert "utix" not in created
    assert {path.name for path in data.iterdir() if path.suffix != ".tar"} <= {".ultar.lock"}


def test_without_hard_links_shards_are_written_and_versions_made(tmp_path):
    (tmp_path / "data").mkdir()
    with mounted(tmp_path / "data", "link") as mount:
        write_rows(mount)
        output_of([*COMMAND, "commit", mount])
        output_of([*COMMAND, "delete", mount, "000001"])
    assert numbers_of(ultar.Dataset(tmp_path / "data", version=2)) == [0, 2, 3, 4, 5]


def test_a_link_that_succeeds_and_reports_eexist_doubles_nothing(tmp_path, monkeypatch):
    link = os.link

    def resent_link(*arguments, **options):
        link(*arguments, **options)
        link(*arguments, **options)

    monkeypatch.setattr(os, "link", resent_link)
    write_rows(tmp_path)
    assert numbers_of(ultar.Dataset(tmp_path)) == list(range(6))


def test_without_flock_nothing_waits_for_a_lock_that_was_left_behind(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    (write_numbered(tmp_path, [3]) / ".ultar.lock").write_text("1\nanother-node\n")
    assert numbers_of(ultar.Dataset(tmp_path)) == [0, 1, 2]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.EPERM])
def test_without_statx_shards_are_indexed_and_read(tmp_path, code):
    script = "ultar.index(sys.argv[1], keys=True); print(numbers_of(ultar.Dataset(sys.argv[1])))"
    command = python(script, write_numbered(tmp_path, [2, 1]))
    assert output_of(command, preexec_fn=refusing(STATX, code)) == "[0, 1, 2]"


def test_a_failing_disk_is_neither_a_bad_row_nor_a_damaged_shard(tmp_path):
    data = write_numbered(tmp_path / "data", [3, 3])
    with mounted(data) as mount:
        (failing := data / "0001.tar.failing").touch()
        with pytest.raises(ultar.UnavailableError, match=r"0001\.tar.*Input/output"):
            ultar.Dataset(mount, skip_damaged=True)
        failing.unlink()
        stream, seen = ultar.Dataset(mount).stream(on_error="skip"), []
        failing.touch()
        with pytest.raises(ultar.UnavailableError, match=r"0001\.tar.*Input/output"):
            seen.extend(stream)
        failing.unlink()
        assert numbers_of([*seen, *stream]) == [*range(6)]
