"""Rows that a tool would read otherwise than Ultar are refused, and nothing is written."""

import errno
import tarfile

import pytest
from export_support import (
    END,
    GNU,
    entry,
    export,
    exported,
    files,
    hard_link,
    refusal,
    write_shards,
)

from support import index_reports

GOOD = files("good.txt")


def with_access_time(blocks):
    header = bytearray(blocks[:512])
    header[345:357] = b"14712345670\0"
    header[148:156] = b"%06o\0 " % (sum(header[:148]) + 256 + sum(header[156:]))
    return bytes(header) + blocks[512:]


GROUPING = {
    "apart": (files("a.x", "b.x", "c.x", "b.y"), "row 1 ('b')", "tar --sort=name"),
    "link": (files("a.x", "b.x") + hard_link("c.x", "a.x"), "row 2 ('c')", "--hard-dereference"),
    "field twice": (files("a.x", "b.x", "b.X"), "row 2 ('b')", "would merge"),
    "litter first": (files("d/._a.x", "d/a.x"), "row 0 ('d/a')", "'d/._a.x'"),
    "litter inside": (files("a.x", "b.x", "d/._b.y", "b.y"), "row 1 ('b')", "'d/._b.y'"),
    "litter between": (files("a.x", "__MACOSX/b.x", "b.x"), "row 1 ('b')", "'__MACOSX/b.x'"),
    "litter last": (files("a.x", "b.x", "d/.DS_Store"), "row 1 ('b')", "'d/.DS_Store'"),
    "reserved": (files("a.x", "a.__url__"), "row 0 ('a')", "'a.__url__'"),
    "sparse": (
        entry("s.y", type=tarfile.GNUTYPE_SPARSE, format=GNU) + files("a.x"),
        "row 0 ('a')",
        "'s.y'",
    ),
    "joined": (files("a.x") + END + files("b.x"), "row 1 ('b')", "--ignore-zeros"),
    "joined to nothing": (END + files("b.x"), "row 0 ('b')", "--ignore-zeros"),
}
CASES = {
    **{(tool, name): case for tool in ("energon", "wids") for name, case in GROUPING.items()},
    ("energon", "own field"): (files("a.x", "b.__shard__"), "row 1 ('b')", "sets itself"),
    ("energon", "line break"): (files("a.x", "b\n.c/d.x"), r"row 1 ('b\n.c/d')", "would skip"),
    ("energon", "global header"): (
        files("a.x") + tarfile.TarInfo.create_pax_global_header({"comment": "c"}) + files("b.x"),
        "row 1 ('b')",
        "global pax header",
    ),
    ("energon", "incremental"): (
        with_access_time(files("a.x", format=GNU)),
        "row 0 ('a')",
        "--incremental",
    ),
    ("energon --sqlite", "key twice"): (files("a.x", "good.x"), "row 1 ('good')", "of '0.tar'"),
    ("energon --sqlite", "key"): (files("a.x", "\udce9.x"), r"row 1 ('\udce9')", "not UTF-8"),
    ("energon --sqlite", "field"): (files("a.x", "b.\udce9"), "row 1 ('b')", "not UTF-8"),
    ("dali", "space"): (files("a.x", "b c.x"), "row 1 ('b c')", "white space"),
    ("dali", "tab"): (files("a.x", "b.x\ty"), "row 1 ('b')", r"'b.x\ty'"),
    ("dali", "escape"): (files("\x1b[2J\n.x"), r"row 0 ('\x1b[2J\n')", "white space"),
    ("dali", "no field"): (files("a.x", "b."), "row 1 ('b')", "nothing after its dot"),
    ("dali", "semicolon"): (files("a.x;y"), "row 0 ('a')", "semicolon"),
    ("wids", "long"): (files("a.x", "b" * 99 + ".x"), "row 1 ('bbb", "over 100 bytes"),
    ("wids", "pax name"): (files("a.x", "é.x"), "row 1 ('é')", "--format=gnu"),
    ("wids", "not UTF-8"): (files("a.x", "\udce9.x", format=GNU), "row 1", "not UTF-8"),
    ("wids", "line break"): (files("a.x", "b\n.x"), "row 1", "line break"),
    ("wids", "name twice"): (files("a.x", "b.x", "a.x"), "row 2 ('a')", "twice"),
    ("wids", "skipped twice"): (files("NOTE", "NOTE", "a.x"), "row 0 ('a')", "repeats"),
    ("wids", "dotted folder"): (files("./README", "./a.x"), "row 0 ('./a')", "'./README'"),
}


