"""No commit leaves an export through which another tool would read what the version has not."""

import os
import subprocess
from pathlib import Path

import pytest

import ultar_dataloader as ultar
from support import numbered_members, write_numbered, write_tar
from ultar_dataloader.cli import main
from versions_support import log, overlay, run

OF_THE_FIRST = {
    "dali": {"0000.idx"},
    "wids": {"shardindex.json"},
    "energon": {"0000.tar.idx", ".info.json", "index.sqlite", "index.uuid"},
}
ALL = set().union(*OF_THE_FIRST.values())


@pytest.fixture
def data(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return write_numbered(tmp_path / "work/sets/data", [3, 3])


def export(folder, *tools):
    for tool in tools or OF_THE_FIRST:
        run("export", folder, "--to", tool, *["--sqlite"] * (tool == "energon"))


def removed_by(action):
    before = set(Path().rglob("*"))
    action()
    return {x.name for x in before - set(Path().rglob("*"))}


@pytest.mark.parametrize("tool", OF_THE_FIRST)
def test_a_deletion_removes_the_exports_of_its_shard_and_says_so(data, tool, capsys):
    export(data, tool)
    assert removed_by(lambda: main(["delete", str(data), "000001"])) == OF_THE_FIRST[tool]
    assert "removed exports" in capsys.readouterr().err


def test_an_overlay_does_too_and_the_version_lacks_them(data):
    export(data)
    run("commit", data)
    assert removed_by(lambda: overlay(data, "key,txt\n000001,fixed\n")) == ALL
    run("verify", data, "--version", 2)
    run("push", data, "store")
    run("pull", "store", "copy")
    assert ALL.isdisjoint(x.name for x in Path("copy").rglob("*"))


@pytest.mark.parametrize("place", ["above", "below", "links"])
def test_exports_in_other_folders_go_too(data, place):
    subprocess.run(["cp", "-rs", data, "links"], check=True)
    export({"above": "sets", "below": data, "links": "links"}[place])
    assert removed_by(lambda: run("delete", "sets" if place == "below" else data, "000001")) == ALL


def test_what_lists_only_other_shards_or_is_no_export_stays(data):
    export(data / "0001.tar")
    (data / "0000.idx").write_text("0\t0\n1\t512\n")
    Path("sets/shardindex.json").write_text("[]")
    assert removed_by(lambda: run("delete", data, "000001")) == set()


def test_a_refused_deletion_removes_nothing(data):
    export(data)
    assert removed_by(lambda: run("delete", data, "000001", "unknown", status=1)) == set()


@pytest.mark.parametrize("is_committed", [True, False])
def test_the_commit_of_a_rewritten_shard_removes_what_was_exported_before(data, is_committed):
    run("commit", data)
    export(data)
    if is_committed:
        run("commit", data)
    for file in [*data.glob("*.idx"), *data.rglob("*.json")] * (not is_committed):
        os.utime(file, (1, 1))
    write_tar(data / "0000.tar", numbered_members([0, 2]))
    ultar.index(data)
    export(data, "dali")
    assert removed_by(lambda: run("commit", data)) == ALL - OF_THE_FIRST["dali"]


def test_a_purge_removes_an_export_that_an_earlier_release_has_left(data):
    export(data, "dali")
    content = (data / "0000.idx").read_bytes()
    run("delete", data, "000001")
    (data / "0000.idx").write_bytes(content)
    run("purge", data)
    assert [x.name for x in data.glob("*.idx")] == ["0001.idx"]


def test_an_export_that_cannot_be_removed_stops_the_deletion(data, monkeypatch):
    def refuse(path, unlink=os.unlink, **options):
        if os.fsdecode(path).endswith(".idx"):
            raise PermissionError(13, "Permission denied")
        unlink(path, **options)

    export(data, "dali")
    run("commit", data)
    monkeypatch.setattr(os, "unlink", refuse)
    assert "0000.idx" in run("delete", data, "000001", status=1)
    assert len(log(data)) == 1


def test_a_deletion_during_an_export_fails_the_export(data, monkeypatch):
    from ultar_dataloader.export import dali

    def overtaken(*arguments, export=dali.export):
        export(*arguments)
        run("delete", data, "000001")

    monkeypatch.setattr(dali, "export", overtaken)
    assert "would miss deletions" in run("export", data, "--to", "dali", status=1)
    assert not (data / "0000.idx").exists()
