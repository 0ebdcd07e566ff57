"""The temporary files of dead writers are removed, and never those of live ones."""

import errno
import fcntl
import os
import signal

import pytest
from fault_support import COMMAND, output_of, python, run

import ultar_dataloader as ultar
from support import write_numbered
from ultar_dataloader.cli._target import Target
from ultar_dataloader.util import temporaries
from ultar_dataloader.util.atomic import create_atomically, replacing, write_atomically

FOREIGN = ".ultar-00000000-0123456789abcdef.tmp"


def leave_one(folder):
    code = """
        from ultar_dataloader.util.atomic import replacing
        with replacing(sys.argv[1]):
            os.kill(os.getpid(), 9)
    """
    assert run(python(code, folder / "lost")).returncode == -signal.SIGKILL


def test_a_dead_writers_file_goes_and_a_live_writers_stays(tmp_path):
    with replacing(tmp_path / "live") as file:
        leave_one(tmp_path)
        assert len(os.listdir(tmp_path)) == 2
        os.utime(file.name, (0, 0))
        output_of([*COMMAND, "init-lsp", "--dir", tmp_path])
    assert sorted(os.listdir(tmp_path)) == [".luarc.json", "live"]


def test_another_hosts_file_must_be_both_unlocked_and_old(tmp_path):
    path = tmp_path / FOREIGN
    path.touch()
    temporaries.sweep(tmp_path)
    assert path.exists()
    os.utime(path, (0, 0))
    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        temporaries.sweep(tmp_path)
        assert path.exists()
    temporaries.sweep(tmp_path)
    assert not path.exists()


def test_without_locks_files_are_written_and_none_is_removed(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    leave_one(tmp_path)
    monkeypatch.setattr(fcntl, "flock", refuse)
    write_atomically(tmp_path / "a", b"1")
    assert len(os.listdir(tmp_path)) == 2


def test_a_writer_whose_file_is_swept_before_it_has_the_lock_takes_another(tmp_path, monkeypatch):
    def late(file, operation):
        monkeypatch.undo()
        temporaries.sweep(tmp_path)
        assert os.listdir(tmp_path) == []
        fcntl.flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", late)
    write_atomically(tmp_path / "a", b"1")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"1"]


def test_a_folder_is_not_listed_for_each_file(tmp_path, monkeypatch):
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    for n in range(20):
        write_atomically(tmp_path / str(n), b"")
    assert 1 <= len(listed) <= 2


@pytest.mark.parametrize("write", [write_atomically, create_atomically])
def test_a_full_disk_is_reported_for_the_file_and_not_its_temporary(tmp_path, monkeypatch, write):
    def refuse(_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(OSError, match="quota") as caught:
        write(str(tmp_path / "a"), b"1")
    assert (caught.value.filename, os.listdir(tmp_path)) == (str(tmp_path / "a"), [])


@pytest.mark.parametrize("has_nameless_files", [True, False])
def test_a_file_is_created_once_and_leaves_no_other(tmp_path, monkeypatch, has_nameless_files):
    if not has_nameless_files:
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)
    create_atomically(str(tmp_path / "a"), b"1")
    with pytest.raises(FileExistsError):
        create_atomically(str(tmp_path / "a"), b"2")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"1"]


def test_a_shard_writer_clears_up_after_a_dead_one_and_not_after_a_live_one(tmp_path):
    code = """
        writer = ultar.ShardWriter(sys.argv[1])
        writer.write({"__key__": "lost", "txt": "1"})
        os.kill(os.getpid(), 9)
    """
    with ultar.ShardWriter(tmp_path) as live:
        live.write({"__key__": "kept", "txt": "1"})
        run(python(code, tmp_path))
        assert len(list(tmp_path.glob(".*.tmp"))) == 2
        ultar.ShardWriter(tmp_path).close()
        assert len(list(tmp_path.glob(".*.tmp"))) == 1
    assert [sample["__key__"] for sample in ultar.Dataset(tmp_path)] == ["kept"]


def test_an_extraction_spares_the_files_of_one_that_still_runs(tmp_path):
    out = tmp_path / "out"
    with Target(str(out), "refuse"):
        (marker,) = out.iterdir()
        pending = out / f"{marker.stem}-0.tmp"
        pending.touch()
        output_of([*COMMAND, "extract", write_numbered(tmp_path / "data", [1]), out])
        assert pending.exists()
