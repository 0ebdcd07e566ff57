"""The scratch folders of killed runs are cleared by the next, and never those of live ones."""

import signal
import subprocess
import sys

import pytest
from store_support import killed, publish, run, write_photos

from ultar_dataloader.util.temporaries import scratch_folder


def python(code, *arguments):
    command = [sys.executable, "-c", f"import os, sys\n{code}", *map(str, arguments)]
    return subprocess.run(command, timeout=120, check=False).returncode


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Where the processes that a test starts keep their temporary files."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def test_a_live_folder_is_private_and_stays(temporary):
    another_run = "from ultar_dataloader.util.temporaries import *\nwith scratch_folder(): pass"
    with scratch_folder(bytes(temporary)) as folder:
        (folder / "a").write_bytes(b"1")
        assert python(another_run) == 0
        assert (folder / "a").read_bytes() == b"1"
        assert folder.stat().st_mode & 0o077 == 0
    assert not list(temporary.iterdir())


def test_a_push_clears_up_after_a_killed_one(tmp_path, temporary):
    data, store = write_photos(tmp_path / "data"), tmp_path / "store"
    run("commit", data, "-m", "first")
    assert killed("writing", "recipes/", 1, "push", data, store)
    assert list(temporary.glob("*/*.utix"))
    assert not killed("writing", "no such name", 1, "push", data, store)
    assert not list(temporary.iterdir())


def test_a_reader_clears_up_after_one_that_was_killed_restoring_overlays(tmp_path, monkeypatch):
    data, store = write_photos(tmp_path / "data"), tmp_path / "store"
    run("commit", data, "-m", "first")
    run("delete", data, "000003")
    publish(data, store)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    overlays = tmp_path / "cache/ultar/overlays"
    reading = "import ultar_dataloader as u\nassert len(u.Dataset(sys.argv[1])) == 39"
    killing = (
        "from ultar_dataloader.store.restoration import Restoration\n"
        "Restoration.run = lambda _: os.kill(os.getpid(), 9)\n"
    )
    assert python(killing + reading, store) == -signal.SIGKILL
    assert list(overlays.glob(".*/*"))
    assert python(reading, store) == 0
    assert [path.suffix for path in overlays.iterdir()] == [".edit"]
