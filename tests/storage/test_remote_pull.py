"""Pulls into a bucket, which only ever add objects."""

import pytest
from remote_support import Status

import ultar_dataloader as ultar
from support import numbered_members, numbers_of, write_numbered, write_tar
from ultar_dataloader.cli import main
from ultar_dataloader.store import pull


def run(bucket, *words):
    options = [f"--storage-option={name}={value}" for name, value in bucket.options.items()]
    return main([*map(str, words), *options])


def dataset(s3, path="out", **arguments):
    return ultar.Dataset(s3.url + path, storage_options=s3.options, **arguments)


def objects(s3):
    return {name: s3.get(name) for name in s3.names()}


@pytest.fixture
def store(s3, tmp_path):
    """Version 1 has six rows in a subfolder and a tag, and version 2 lacks row 1."""
    data = write_numbered(tmp_path / "data/train", [3, 3]).parent
    (data / "notes.txt").write_bytes(b"notes")
    ultar.index(data, keys=True, meta_rule=".json:.n")
    for command, *words in (["commit"], ["tag", "first"], ["delete", "000001"]):
        assert run(s3, command, data, *words) == 0
    assert run(s3, "push", data, s3.url + "store") == 0
    return s3.url + "store"


@pytest.mark.parametrize("staged_bytes", [1, 1 << 30])
def test_a_bucket_gets_files_indexes_and_history(s3, store, tmp_path, monkeypatch, staged_bytes):
    monkeypatch.setattr(pull, "_STAGED_BYTES", staged_bytes)
    assert run(s3, "pull", store, s3.url + "out") == 0
    for name in ("notes.txt", "train/0000.tar", "train/0001.tar"):
        assert s3.get(f"out/{name}") == (tmp_path / "data" / name).read_bytes()
    pulled = dataset(s3, build_index=False)
    assert (pulled.version, pulled.index_of("000002")) == (2, 1)
    assert pulled.metadata(".n").tolist() == numbers_of(dataset(s3, "out/train")) == [0, 2, 3, 4, 5]
    assert len(dataset(s3, version="first")) == 6
    assert run(s3, "delete", s3.url + "out", "000002") == 0
    assert run(s3, "push", s3.url + "out", store) == 0
    assert numbers_of(dataset(s3, "store")) == [0, 3, 4, 5]


def test_a_pull_that_fails_halfway_shows_no_deleted_row_and_resumes(s3, store, capsys):
    s3.proxy.rule = lambda x: Status(403) if x.path.endswith("out/train/0001.tar") else None
    assert run(s3, "pull", store, s3.url + "out") == 1
    assert "0001.tar" in capsys.readouterr().err
    s3.proxy.rule = lambda x: None
    assert numbers_of(dataset(s3)) == numbers_of(dataset(s3, "out/train")) == [0, 2]
    assert run(s3, "pull", store, s3.url + "out") == 0
    assert "wrote 1 file" in capsys.readouterr().out
    assert numbers_of(dataset(s3)) == [0, 2, 3, 4, 5]


@pytest.mark.parametrize("change", ["replace", "remove"])
def test_a_later_version_may_add_but_not_replace_or_remove(s3, store, tmp_path, capsys, change):
    def publish_and_pull():
        assert (
            run(s3, "commit", tmp_path / "data") == run(s3, "push", tmp_path / "data", store) == 0
        )
        before = objects(s3)
        return run(s3, "pull", store, s3.url + "out", "--force"), objects(s3) == before

    assert run(s3, "pull", store, s3.url + "out") == 0
    write_tar(tmp_path / "data/train/0002.tar", numbered_members([6]))
    assert publish_and_pull() == (0, False)
    assert numbers_of(dataset(s3)) == [0, 2, 3, 4, 5, 6]
    (tmp_path / "data/notes.txt").write_bytes(b"other")
    if change == "remove":
        (tmp_path / "data/notes.txt").unlink()
    assert publish_and_pull() == (1, True)
    assert "'notes.txt', and in a bucket a pull replaces" in capsys.readouterr().err


def test_a_store_and_a_web_server_take_no_pull(s3, http, store, capsys):
    assert run(s3, "pull", store, store) == 1
    assert "it is a store" in capsys.readouterr().err
    assert run(s3, "pull", store, http.url + "out") == 1
    assert "cannot be written" in capsys.readouterr().err
