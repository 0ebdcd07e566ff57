"""A dataset mounted through FUSE."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time
import zipfile

import pytest

import ultar_dataloader as ultar
from storage.remote_support import FileServer, Proxy, is_payload
from support import flip_bit_in, link_shards, run_index, write_numbered, write_tar

pytest.importorskip("mfusepy")
pytestmark = pytest.mark.skipif(not os.access("/dev/fuse", os.W_OK), reason="there is no FUSE")


@contextlib.contextmanager
def mounted(data, folder, *words):
    """Gives a list, which afterwards has what the command has logged."""
    command = [sys.executable, "-m", "ultar_dataloader", "mount", data, folder, *words]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            while not os.path.ismount(folder):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.01)
            yield (log := [])
        finally:
            process.send_signal(signal.SIGINT)
            said = process.communicate(timeout=30)[1].decode()
    assert process.returncode == 0 and not os.path.ismount(folder), said
    log += said.splitlines()


def files_in(folder):
    return {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def test_members_are_files_with_deletions_overlays_and_joins(data, tmp_path):
    (tmp_path / "t.csv").write_text("key,score\n000003,0.5\n")
    with mounted(data, at := tmp_path / "at", "--join", tmp_path / "t.csv") as log:
        for sample in ultar.Dataset(data).take([0, 2, 119, 121]):
            for field in sample.keys() - {"__key__", "__url__"}:
                assert (at / f"{sample['__key__']}.{field}").read_bytes() == sample[field]
        assert (at / "000002.txt").read_text() == "mended"
        assert (at / "000003.score").read_text() == "0.5"
        assert not (at / "000007.jpg").exists() and len(os.listdir(at)) == 3 * 120 + 7
        for path, mode, number in [("000004.txt", "rb", errno.EIO), ("new", "wb", errno.EROFS)]:
            with pytest.raises(OSError) as error, open(at / path, mode) as file:
                file.read()
            assert error.value.errno == number
    assert log and all("000004.txt" in line and "checksum" in line for line in log)


def test_a_large_member_with_a_wrong_checksum_fails_each_time_it_is_read(tmp_path):
    write_tar(shard := tmp_path / "data/a.tar", [("a.bin", b"needle" + bytes(1 << 20))])
    assert run_index(shard, "--checksums").returncode == 0
    flip_bit_in(shard, b"needle")
    with mounted(shard, at := tmp_path / "at") as log:
        for _ in range(2):
            with pytest.raises(OSError, match="Input/output"):
                (at / "a.bin").read_bytes()
    assert "checksum" in log[0]


def test_names_that_are_unsafe_or_collide_are_spelled_with_their_row(tmp_path):
    names = ["a/b.txt", "../up.txt", "/etc/x.txt", "a\nb.txt", "k" * 300 + ".txt", "d.txt"]
    names += ["d.txt/in.txt", "1~..%2Fup/own.txt"]
    write_tar(tmp_path / "data/0.tar", [(x, str(i).encode()) for i, x in enumerate(names)])
    write_tar(tmp_path / "data/1.tar", [("a/b.txt", b"twin"), ("a/b.cls", b"label")])
    with mounted(tmp_path / "data", tmp_path / "at"):
        assert files_in(tmp_path / "at") == {
            "a/b.txt": b"0",
            "1~..%2Fup.txt": b"1",
            "etc/x.txt": b"2",
            "3~a%0Ab.txt": b"3",
            f"4~{'k' * 120}.txt": b"4",
            "d.txt": b"5",
            "6~d.txt%2Fin.txt": b"6",
            "1~..%2Fup/own.txt": b"7",
            "8~a%2Fb.txt": b"twin",
            "8~a%2Fb.cls": b"label",
        }


def test_a_large_dataset_is_split_into_folders(tmp_path):
    seed = write_numbered(tmp_path / "seed", [1001]) / "0000.tar"
    link_shards(tmp_path / "data", seed, 1001)
    with mounted(tmp_path / "data", at := tmp_path / "at"):
        assert os.listdir(at) == ["0000000", "1000000"]
        assert len(os.listdir(at / "0000000")) == 1000
        assert os.listdir(at / "1000000") == ["1000000", "1001000", "1002000"]
        assert files_in(at / "1000000/1002000")["001000.txt"] == b"row 1000"


def test_a_read_of_a_remote_member_fetches_only_its_range(tmp_path):
    content = os.urandom(8 << 20)
    ultar.index(write_tar(tmp_path / "data/a.tar", [("clip.mp4", content)]).parent)
    with (
        FileServer(tmp_path / "data") as server,
        Proxy(server.url) as proxy,
        mounted(proxy.url, tmp_path / "at"),
        open(tmp_path / "at/clip.mp4", "rb", buffering=0) as file,
    ):
        assert os.pread(file.fileno(), 1000, 5_000_000) == content[5_000_000:][:1000]
    assert 1000 < sum(x.body_bytes for x in filter(is_payload, proxy.log)) < 100_000


def test_a_folder_with_files_is_not_hidden(data):
    command = [sys.executable, "-m", "ultar_dataloader", "mount", data, data]
    assert "is not empty" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_zip_is_mounted_and_its_names_stay_inside(tmp_path):
    large = os.urandom(200_000).hex().encode()
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/b.txt", large)
        archive.writestr("../up.txt", b"up")
    with mounted(tmp_path / "a.zip", tmp_path / "at"):
        assert files_in(tmp_path / "at") == {"a/b.txt": large, "1~..%2Fup.txt": b"up"}
