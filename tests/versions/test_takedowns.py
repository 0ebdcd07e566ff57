"""`delete --missing-ok`, and `purge`."""

import itertools
import json
import os
import shutil
import tarfile

import pytest

import ultar_dataloader as ultar
from storage.remote_support import FileServer
from support import REPOSITORY, write_tar
from ultar_dataloader.storage.location import LocalLocation
from versions_support import Killed, log, numbers, overlay, purge_finishes_within, run

SECRET = b"the address of one person"


def members(rows, note="plain"):
    for n in rows:
        value = SECRET.decode() if n == 4 else f"{note} {n}"
        yield f"{n:06d}.txt", value.encode() + os.urandom(3000)
        yield f"{n:06d}.json", json.dumps({"who": value}).encode()


@pytest.fixture
def data(tmp_path, monkeypatch):
    """The secret is in a payload, in metadata, and in a table's and a tar's overlay."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data = tmp_path / "data"
    write_tar(data / "a.tar", members(range(3)))
    write_tar(data / "sub/b.tar", members(range(3, 30)))
    ultar.index(data, keys=True, meta_rule=".json:.who", checksums=True)
    run("commit", data)
    overlay(data, f"key,cls\n000002,two\n000004,{SECRET.decode()}\n000005,five\n")
    fixes = write_tar(tmp_path / "fixes.tar", [("000004.cap", SECRET), ("000006.cap", b"six")])
    run("commit", data, "--overlay", fixes)
    fixes.unlink()
    run("delete", data, "000004")
    return data


def holders(top):
    return [x for x in top.rglob("*") if x.is_file() and SECRET in x.read_bytes()]


def rows(path, **options):
    return [x | {"__url__": None} for x in ultar.Dataset(path, **options)]


def all_versions(path):
    return [[x for x in rows(path, version=n) if x["__key__"] != "000004"] for n in range(1, 5)]


def test_missing_ok_deletes_the_known_keys_and_counts_the_others(data):
    said = run("delete", data, "--missing-ok", "000001", "000004", "x", "y")
    assert "deleted 1 sample; 3 keys not here" in said
    assert log(data)[-1]["message"] == "delete 1 sample" and 1 not in numbers(ultar.Dataset(data))
    assert "deleted 0 samples; 1 key" in run("delete", data, "--missing-ok", "x")
    assert len(log(data)) == 5


def test_the_bytes_are_gone_and_all_versions_go_on_without_them(data, tmp_path):
    before = all_versions(data)
    assert len(holders(tmp_path)) >= 6
    run("purge", data)
    assert holders(tmp_path) == []
    assert [rows(data, version=n) for n in range(1, 6)] == [*before, before[-1]]
    dataset = ultar.Dataset(data)
    assert (dataset.version, dataset.index_of("000005")) == (5, 4)
    assert dataset.metadata(".who")[4] == "plain 5"
    assert json.loads(run("verify", data, "--json", "--version", 2))["shards_with_checksums"] == 2
    with tarfile.open(data / "sub/b.tar") as tar:
        assert tar.getnames() == [name for name, _ in members([3, *range(5, 30)])]
    assert "no deleted sample is left" in run("purge", data) and len(log(data)) == 5
    run("revert", data, 2)
    assert rows(data) == before[1]


@pytest.mark.parametrize("spelled", ["{}", "{}.txt", "./{}", "pictures/{}.jpg"])
def test_the_copies_of_tables_with_the_sample_go_and_others_stay(data, tmp_path, spelled):
    table, other = tmp_path / "captions.csv", tmp_path / "other.csv"
    table.write_text(f"key,note\n{spelled.format('000004')},{SECRET.decode()}\n000005,five\n")
    other.write_text("key,note\n000006,six\n")
    key = (lambda x: x[-10:].removesuffix(".jpg")) if "pictures" in spelled else None
    ultar.Dataset(data, version=1).join(table, key=key)
    running = ultar.Dataset(data / "sub").join(other)
    table.write_text("key,note\n000005,five\n")
    kept = set(tmp_path.glob("cache/ultar/tables/*.cells"))
    run("purge", data)
    assert holders(tmp_path) == [] and len(running) == 1
    assert [x.read_bytes() for x in kept if x.exists()] == [b"six"]
    assert [x["note"] for x in ultar.Dataset(data).join(table)] == [b"five"]


def test_what_a_refused_commit_and_a_killed_pull_have_left_goes(data, tmp_path):
    run("revert", data, 3)
    first = write_tar(tmp_path / "first.tar", [("000004.cap", SECRET + b"!")])
    second = write_tar(tmp_path / "second.tar", [("unknown.cap", b"")])
    run("commit", data, "--overlay", first, "--overlay", second, status=1)
    first.unlink()
    overlay(data, f"key,cls\n000004,{SECRET.decode()}\nunknown,1\n", status=1)
    (data / ".ultar/pulling").mkdir()
    (data / ".ultar/pulling/part").write_bytes(SECRET)
    run("delete", data, "000004")
    run("purge", data)
    assert holders(tmp_path) == []


def test_what_was_cached_by_way_of_a_server_goes(data, tmp_path):
    run("revert", data, 3)
    with FileServer(data) as server:
        url = f"{server.url}/sub/b.tar"
        assert ultar.Dataset(url, cache_dir=tmp_path / "members")[1]["cap"] == SECRET
        ultar.index(url, out_dir=tmp_path / "cache/ultar/indexes-0", meta_rule=".json:.who")
    assert {"members", "overlays", "indexes-0"} <= {y for x in holders(tmp_path) for y in x.parts}
    run("delete", data, "000004")
    run("purge", data)
    assert holders(tmp_path) == []


def test_a_second_purge_takes_more_from_the_same_shard_and_from_a_whole_one(data):
    before = all_versions(data)
    run("purge", data)
    gone = ["000000", "000001", "000002", "000003", "000006"]
    run("delete", data, *gone)
    run("purge", data)
    assert all_versions(data) == [[x for x in each if x["__key__"] not in gone] for each in before]
    with tarfile.open(data / "a.tar") as tar:
        assert not tar.getnames()


def test_a_dry_run_changes_nothing_and_names_what_is_out_of_reach(data, tmp_path):
    os.link(data / "sub/b.tar", tmp_path / "twin")
    (data / "notes.csv").write_text("")
    before = {x: x.read_bytes() for x in data.rglob("*") if x.is_file()}
    said = run("purge", data, "--dry-run")
    for words in ("would erase 1 sample: '000004'", "'sub/b.tar'", "2 overlays", "hard links"):
        assert words in said
    assert "notes.csv" in said
    assert {x: x.read_bytes() for x in data.rglob("*") if x.is_file()} == before


@pytest.mark.full
def test_a_purge_that_is_killed_at_any_change_loses_nothing_and_is_finished(
    data, tmp_path, monkeypatch
):
    run("delete", data, "000001")
    expected, older = rows(data), [x for x in all_versions(data)[2] if x["__key__"] != "000001"]
    for count in itertools.count():
        copy = shutil.copytree(data, tmp_path / f"copy{count}")
        if purge_finishes_within(count, copy, monkeypatch):
            break
        assert rows(copy) == expected
        run("purge", copy)
        assert (holders(copy), rows(copy), rows(copy, version=3)) == ([], expected, older)
        assert ultar.Dataset(copy).metadata(".who")[0] == "plain 0"
        run("commit", copy)
    assert count > 15


def test_no_commit_comes_between_a_killed_purge_and_its_end(data, monkeypatch):
    def die(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(LocalLocation, "create", die)
        run("purge", data)
    assert "run `ultar-dataloader purge` again" in run("commit", data, status=1)


def test_a_running_reader_gets_right_bytes_or_an_error(data):
    busy, idle, expected = ultar.Dataset(data), ultar.Dataset(data), rows(data)
    busy[10]
    run("purge", data)
    assert busy[11] | {"__url__": None} == expected[11]
    with pytest.raises(ultar.UltarError, match=r"b\.tar"):
        idle[11]


def test_a_shard_whose_other_rows_would_change_is_left_alone(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("a.txt", SECRET)])
    with tarfile.open(shard, "a") as tar:
        link = tarfile.TarInfo("b.txt")
        link.type, link.linkname = tarfile.LNKTYPE, "a.txt"
        tar.addfile(link)
    run("delete", tmp_path, "a")
    assert "hard links" in run("purge", tmp_path, status=1)
    assert [x["txt"] for x in ultar.Dataset(tmp_path)] == [SECRET]
    run("commit", tmp_path)


def test_a_store_is_erased_by_its_gc_and_a_copy_by_its_next_pull(data, tmp_path):
    store, before = tmp_path / "store", all_versions(data)
    run("push", data, store)
    run("pull", store, tmp_path / "copy")
    assert all_versions(store) == before and holders(store)
    run("purge", data)
    run("push", data, store)
    assert [rows(store, version=n) for n in range(1, 5)] == before
    run("gc", store, "--keep", 9)
    run("pull", store, tmp_path / "copy")
    assert holders(tmp_path) == []
    assert all_versions(store) == all_versions(tmp_path / "copy") == before
    run("pull", store, tmp_path / "old", "--version", 2)
    assert rows(tmp_path / "old", version=2) == before[1]
    assert "nothing to push" in run("push", data, store)


def test_a_version_with_an_older_shard_of_the_sample_is_freed_and_says_why(data, tmp_path):
    store = tmp_path / "store"
    run("tag", data, "old")
    run("push", data, store)
    write_tar(data / "sub/b.tar", members(range(3, 30), "better"))
    run("commit", data)
    run("purge", data)
    run("push", data, store)
    run("gc", store, "--keep", 9)
    assert holders(tmp_path) == [] and len(ultar.Dataset(store)) == 29
    with pytest.raises(ultar.StoreError, match="samples that were purged"):
        ultar.Dataset(store, version="old")


def test_the_golden_purge_tag_and_carried_state_are_read(tmp_path):
    golden = REPOSITORY / "tests/versions/golden-purge"
    data = shutil.copytree(golden / "data", tmp_path / "data")
    (data / "ultar").rename(data / ".ultar")
    first = ultar.Dataset(data, version="first")
    assert numbers(first) == [0, 1, 2, 3, 5] and first[2]["cls"] == b"two"
    stream = ultar.Dataset(data).stream(shuffle=True)
    saved = json.loads((golden / "state.json").read_text())
    stream.load_state_dict(saved["state"])
    assert numbers(stream) == saved["rest"]
