"""Versions, deletion, purge, the store and the commands, on token pairs."""

import contextlib
import itertools
import json
import os
import shutil

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import REPOSITORY, write_tar
from takedown_support import holders, rows, write_foreign, write_own
from ultar_dataloader.shards import token_pair
from versions_support import diff, overlay, purge_finishes_within, run

GONE = ["site.org/1.html", "old/1"]


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Each of the two pairs has the secret in its second document."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_own(tmp_path / "data/a.bin")
    write_foreign(tmp_path / "data/sub/old.bin")
    run("commit", tmp_path / "data")
    return tmp_path / "data"


def without(samples, keys):
    return {key: sample for key, sample in samples.items() if key not in keys}


def test_deletions_and_overlays_hold_however_the_pairs_are_named(data, tmp_path):
    before = rows(data)
    run("delete", data, *GONE)
    overlay(data, "key,cls\nold/2,good\n")
    expected = without(before, GONE) | {"old/2": before["old/2"] | {"cls": b"good"}}
    (listing := tmp_path / "list.txt").write_text("data/a.idx\ndata/sub/old.bin\n")
    for paths in (data, listing, [data / "a", data / "sub/old.idx"]):
        assert rows(paths) == expected
    assert len(before) == 7 and rows(data, version=1) == before
    assert diff(data, 1, 2)["keys"]["removed"] == sorted(GONE)


def test_the_commands_show_the_documents(data, tmp_path):
    assert "is a token pair" in run("export", data, "--to", "dali", status=1)
    run("delete", data, *GONE)
    expected = rows(data)
    facts = json.loads(run("info", data, "--json"))
    assert (facts["rows"], facts["deleted"], facts["fields"]["mask"]["bytes"]) == (5, 2, 12)
    assert [json.loads(x)["key"] for x in run("ls", data, "--json").splitlines()] == list(expected)
    ultar.index(data, keys=True, checksums=True)
    assert run("cat", data, "old/0", "tok").encode() == np.arange(10, 15, dtype="<u2").tobytes()
    assert "ok: 2 good shards" in run("verify", data, "--version", 2)
    run("extract", data, tmp_path / "files")
    assert (tmp_path / "files/old/2.tok").read_bytes() == expected["old/2"]["tok"]
    run("pack", data, tmp_path / "tars", "--version", 2)
    assert rows(tmp_path / "tars") == expected
    assert "with --version" in run("pack", data, tmp_path / "raw", status=1)


def test_a_purge_rewrites_all_three_files_and_keeps_all_else(data, tmp_path):
    ultar.index(data, checksums=True)
    run("delete", data, *GONE)
    expected = rows(data)
    assert "no committed shards" not in run("purge", data)
    assert holders(tmp_path) == []
    assert [rows(data, version=n) for n in (None, 1, 2, 3)] == [expected] * 4
    assert json.loads(run("verify", data, "--json", "--version", 1))["shards_with_checksums"] == 2
    idx = token_pair.read_idx((data / "sub/old.idx").read_bytes())
    assert idx.sequence_lengths.tolist() == [2, 3, 1, 2, 3]
    assert (idx.document_starts.tolist(), idx.modes.tolist()) == ([0, 2, 5], [0, 1, 4, 5, 6])
    assert token_pair.read_head((data / "a.keys").read_bytes()).note == "from the first file"
    run("commit", data)
    assert diff(data, 3, 4)["files"] == {"added": [], "removed": [], "changed": []}

    run("delete", data, "old/0", "old/2")
    run("purge", data)
    assert rows(data, version=1) == without(expected, ["old/0", "old/2"])


@pytest.mark.parametrize("key", ["old/1", "site.org/2.html"], ids=["foreign", "empty"])
def test_a_killed_purge_gives_no_wrong_row_and_is_finished(data, tmp_path, monkeypatch, key):
    run("delete", data, key)
    expected = rows(data)
    for count in itertools.count():
        copy = shutil.copytree(data, tmp_path / f"copy{count}")
        if purge_finishes_within(count, copy, monkeypatch):
            break
        with contextlib.suppress(ultar.DamagedShardError):
            assert rows(copy) == expected
        run("purge", copy)
        assert rows(copy) == rows(copy, version=1) == expected
    assert count > 10