@pytest.mark.parametrize("chunk_rows", [1, 1000])
@pytest.mark.parametrize(("command", "name"), CASES)
def test_a_refusal_names_the_shard_the_row_and_the_reason(
    command, name, chunk_rows, tmp_path, monkeypatch
):
    monkeypatch.setattr("ultar_dataloader._core.lister._CHUNK_ROWS", chunk_rows)
    entries, row, reason = CASES[command, name]
    message = refusal(write_shards(tmp_path, {"0.tar": GOOD, "1.tar": entries}), *command.split())
    last_line = message.splitlines()[-1]
    assert f"{tmp_path}/1.tar: {row}" in last_line
    assert reason in last_line
    assert last_line.isprintable()


def test_a_refusal_leaves_an_earlier_export_whole(tmp_path):
    export(write_shards(tmp_path, {"0.tar": GOOD}), "energon", "--sqlite")
    write_shards(tmp_path, {"1.tar": GOOD})
    assert "without --sqlite" in refusal(tmp_path, "energon", "--sqlite", "--split", "1,1")


def test_members_that_lie_apart_can_be_exported_as_runs(tmp_path):
    write_shards(tmp_path, {"0.tar": files("a.x", "b.x", "a.y")})
    index_reports(tmp_path, "--group", "adjacent")
    assert "3 rows" in export(tmp_path, "energon").out


@pytest.mark.parametrize("tool", ["energon", "wids"])
def test_a_salvaged_shard_that_ends_inside_a_member_is_refused(tool, tmp_path):
    (tmp_path / "0.tar").write_bytes((files("a.x", "b.x") + entry("c.x", bytes(9000)))[:4000])
    index_reports(tmp_path, "--salvage")
    assert "row 1 ('b')" in refusal(tmp_path, tool)


def test_wids_refuses_a_size_that_needs_more_than_octal_digits(tmp_path):
    with (tmp_path / "0.tar").open("wb") as shard:
        shard.write(files("a.x") + entry("b.x", size=8**11, format=GNU))
        shard.truncate(shard.tell() + 8**11 + len(END))
    assert "row 1 ('b'): 'b.x' has 8 GiB or more" in refusal(tmp_path, "wids")


@pytest.mark.parametrize(
    ("tool", "name"),
    [("wids", "pipe:x.tar"), ("wids", "a#1.tar"), ("wids", "a?.tar"), ("energon", "\udce9.tar")],
)
def test_a_shard_name_that_the_tool_would_misread_is_refused(tool, name, tmp_path):
    assert "rename the shard" in refusal(write_shards(tmp_path, {name: GOOD}), tool)


def test_shards_that_would_share_an_index_are_refused(tmp_path):
    write_shards(tmp_path, {"a.1": GOOD, "a.2": GOOD})
    assert "two shards" in export(tmp_path / "a.{1,2}", "energon", status=1).err
    assert not list(tmp_path.glob("*.idx"))


def test_shards_without_any_row_are_refused(tmp_path):
    assert "no rows" in refusal(write_shards(tmp_path, {"0.tar": files("README")}), "dali")


def test_a_read_only_folder_is_refused(tmp_path, monkeypatch):
    index_reports(write_shards(tmp_path, {"0.tar": GOOD}))

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    # Permissions would not stop root.
    monkeypatch.setattr("ultar_dataloader.util.temporaries.held", refuse)
    assert "read-only" in refusal(tmp_path, "dali")


@pytest.mark.parametrize("fmt", ["rows", "jsonl"])
def test_an_older_index_is_refused_and_need_not_be_given_up(fmt, tmp_path):
    data = write_shards(tmp_path / "data", {"0.tar": GOOD})
    index_reports(data, "--fmt", fmt)
    before = (data / "0.tar.utix").read_bytes()
    assert "--index-dir" in refusal(data, "energon")
    export(data, "energon", "--index-dir", tmp_path / "new")
    assert "0.tar.idx" in exported(data)
    assert (data / "0.tar.utix").read_bytes() == before
