"""Stores in buckets and on web servers, and pushes of remote folders."""

import random
import signal
import subprocess
import sys

import ultar_dataloader as ultar
from support import write_tar
from ultar_dataloader.cli import main


def run(bucket, *words):
    options = [f"--storage-option={name}={value}" for name, value in bucket.options.items()]
    return main([*map(str, words), *options])


def write_shard(path, numbers):
    return write_tar(path, [(f"{n:05d}.bin", random.Random(n).randbytes(2000)) for n in numbers])


def committed(folder, numbers):
    write_shard(folder / "0.tar", numbers)
    ultar.index(folder, keys=True)
    assert main(["commit", str(folder), "-m", "a change"]) == 0
    return folder


def assert_rows(dataset, numbers):
    assert [x["bin"] for x in dataset] == [random.Random(n).randbytes(2000) for n in numbers]


def test_many_samples_cost_few_requests_each_way(s3, tmp_path):
    data, store = committed(tmp_path / "data", range(5000)), s3.url + "store"
    assert run(s3, "push", data, store) == 0
    assert len(s3.proxy.log) < 30
    s3.proxy.log.clear()
    assert run(s3, "pull", store, tmp_path / "out") == 0
    assert len(s3.proxy.log) < 15
    assert (tmp_path / "out/0.tar").read_bytes() == (data / "0.tar").read_bytes()

    committed(data, range(5001))
    assert run(s3, "push", data, store) == 0
    s3.proxy.log.clear()
    assert run(s3, "pull", store, tmp_path / "out") == 0
    assert sum(exchange.body_bytes for exchange in s3.proxy.log) < 500_000


def test_versions_are_read_from_a_bucket_before_and_after_gc(s3, tmp_path):
    for numbers in (range(200), range(0, 200, 4)):
        assert run(s3, "push", committed(tmp_path / "data", numbers), s3.url) == 0
    assert_rows(ultar.Dataset(s3.url, version=1, storage_options=s3.options), range(200))
    assert run(s3, "gc", s3.url, "--keep", 1) == 0
    assert sum(len(s3.get(name)) for name in s3.names()) < 130_000
    dataset = ultar.Dataset(s3.url, storage_options=s3.options)
    assert_rows(dataset, range(0, 200, 4))
    assert dataset.index_of("00008") == 2


def test_a_web_server_serves_a_store_but_takes_no_push(http, tmp_path, capsys):
    for count in (10, 20):
        data = committed(tmp_path / "data", range(count))
        assert run(http, "push", data, http.folder / "store") == 0
    assert_rows(ultar.Dataset(http.url + "store", version=1), range(10))
    for number in (1, 2):
        assert run(http, "pull", http.url + "store", tmp_path / "out", "--version", number) == 0
    assert (tmp_path / "out/0.tar").read_bytes() == (data / "0.tar").read_bytes()
    assert run(http, "push", data, http.url + "store") == 1
    assert "cannot be written" in capsys.readouterr().err


def test_a_remote_folder_is_pushed_by_its_etags(s3, tmp_path, capsys):
    shard, store = write_shard(tmp_path / "0.tar", range(30)), tmp_path / "store"
    s3.put("data/0.tar", shard.read_bytes())
    s3.put("data/t.csv", b"one")
    assert run(s3, "commit", s3.url + "data/", "-m", "first") == 0
    s3.put("data/t.csv", b"two")
    assert run(s3, "push", s3.url + "data/", store) == 1
    assert "t.csv" in capsys.readouterr().err
    s3.put("data/t.csv", b"one")
    assert run(s3, "push", s3.url + "data/", store) == 0
    assert_rows(ultar.Dataset(store), range(30))
    assert run(s3, "pull", store, tmp_path / "out") == 0
    assert (tmp_path / "out/0.tar").read_bytes() == shard.read_bytes()
    assert_rows(ultar.Dataset(tmp_path / "out", version=1), range(30))
    (tmp_path / "out/t.csv").write_bytes(b"three")
    assert run(s3, "commit", tmp_path / "out", "-m", "second") == 0
    assert run(s3, "push", tmp_path / "out", store) == 0
    assert_rows(ultar.Dataset(store, version=2), range(30))


def test_an_upload_clears_up_after_a_killed_one(s3, tmp_path, monkeypatch):
    code = """if True:
        import os, sys
        from ultar_dataloader.storage.location import locate_given
        from ultar_dataloader.storage.storage import Storage
        storage = Storage(storage_options=eval(sys.argv[2]))
        with locate_given(sys.argv[1], storage).replacing() as file:
            file.write(b"content")
            os.kill(os.getpid(), int(sys.argv[3]))
    """
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    command = [sys.executable, "-c", code, s3.url + "a", repr(s3.options)]
    assert subprocess.run([*command, "9"], check=False).returncode == -signal.SIGKILL
    assert list(temporary.glob("*/draft"))
    subprocess.run([*command, "0"], check=True)
    assert (s3.get("a"), list(temporary.iterdir())) == (b"content", [])
