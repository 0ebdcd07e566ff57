"""Stored JSON is written as releases have written it, and is checked before it is used."""

import json
import os

import pytest

import ultar_dataloader as ultar
from support import REPOSITORY, write_numbered
from ultar_dataloader.versions.edits import Edit
from ultar_dataloader.versions.record import Record, seal, unseal
from ultar_dataloader.versions.tags import Tag
from versions_support import log, run

TESTS = REPOSITORY / "tests"


def body_of(content):
    return content.partition(b"\n")[2]


@pytest.mark.parametrize(
    ("pattern", "again"),
    [
        ("*/golden*/**/versions/0*", lambda x: Record.decode(x, "").encode()),
        ("versions/golden*/**/*.edit", lambda x: unseal("edit", x, Edit, "").encode()),
        ("versions/golden*/**/tags/*", lambda x: seal("tag", unseal("tag", x, Tag, ""))),
    ],
    ids=["records", "edits", "tags"],
)
def test_golden_files_are_written_again_byte_for_byte(pattern, again):
    contents = [path.read_bytes() for path in TESTS.glob(pattern)]
    assert contents
    assert [body_of(again(x)) for x in contents] == list(map(body_of, contents))


@pytest.fixture
def data(tmp_path):
    run("delete", folder := write_numbered(tmp_path / "data", [4]), "000001")
    run("tag", folder, "first")
    return folder


def shard_with(**entry):
    return lambda body: {"files": {"0000.tar": body["files"]["0000.tar"] | entry}}


@pytest.mark.parametrize(
    ("pattern", "change", "cause"),
    [
        ("versions/0*", lambda _: {"edits_kept": -1}, "edits_kept"),
        ("versions/0*", lambda _: {"edits": ["../x.edit"]}, r"edits\[0\]"),
        ("versions/0*", shard_with(facts=[4, 2**64]), "64 bits"),
        ("versions/0*", shard_with(key_rule="other"), "key_rule"),
        ("versions/0*", shard_with(later=1), "later"),
        ("overlays/*.edit", lambda _: {"keys": [1]}, r"keys\[0\]"),
        ("overlays/*.edit", lambda _: {"places": {"0000.tar": [[1], [1]]}}, "places in '0000.tar'"),
        ("overlays/*.edit", lambda _: {"places": {"0000.tar": [[0], [4]]}}, "fit version 1"),
        ("tags/first", lambda _: {"number": True}, "number"),
    ],
)
def test_a_wrong_value_is_named_with_its_file_and_the_way_out(data, pattern, change, cause):
    (path,) = data.glob(f".ultar/{pattern}")
    kind = path.read_text().split()[0].removeprefix("ultar-")
    body = json.loads(body_of(path.read_bytes()))
    path.write_bytes(seal(kind, body | change(body)))
    with pytest.raises(ultar.VersionError, match=f"{path.name}.*{cause}.*restore it"):
        ultar.Dataset(data, version="first")


def test_names_and_messages_need_not_be_utf_8(data):
    odd = os.fsdecode(b"caf\xe9")
    (data / odd).touch()
    run("commit", data, "-m", odd)
    assert log(data)[-1]["message"] == odd
    assert b'"caf\\udce9":{"size":0' in (data / ".ultar/versions/00000002").read_bytes()
