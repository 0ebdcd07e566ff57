"""Versions by name, and `info` and `verify` on a store."""

import json

import pytest

import ultar_dataloader as ultar
from support import numbered_members, write_numbered, write_tar
from versions_support import diff, log, numbers, run


@pytest.fixture
def data(tmp_path):
    data = write_numbered(tmp_path / "data", [3, 3], padding=20_000)
    (data / "README").write_text("not a shard")
    run("delete", data, "000000")
    run("tag", data, "paper")
    run("delete", data, "000001")
    write_tar(data / "more.tar", numbered_members([9]))
    run("commit", data)
    return data


def test_a_tag_serves_wherever_a_version_is_taken(data, tmp_path):
    dataset = ultar.Dataset(data, version="paper")
    assert (dataset.version, numbers(dataset)) == (1, [1, 2, 3, 4, 5])
    assert [x["tags"] for x in log(data)] == [["paper"], [], []]
    assert run("log", data).splitlines()[-1].endswith("\ttag: paper")
    assert diff(data, "paper", 2)["keys"]["removed"] == ["000001"]
    for command in ("info", "verify", "ls"):
        assert run(command, data, "--version", "paper") == run(command, data, "--version", 1)
    run("pack", data, tmp_path / "out", "--version", "paper")
    assert len(ultar.Dataset(tmp_path / "out")) == 5
    run("revert", data, "paper")
    assert 1 in numbers(ultar.Dataset(data))


def test_a_tag_moves_only_by_being_removed(data):
    assert "is version 1 already" in run("tag", data, "paper", status=1)
    run("tag", data, "paper", "--version", 1)
    run("tag", data, "paper", "--remove")
    run("tag", data, "paper")
    assert ultar.Dataset(data, version="paper").version == 3
    with pytest.raises(ultar.VersionError, match="no tag 'papre'; the tags are 'paper'"):
        ultar.Dataset(data, version="papre")


@pytest.mark.parametrize("name", ["12", "../up", "a/b", ".hidden", "", "a\n", "x" * 101, "é"])
def test_a_name_is_no_number_and_no_path(data, name):
    assert "cannot be a tag" in run("tag", data, name, status=1)


def test_push_and_pull_carry_tags_and_gc_keeps_their_versions(data, tmp_path):
    store, copy = tmp_path / "store", tmp_path / "copy"
    run("push", data, store)
    run("tag", data, "later")
    run("push", data, store)
    assert "freed version 2 " in run("gc", store, "--keep", 1)
    assert numbers(ultar.Dataset(store, version="paper")) == [1, 2, 3, 4, 5]
    run("pull", store, copy, "--version", "paper")
    assert [x["tags"] for x in log(copy)] == [["paper"], [], ["later"]]


def test_info_and_verify_work_on_a_store(data, tmp_path):
    run("push", data, store := tmp_path / "store")
    for version in ([], ["--version", "paper"]):
        theirs, ours = (json.loads(run("info", x, "--json", *version)) for x in (store, data))
        assert {**theirs, "key_index": None} == {**ours, "key_index": None}
        assert run("verify", store, *version).splitlines()[-1].startswith("ok")


@pytest.mark.parametrize("damaged", [b"not a shard", b"row 9"])
def test_verify_finds_a_damaged_chunk_of_any_file(data, tmp_path, damaged):
    run("push", data, store := tmp_path / "store")
    (pack,) = [x for x in store.glob("packs/*") if damaged in x.read_bytes()]
    pack.write_bytes(pack.read_bytes().replace(damaged, damaged.upper()))
    assert f"{pack.name}': the chunk at offset" in run("verify", store, status=1)


def test_a_tag_that_means_another_version_there_fails_the_push_and_the_pull(tmp_path):
    data, store = write_numbered(tmp_path / "twice", [2]), tmp_path / "its-store"
    run("commit", data)
    run("tag", data, "paper")
    run("push", data, store)
    run("tag", data, "paper", "--remove")
    run("delete", data, "000001")
    run("tag", data, "paper")
    assert "stays version 1" in run("push", data, store, status=1)
    assert "stays version 2" in run("pull", store, data, status=1)
    assert len(ultar.Dataset(store)) == 1