def test_a_store_carries_pairs_with_their_deletions_and_purges(data, tmp_path):
    store, copy = tmp_path / "store", tmp_path / "copy"
    run("delete", data, *GONE)
    ultar.index(data, keys=True)
    run("push", data, store)
    run("pull", store, copy)
    expected = rows(data)
    assert rows(copy) == expected and json.loads(run("info", store, "--json"))["rows"] == 5
    with pytest.raises(ultar.StoreError, match=r"has token pairs.*pull"):
        ultar.Dataset(store)
    run("purge", data)
    run("push", data, store)
    run("gc", store, "--keep", 5)
    run("pull", store, copy)
    assert rows(copy) == expected and holders(tmp_path) == []
    assert "ok: 2 good shards" in run("verify", store, "--version", 1)
    for name in ("a.bin", "a.idx", "a.keys", "sub/old.keys"):
        assert (copy / name).read_bytes() == (data / name).read_bytes()


def test_a_store_frees_a_version_whose_older_pair_has_a_purged_document(data, tmp_path):
    run("push", data, store := tmp_path / "store")
    write_own(data / "a.bin", keys="elsewhere/{}")
    with (data / "sub/old.bin").open("r+b") as file:
        file.write(b"new")
    run("commit", data)
    run("push", data, store)
    assert diff(store, 1, 2)["keys"]["added"] == [f"elsewhere/{i}" for i in range(4)]
    run("delete", data, "old/1", "elsewhere/1")
    run("purge", data)
    run("push", data, store)
    run("gc", store, "--keep", 5)
    assert "were purged" in run("pull", store, tmp_path / "copy", "--version", 1, status=1)
    assert holders(tmp_path) == []


def test_new_keys_for_the_same_tokens_are_a_change(data):
    before = (data / "a.bin").stat()
    write_own(data / "a.bin", keys="elsewhere/{}")
    os.utime(data / "a.bin", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ultar.VersionError, match=r"a\.keys' has changed"):
        ultar.Dataset(data, version=1)
    run("commit", data)
    assert next(iter(rows(data, version=2))) == "elsewhere/0"


def test_a_pair_without_keys_cannot_lose_its_deletions_by_a_new_name(data):
    run("delete", data, "old/1")
    for suffix in ("bin", "idx"):
        (data / f"sub/old.{suffix}").rename(data / f"sub/new.{suffix}")
    with pytest.raises(ultar.VersionError, match="under a new name"):
        ultar.Dataset(data)
    assert "under a new name" in run("commit", data, status=1)


def test_a_committed_pair_does_not_turn_into_plain_files(data):
    tar = write_tar(data / "b.tar", [("x.txt", b"x")])
    assert "move those to another folder" in run("commit", data, status=1)
    tar.unlink()
    (data / "a.idx").unlink()
    assert "has no .idx" in run("commit", data, status=1)


def test_other_files_of_these_names_stay_plain(tmp_path):
    for name in ("model.bin", "faiss.bin", "faiss.idx"):
        (tmp_path / name).write_bytes(b"something else")
    run("commit", tmp_path)
    write_own(tmp_path / "a.bin")
    write_tar(tmp_path / "b.tar", [("x.txt", b"x")])
    run("commit", tmp_path)
    with pytest.raises(ultar.VersionError, match="no shards, only other files"):
        ultar.Dataset(tmp_path, version=1)
    assert list(rows(tmp_path, version=2)) == ["x"]


def test_derived_fields_follow_any_key_and_a_purge(data, tmp_path):
    def derived():
        copied = ultar.Dataset(data).derive(
            lambda batch: [{"copy": x["tok"]} for x in batch], tmp_path / "side", tag="1"
        )
        return {x["__key__"]: x["copy"] for x in copied}

    assert derived() == {key: x["tok"] for key, x in rows(data).items()}
    run("delete", data, *GONE)
    run("purge", data)
    assert holders(tmp_path) == [] and len(derived()) == 5


def test_a_script_reads_a_pair_unless_it_has_deletions(data):
    def scripted(path):
        script = REPOSITORY / "examples/lua/read_shard.lua"
        return list(ultar.DataLoader.from_file(script, {"tar_path": path}))

    run("delete", data, "old/1")
    assert len(scripted(data / "a.bin")) == 4
    with pytest.raises(ultar.VersionError, match="deleted or corrected"):
        scripted(data / "sub/old.bin")


def test_a_table_joins_the_documents_that_are_left(data, tmp_path):
    run("delete", data, "old/1")
    (table := tmp_path / "scores.csv").write_text(
        "key,score\nold/1,1\nold/2,2\nsite.org/3.html,3\n"
    )
    joined = {x["__key__"]: x["score"] for x in ultar.Dataset(data).join(table)}
    assert joined == {"site.org/3.html": b"3", "old/2": b"2"}
