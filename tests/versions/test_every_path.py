"""Deletions and corrections hold on every way to a row, or else there is an error."""

import json
import tarfile

import pytest

import ultar_dataloader as ultar
from support import REPOSITORY, numbered_members, write_numbered, write_tar
from versions_support import overlay, run

KEYS = [f"{n:06d}" for n in range(6)]
EXPECTED = {key: n for n, key in enumerate(KEYS) if n != 1} | {"000004": 44}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_numbered(tmp_path / "data/train", [3, 3])
    ultar.index("data", keys=True, meta_rule=".json:.n")
    run("delete", "data", "000001")
    overlay(tmp_path / "data", 'key,json\n000004,"{""n"": 44}"\n')
    return tmp_path / "data"


def values(samples):
    return {x["__key__"]: json.loads(x["json"])["n"] for x in samples}


def opened(path):
    return values(ultar.Dataset(path))


def after(*words, out="out"):
    run(*words)
    return opened(out)


def linked(data, name, target):
    link = data.parent / name
    link.parent.mkdir(exist_ok=True)
    link.symlink_to(target)
    return link.parent


def through_links(data):
    linked(data, "links/a.tar", "../data/train/0000.tar")
    linked(data, "between/b.tar", data / "train/0001.tar")
    return linked(data, "links/b.tar", "../between/b.tar")


def by_get(data):
    dataset = ultar.Dataset(data)
    return values(dataset.get(key) for key in KEYS if key in dataset)


def by_metadata(data):
    dataset = ultar.Dataset(data)
    return dict(zip(dataset.metadata("__key__"), dataset.metadata(".n"), strict=True))


def by_join(data):
    left = write_numbered(data.parent / "left", [6])
    return values(ultar.Dataset(left, fields="txt").join(data, fields="json"))


def by_derive(data):
    derived = ultar.Dataset(data).derive(lambda rows: [{"copy": x["json"]} for x in rows], "out")
    return values(x | {"json": x["copy"]} for x in derived)


def by_ls_and_cat(data):
    keys = [json.loads(line)["key"] for line in run("ls", data, "--json").splitlines()]
    return {key: json.loads(run("cat", data, key, "json"))["n"] for key in keys}


def by_extract(data):
    run("extract", data, out := data.parent / "out")
    return {x.stem: json.loads(x.read_text())["n"] for x in out.glob("*.json")}


def by_pull(data):
    run("push", data, "store")
    return after("pull", "store", "out")


def by_export(data):
    run("pack", data, "out", "--version", 2)
    run("export", "out", "--to", "dali")
    with tarfile.open("out/shard-000000.tar") as tar:
        members = [x for x in tar if x.name.endswith(".json")]
        return {x.name[:6]: json.load(tar.extractfile(x))["n"] for x in members}


WAYS = {
    "folder": opened,
    "subfolder": lambda data: opened(data / "train"),
    "parent": lambda data: opened(data.parent),
    "pattern": lambda data: opened(data / "train/000{0..1}.tar"),
    "links to shards": lambda data: opened(through_links(data)),
    "link to a subfolder": lambda data: opened(linked(data, "links/t", data / "train") / "t"),
    "link to the folder": lambda data: opened(linked(data, "links/d", data)),
    "get": by_get,
    "metadata": by_metadata,
    "join": by_join,
    "derive": by_derive,
    "ls and cat": by_ls_and_cat,
    "extract": by_extract,
    "pack": lambda data: {k[6:]: x for k, x in after("pack", data, "out").items()},
    "pack of a subfolder": lambda data: after("pack", data / "train", "out"),
    "pack of links": lambda data: after("pack", through_links(data), "out"),
    "pack of a version": lambda data: after("pack", data, "out", "--version", 2),
    "export of that": by_export,
    "store": lambda data: after("push", data, "out"),
    "pull": by_pull,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_way_to_the_rows_has_both(data, way):
    assert WAYS[way](data) == EXPECTED


def test_pack_of_one_shard_has_them(data):
    assert after("pack", data / "train/0000.tar", "out") == {"000000": 0, "000002": 2}


def test_a_folder_that_is_reached_twice_has_its_version(data):
    assert ultar.Dataset(linked(data, "links/d", data) / "d").version == 2


def scripted(shard):
    script = REPOSITORY / "examples/lua/read_shard.lua"
    return list(ultar.DataLoader.from_file(script, {"tar_path": shard}))


@pytest.mark.parametrize("shard", ["0000.tar", "0001.tar"])
@pytest.mark.parametrize("change", ["none", "touch", "rename", "link"])
def test_a_script_is_refused_a_shard_with_either(data, shard, change):
    path = data / "train" / shard
    if change == "touch":
        path.touch()
    elif change == "rename":
        path = path.rename(data / "other.tar")
    elif change == "link":
        path = linked(data, "links/a.tar", path) / "a.tar"
    ultar.index(path)
    with pytest.raises(ultar.VersionError, match=r"deleted or corrected.*--version 2"):
        scripted(path)


def test_a_script_cannot_hide_that_or_take_the_rows_from_the_index(data):
    script = """return {
      init_ctx = function() end,
      row_generator = function() pcall(require("ultar.utix").open, "data/train/0000.tar.utix") end,
    }"""
    with pytest.raises(ultar.VersionError, match="deleted or corrected"):
        list(ultar.DataLoader(script))


def test_a_script_reads_the_shards_that_are_right_as_they_stand(data):
    ultar.index(write_tar(data / "new.tar", numbered_members([7, 8])))
    assert len(scripted(data / "new.tar")) == 2
    run("commit", data)
    run("purge", data)
    assert [len(scripted(data / x)) for x in ("new.tar", "train/0000.tar")] == [2, 2]


def test_export_refuses(data):
    run("commit", plain := write_numbered(data.parent / "plain", [3]))
    run("delete", plain, "000001")
    assert "--version 1" in run("export", plain, "--to", "dali", "--version", 1, status=1)
    assert "would miss deletions" in run("export", data, "--to", "dali", status=1)
